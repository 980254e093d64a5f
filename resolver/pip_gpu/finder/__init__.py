"""All that a lock reads from outside, turned into findings."""
