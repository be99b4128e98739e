"""Dtypes, errors, limits, settings and small utilities. It imports no other part of the package."""
