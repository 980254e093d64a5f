"""The smoke tests, which run real kernels."""
