"""Lock files, each read as the freeze that it gives on a target."""
