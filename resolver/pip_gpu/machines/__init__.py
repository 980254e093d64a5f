"""What we install for: the GPUs, their driver and the system, whether probed or described."""
