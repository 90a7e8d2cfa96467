"""From unfamiliar episodes, through the labels that people give them, to a new version of a model."""
