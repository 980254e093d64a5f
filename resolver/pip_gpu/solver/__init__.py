"""Asking uv, or an old pip, to resolve ordinary requirements."""
