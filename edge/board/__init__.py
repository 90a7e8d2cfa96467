"""What a model needs to know of a board: its axis map, and the conversion of its counts."""
