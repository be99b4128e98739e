"""Compiled functions, their caches, feeds and eager calls."""
