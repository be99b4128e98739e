"""Custom lowerings: primitives whose elements are not one expression of their index.

Each module maps its primitives to functions that build their kernels, in `LOWERINGS`.
"""

from __future__ import annotations

from samediff.compiler.capabilities import Capabilities
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.buffers import Storage
from samediff.compiler.lowering.custom import concat, overlap_add, scans, scatters, slice_updates
from samediff.compiler.lowering.custom.store_builder import StoreBuilder
from samediff.primitives import Value

__all__ = ["lower_custom", "padding_border_steps"]

_LOWERINGS = concat.LOWERINGS | scans.LOWERINGS | scatters.LOWERINGS | overlap_add.LOWERINGS
_LOWERINGS |= slice_updates.LOWERINGS
_UNORDERED_LOWERINGS = _LOWERINGS | overlap_add.UNORDERED_LOWERINGS


def lower_custom(root: Value, storage: Storage, capabilities: Capabilities) -> list[Step]:
    """The steps of a fusion root whose primitive has a custom lowering."""
    lowerings = _LOWERINGS if capabilities.ordered_stores else _UNORDERED_LOWERINGS
    return lowerings[root.primitive](root, StoreBuilder(root, storage))


def padding_border_steps(padded: Value, storage: Storage) -> list[Step]:
    """The steps that write the zeros around a padded value. Another kernel writes the interior."""
    return concat.border_steps(padded, StoreBuilder(padded, storage))
