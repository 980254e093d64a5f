"""Changing an environment, wholly or not at all."""
