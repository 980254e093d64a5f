"""Smoke tests, run in the target interpreter."""
