"""Data sets, metrics, the checks of units and of a board, and the smoothing of labels into states."""
