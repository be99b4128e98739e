"""Lowers fused groups of primitives to a list of steps in the loop IR."""
