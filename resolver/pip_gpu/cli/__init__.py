"""The command line: one small module a command. Nothing else prints."""
