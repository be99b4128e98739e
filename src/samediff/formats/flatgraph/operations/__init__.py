"""A reader for each ND4J op, and a writer for each of our ops that has an ND4J equivalent."""

from samediff.formats.flatgraph.operations import (  # noqa: F401
    elementwise,
    images,
    layers,
    linalg,
    losses,
    movement,
    recurrent,
    reductions,
    slices,
    sources,
    windows,
)
from samediff.formats.flatgraph.operations.table import READERS, WRITERS

__all__ = ["READERS", "WRITERS"]
