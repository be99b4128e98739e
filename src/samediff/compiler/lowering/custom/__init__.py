"""Roots that are not one expression of their index, but are written by loops of their own."""

from __future__ import annotations

from samediff.compiler.capabilities import Capabilities
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.buffers import Storage
from samediff.compiler.lowering.custom import concat, overlap_add, scans, scatters
from samediff.compiler.lowering.custom.store_builder import StoreBuilder
from samediff.primitives import Value

__all__ = ["assemble", "borders"]

_BUILDERS = concat.BUILDERS | scans.BUILDERS | scatters.BUILDERS | overlap_add.BUILDERS
_GPU_BUILDERS = _BUILDERS | overlap_add.GPU_BUILDERS


def assemble(root: Value, storage: Storage, capabilities: Capabilities) -> list[Step]:
    """The steps of a root whose primitive has the role "assembled"."""
    builders = _BUILDERS if capabilities.ordered_stores else _GPU_BUILDERS
    return builders[root.primitive](root, StoreBuilder(root, storage))


def borders(padded: Value, storage: Storage) -> list[Step]:
    """The steps that write the zeros of a padding, whose inside is some other kernel's work."""
    return concat.borders(padded, StoreBuilder(padded, storage))
