"""Upstream's ops, each with how it is read and, if it is the same as one of ours, written."""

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
