"""Index access, and reading the GPU code inside wheels."""
