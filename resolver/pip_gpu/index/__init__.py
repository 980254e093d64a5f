"""Where packages come from: the user's sources, their pages and their files."""
