"""What the user asks for: options, requirements and requirements files."""
