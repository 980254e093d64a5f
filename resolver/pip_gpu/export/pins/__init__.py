"""The choice, written into a pyproject.toml in the terms of the project's own tool."""
