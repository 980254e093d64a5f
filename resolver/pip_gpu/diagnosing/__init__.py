"""Causes, read from logs and from environments."""
