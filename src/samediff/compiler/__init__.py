"""Expands whole ops to primitives, simplifies and fuses them, and plans their memory."""
