"""Changing an environment to what a lock says, as one transaction."""
