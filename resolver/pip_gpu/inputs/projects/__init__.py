"""The files in which projects keep their requirements: pyproject.toml, scripts, Pipfiles, conda files and locks."""
