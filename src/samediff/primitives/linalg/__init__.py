"""Solvers and factorisations. They run on the host through LAPACK; their VJPs are primitives.

They take stacks of float32 or float64 matrices, with equal batch sizes.
"""
