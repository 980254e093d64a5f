"""What a lock becomes: changes to an environment, a requirements file or a Dockerfile."""
