"""The parts of a concatenation are stored straight into it, by the kernels that compute them."""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.core.sizes import Size
from samediff.primitives.value import Primitive, Renew, Value, rebuild, values_behind

# More parts are copied a few at a time, which takes fewer kernels.
_MAX_PARTS = 16

# Like `embed`, but it leaves the rest of its buffer to the other inputs of one JOINED.
PLACED = Primitive("placed", "assembled", p.EMBED.reference, None)
JOINED = Primitive("joined", "assembled", lambda *parts: sum(parts), None)


def with_placed_parts(outputs: Sequence[Value]) -> list[Value]:
    order = values_behind(outputs)
    if not any(map(_is_short_concat, order)):
        return list(outputs)

    def remake(value: Value, renew: Renew) -> Value:
        made = value.with_inputs(renew(value.inputs))
        return _joined(made) if _is_short_concat(value) else made

    return rebuild(order, outputs, remake)


def _is_short_concat(value: Value) -> bool:
    return value.primitive is p.CONCAT and len(value.inputs) <= _MAX_PARTS


def _joined(concat: Value) -> Value:
    axis, parts = concat.attributes["axis"], []
    starts: list[Size] = [0] * concat.ndim
    for x in concat.inputs:
        attributes = {"starts": tuple(starts), "steps": (1,) * concat.ndim, "shape": concat.shape}
        parts.append(Value(PLACED, (x,), concat.dtype, concat.shape, attributes))
        starts[axis] = starts[axis] + x.shape[axis]
    joined = Value(JOINED, tuple(parts), concat.dtype, concat.shape, {})
    for value in (*parts, joined):
        value.blame = concat.blame
    return joined
