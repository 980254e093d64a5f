"""What we install for: the GPUs, their driver and the interpreter, whether probed or described."""
