"""The loop that makes a lock."""
