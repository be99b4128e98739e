"""Transforms of plain functions, such as `jit`, `grad` and `vmap`."""
