"""Can this run? One answer, from `check`, for every command."""
