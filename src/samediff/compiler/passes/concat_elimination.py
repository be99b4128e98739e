"""Concat elimination: the kernels that compute a concatenation's parts write straight into it.

    %2 = concat %0 %1 axis=0    becomes    %2 = concat_part %0 starts=[0]
                                           %3 = concat_part %1 starts=[n]
                                           %4 = concat_in_place %2 %3

The three values share one buffer. Each part fuses with its producer, and the last costs nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import is_append
from samediff.ir.traversal import Remap, rebuild, walk, with_bodies_rewritten
from samediff.ir.value import Value, toposort
from samediff.primitives.compiler_only import CONCAT_IN_PLACE, CONCAT_PART
from samediff.shapes.sizes import Size

# More parts are copied a few at a time, which takes fewer kernels.
_MAX_PARTS = 16


def eliminate_concats(outputs: Sequence[Value]) -> list[Value]:
    if not any(map(_is_short_concat, walk(outputs))):
        return list(outputs)

    def remake(value: Value, remap: Remap) -> Value:
        made = with_bodies_rewritten(value, remap(value.inputs), eliminate_concats)
        return _in_place(made) if _is_short_concat(value) else made

    return rebuild(toposort(outputs), outputs, remake)


def _is_short_concat(value: Value) -> bool:
    # An append is left to aliasing, which grows its first part in place.
    return value.primitive is p.CONCAT and len(value.inputs) <= _MAX_PARTS and not is_append(value)


def _in_place(concat: Value) -> Value:
    axis, parts = concat.attributes["axis"], []
    starts: list[Size] = [0] * concat.ndim
    for x in concat.inputs:
        attributes = {"starts": tuple(starts), "steps": (1,) * concat.ndim, "shape": concat.shape}
        parts.append(Value(CONCAT_PART, (x,), concat.dtype, concat.shape, attributes))
        starts[axis] = starts[axis] + x.shape[axis]
    joined = Value(CONCAT_IN_PLACE, tuple(parts), concat.dtype, concat.shape, {})
    for value in (*parts, joined):
        value.blame = concat.blame
    return joined
