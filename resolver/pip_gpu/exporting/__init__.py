"""Files for machines that pip-gpu is not on: requirements, constraints, locks and Dockerfiles."""
