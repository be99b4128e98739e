"""The catalogue of ops, and `Variable` with its operators. Importing this registers every op."""

from samediff.ops import (
    activations,
    arithmetic,
    backprop,
    creation,
    derivatives,
    indexing,
    layers,
    logic,
    losses,
    products,
    reductions,
    registry,
    shapes,
    special,
)

__all__ = [
    "activations",
    "arithmetic",
    "backprop",
    "creation",
    "derivatives",
    "indexing",
    "layers",
    "logic",
    "losses",
    "products",
    "reductions",
    "registry",
    "shapes",
    "special",
]
