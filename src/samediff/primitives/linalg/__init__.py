"""Solvers and factorisations: host steps through LAPACK, whose derivatives are ordinary graph.

They take stacks of float32 or float64 matrices, with equal batch sizes.
"""
