"""Getting locked files onto this disk, and unpacking them beside the environment."""
