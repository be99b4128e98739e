"""Solvers and factorisations. Their references call LAPACK, and their VJPs are primitives.

They take stacks of float32 or float64 matrices, with equal batch sizes.
"""
