"""Roots that are not one expression of their index, but are written by loops of their own."""

from __future__ import annotations

from samediff.compiler.assemble import joins, overlaps, scans, scatters
from samediff.compiler.assemble.placer import Placer
from samediff.compiler.kernels import Step
from samediff.compiler.storage import Storage
from samediff.primitives import Value

__all__ = ["assemble", "borders"]

_BUILDERS = joins.BUILDERS | scans.BUILDERS | scatters.BUILDERS | overlaps.BUILDERS
_GPU_BUILDERS = _BUILDERS | overlaps.GPU_BUILDERS


def assemble(root: Value, storage: Storage, *, for_gpu: bool) -> list[Step]:
    """The steps of a root whose primitive has the role "assembled"."""
    builders = _GPU_BUILDERS if for_gpu else _BUILDERS
    return builders[root.primitive](root, Placer(root, storage))


def borders(padded: Value, storage: Storage) -> list[Step]:
    """The steps that write the zeros of a padding, whose inside is some other kernel's work."""
    return joins.borders(padded, Placer(padded, storage))
