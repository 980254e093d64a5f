"""Files that are made from a lock: requirements, Dockerfiles, wheelhouses and project pins."""
