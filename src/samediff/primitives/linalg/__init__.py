"""Solvers and factorisations. Their references call LAPACK, and their VJPs are primitives.

They take stacks of float32, float64 or complex matrices, with equal batch sizes.
"""
