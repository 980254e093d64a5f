"""The jobs of benchmark.py."""
