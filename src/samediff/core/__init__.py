"""Dtypes, symbolic sizes, the graph, errors and settings."""
