"""A cloned repository: what it needs, and the time and the Python that it was written for. None of its code is run."""
