"""How each primitive is written: as ND4J's ops, or as simpler primitives."""

from samediff.formats.flatgraph.rules import (
    elementwise,
    linalg,
    movement,
    pairwise,
    reductions,
    selection,
)
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, RULES

__all__ = [
    "DECOMPOSITIONS",
    "RULES",
    "elementwise",
    "linalg",
    "movement",
    "pairwise",
    "reductions",
    "selection",
]
