"""A board's axis map and sensor tables, whether it can run a model, and the transfer that a gateway builds for it."""
