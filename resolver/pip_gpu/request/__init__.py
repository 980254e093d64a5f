"""What the user asks for: arguments and requirements files, read as pip reads them."""
