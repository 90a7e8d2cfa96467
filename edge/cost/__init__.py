"""What a model costs a device at run time: the instructions and the RAM of the C runtime."""
