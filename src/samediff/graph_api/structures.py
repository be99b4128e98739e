"""Nested tuples, lists and dicts of tensors, as loops carry them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from samediff.graph_api.tensor_array import TensorArray


def leaves(structure: Any) -> list[Any]:
    """The tensors in a structure, in order. None counts as an empty structure."""
    if isinstance(structure, TensorArray):
        return [structure.stack()]
    if isinstance(structure, dict):
        return leaves([structure[key] for key in sorted(structure)])
    if isinstance(structure, list | tuple):
        return [leaf for item in structure for leaf in leaves(item)]
    return [] if structure is None else [structure]


def unflatten(structure: Any, values: Sequence[Any]) -> Any:
    """A structure like `structure`, with `values` as its leaves."""
    return _filled(structure, iter(values))


def _filled(structure: Any, values: Iterator[Any]) -> Any:
    if isinstance(structure, TensorArray):
        return TensorArray(next(values))
    if isinstance(structure, dict):
        return {key: _filled(structure[key], values) for key in sorted(structure)}
    if isinstance(structure, list | tuple):
        items = [_filled(item, values) for item in structure]
        # A named tuple has `_make`.
        return getattr(structure, "_make", type(structure))(items)
    return None if structure is None else next(values)
