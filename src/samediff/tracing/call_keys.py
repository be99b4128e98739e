"""Keys under which what an op's definition gave is remembered, for the next equal use of it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.origin import ImportedNode, Origin
from samediff.graph.graph import Definition, Input, Number
from samediff.ir.value import MAX_FOLDED_ELEMENTS
from samediff.tracing.mode import is_training

_LITERALS = frozenset({int, float, bool, str, type(None), type(...)})


class _OpaqueArgumentError(Exception):
    pass


def call_key(
    definition: Definition, arguments: Mapping[str, Any], origin: Origin | None
) -> Hashable | None:
    """All that a use depends on but its inputs. None if that is unknown, as for a user's op."""
    if not str(getattr(definition.function, "__module__", "")).startswith("samediff.ops."):
        return None
    try:
        settings = [(name, _argument_key(x)) for name, x in arguments.items()]
    except _OpaqueArgumentError:
        return None
    return definition.function, isinstance(origin, ImportedNode), is_training(), *settings


def contents_key(array: Array) -> Hashable:
    return tuple(array.flat) if array.dtype.hasobject else array.tobytes()


def _argument_key(item: Any) -> Hashable:
    """Literals are compared by repr, since 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    kind = type(item)
    if kind is Input:
        return int(item.position)
    if kind in _LITERALS:
        return repr(item)
    if kind is Number:
        return Number, repr(item.value)
    if kind is tuple and len(item) <= MAX_FOLDED_ELEMENTS:
        return tuple(map(_argument_key, item))
    if isinstance(item, np.dtype):
        return np.dtype, item
    raise _OpaqueArgumentError
