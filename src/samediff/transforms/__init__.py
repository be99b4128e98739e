"""Transforms from one primitive graph to another that computes something else."""
