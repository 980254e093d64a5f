"""Live machines, reached through the user's own ssh, Slurm and kubectl."""
