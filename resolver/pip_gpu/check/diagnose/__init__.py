"""The cause of an error, from its log."""
