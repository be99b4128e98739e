"""Fusion: which values are stored in memory, and which of those share a kernel."""
