"""The Python environment: what it holds, and changing it wholly or not at all."""
