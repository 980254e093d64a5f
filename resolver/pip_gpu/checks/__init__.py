"""Reason faults: smoke tests, the examination of an environment, and the causes in a log."""
