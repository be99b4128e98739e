"""Transforms of plain functions: `jit`, `grad`, `value_and_grad`, `vmap` and `checkpoint`."""
