"""A function a command, shared by the command line and the library. Only these read options."""
