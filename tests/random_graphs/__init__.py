"""Seeded random graphs, for comparing back ends."""

from random_graphs.ops import MAX_OPS, RandomGraph, is_float
from random_graphs.updates import UpdateGraph

__all__ = ["MAX_OPS", "RandomGraph", "UpdateGraph", "is_float"]
