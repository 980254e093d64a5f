"""Wheels that are made here: from source packages, and pip-gpu's own small ones."""
