"""Profiling, debugging and drawing graphs."""
