"""Whether an environment works, and why not."""
