"""Getting locked files onto this disk: through uv, or by our own downloads."""
