"""The compatibility knowledge in data/, loaded and validated."""
