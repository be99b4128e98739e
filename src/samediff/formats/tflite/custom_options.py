"""The options of a custom operator, which by convention are a FlexBuffers map."""

from __future__ import annotations

from typing import Any

from flatbuffers import flexbuffers

from samediff.formats.flat_tables import DAMAGE

# Longer options hold data, and the library takes quadratic time to find the ends of keys.
_MAX_DEPTH, _MAX_BYTES = 16, 1 << 16


def as_attributes(data: bytes) -> dict[str, Any]:
    """The map that these bytes hold. It is empty if they are in another format."""
    # Offsets may lead to one place many times, so the work is bounded by the length.
    budget = 4 * len(data)

    def value(item: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > _MAX_DEPTH:
            raise ValueError("the options hold more than their bytes can")
        if item.IsMap:
            pairs = zip(item.AsMap.Keys, item.AsMap.Values, strict=True)
            return {key.AsKey: value(x, depth + 1) for key, x in pairs}
        if item.IsVector:
            return [value(x, depth + 1) for x in item.AsVector]
        budget -= len(item.AsTypedVector) if item.IsTypedVector else 0
        found = item.Value if budget >= 0 else None
        budget -= len(found) if isinstance(found, str | bytes | bytearray) else 0
        return found

    if len(data) > _MAX_BYTES:
        return {}
    try:
        root = flexbuffers.GetRoot(data)
        return value(root, 0) if root.IsMap else {}
    except (*DAMAGE, KeyError, OverflowError):
        return {}
