"""Nested tuples, lists and dicts of tensors, as loops and transforms take them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from samediff.core.errors import ArgumentError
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


def outline(structure: Any, found: list[Any]) -> Hashable:
    """What equal structures share. It also adds the `leaves` to `found`, in one pass."""
    if isinstance(structure, list | tuple):
        return type(structure), *[outline(item, found) for item in structure]
    if isinstance(structure, dict):
        return tuple(structure), *[outline(structure[key], found) for key in sorted(structure)]
    if structure is None:
        return None
    found.append(structure.stack() if isinstance(structure, TensorArray) else structure)
    return ...


def per_leaf(settings: Any, structure: Any, what: str) -> list[Any]:
    """A setting for each leaf, from settings that are nested like the top of the structure."""
    if isinstance(settings, dict) and isinstance(structure, dict):
        if settings.keys() == structure.keys():
            keys = sorted(structure)
            return per_leaf([settings[x] for x in keys], [structure[x] for x in keys], what)
    elif not isinstance(settings, dict | list | tuple):
        return [settings] * len(leaves(structure))
    elif (
        isinstance(structure, list | tuple)
        and not isinstance(settings, dict)
        and len(settings) == len(structure)
    ):
        return [x for pair in zip(settings, structure, strict=True) for x in per_leaf(*pair, what)]
    shown = unflatten(structure, ["*"] * len(leaves(structure)))
    raise ArgumentError(f"{what} has {settings!r}, which does not fit the structure {shown!r}")


def unflatten(structure: Any, values: Sequence[Any]) -> Any:
    """A structure like `structure`, with `values` as its leaves."""
    return _filled(structure, iter(values))


def _filled(structure: Any, values: Iterator[Any]) -> Any:
    if isinstance(structure, TensorArray):
        return TensorArray(next(values))
    if isinstance(structure, dict):
        filled = {key: _filled(structure[key], values) for key in sorted(structure)}
        return {key: filled[key] for key in structure}
    if isinstance(structure, list | tuple):
        items = [_filled(item, values) for item in structure]
        # A named tuple has `_make`.
        return getattr(structure, "_make", type(structure))(items)
    return None if structure is None else next(values)
