"""How views, gathers and scatters are written."""

from __future__ import annotations

from samediff.core.dtypes import BOOL, FLOATS, INT8, INT64
from samediff.formats.export import decompositions
from samediff.formats.flatgraph.arrays import code_of
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, RULES, rule
from samediff.primitives import Value, full
from samediff.primitives.scatters import SCATTERS
from samediff.primitives.views import inverse_order
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# Filling a longer one could take far more memory than the input does.
_LONGEST_GROUP = 1024


def _pad_by_scatters(x: Value, starts: Shape, steps: list[int], shape: Shape) -> Value | None:
    """ND4J's `pad` has no steps. It crashes on an empty array, as one sized by data often is."""
    if set(steps) <= {1} and sizes.when_known(*x.shape) == "before":
        return None
    return decompositions.interior_pad(x, starts, steps, shape)


RULES.update(
    {
        "reshape": lambda out, value, x, shape: out.reshape(x, shape),
        "transpose": lambda out, value, x, axes: out.permute(x, axes),
        "concat": lambda out, value, *parts, axis: out.concat(parts, axis),
    }
)
DECOMPOSITIONS.update(
    {
        "pad": _pad_by_scatters,
        "update_slice": decompositions.update_slice,
        "undefined": lambda shape, dtype: full(shape, 0, dtype),
        "windows": decompositions.windows,
        "overlap_add": decompositions.overlap_add,
    }
)


@rule("gather")
def _gather(out: Emitter, value: Value, x: Ref, indices: Ref, axis: int) -> Ref:
    result = out.gather(x, indices, axis)
    # ND4J drops axes where a matrix holds only one index.
    return out.reshape(result, value.shape) if value.inputs[1].ndim > 1 else result


@rule("iota")
def _iota(out: Emitter, value: Value, length: Size) -> Ref:
    return out.op("range", list(map(out.size, (0, length, 1))), INT64, types=[code_of(INT64)])


@rule("broadcast")
def _broadcast(out: Emitter, value: Value, x: Ref, shape: Shape) -> Ref:
    if x.dtype not in FLOATS or x.known is not None:
        return out.op("broadcast_to", [x, out.vector(shape)], x.dtype)
    # Java cannot differentiate `broadcast_to`.
    ones = out.op("fill", [out.vector(shape)], x.dtype, floats=[1.0], types=[code_of(x.dtype)])
    return out.op("multiply", [x, ones], x.dtype)


@rule("strided_slice")
def _strided(
    out: Emitter, value: Value, x: Ref, starts: Shape, steps: list[int], shape: Shape
) -> Ref:
    """A block, thinned and reversed.

    ND4J's `strided_slice` has a wrong gradient for some blocks, and a wrong shape for empty ones.
    """
    cuts = list(zip(starts, steps, shape, value.inputs[0].shape, strict=True))
    # The block of an empty slice must begin inside x too.
    begins = [
        start if step == 1 else sizes.minimum(start + min(step, 0) * (count - 1), length)
        for start, step, count, length in cuts
    ]
    spans = [sizes.maximum(abs(step) * (count - 1) + 1, 0) for _, step, count, _ in cuts]
    if spans != list(value.inputs[0].shape):
        x = out.op("slice", [x, out.vector(begins), out.vector(spans)], x.dtype)
    for axis, (_, step, count, _) in enumerate(cuts):
        if spans[axis] != count:
            x = _thinned(out, x, spans, axis, abs(step), count)
            spans[axis] = count
    backward = [axis for axis, step in enumerate(steps) if step < 0]
    return out.op("reverse", [x], x.dtype, ints=backward) if backward else x


def _thinned(out: Emitter, x: Ref, shape: list[Size], axis: int, step: int, count: Size) -> Ref:
    """Every `step`th element along an axis: the first of each group, once the last is filled."""
    if step > _LONGEST_GROUP and not isinstance(count, int):
        bounds = out.size(0), out.size(count), out.size(1)
        groups = out.op("range", bounds, INT64, types=[code_of(INT64)])
        return out.gather(x, out.op("multiply", [groups, out.constant(step)], INT64), axis)
    before, after = shape[:axis], shape[axis + 1 :]
    margins: list[Size] = [0] * (2 * len(shape))
    margins[2 * axis + 1] = count * step - shape[axis]
    groups = out.reshape(_padded(out, x, margins), (*before, count, step, *after))
    block = [out.vector([0] * (len(shape) + 1)), out.vector([*before, count, 1, *after])]
    return out.reshape(out.op("slice", [groups, *block], x.dtype), (*before, count, *after))


@rule("pad")
def _embed(
    out: Emitter, value: Value, x: Ref, starts: Shape, steps: list[int], shape: Shape
) -> Ref:
    spans = zip(starts, value.inputs[0].shape, shape, strict=True)
    margins = [size for start, own, whole in spans for size in (start, whole - start - own)]
    return _padded(out, x, margins)


def _padded(out: Emitter, x: Ref, margins: list[Size]) -> Ref:
    if all(isinstance(size, int) for size in margins):
        padding = out.constant(list(zip(margins[::2], margins[1::2], strict=True)))
    else:
        padding = out.reshape(out.vector(margins), (len(margins) // 2, 2))
    return out.op("pad", [x, padding], x.dtype, ints=[0])


@rule(*(primitive.name for primitive in SCATTERS.values()))
def _scatter(out: Emitter, value: Value, x: Ref, indices: Ref, updates: Ref, axis: int) -> Ref:
    """ND4J scatters rows, at a vector of indices."""
    if x.dtype == BOOL:
        x, updates = out.cast(x, INT8), out.cast(updates, INT8)
    count, order = value.inputs[1].size, [axis, *(i for i in range(value.ndim) if i != axis)]
    if value.inputs[1].ndim != 1:
        indices = out.reshape(indices, (count,))
        updates = out.reshape(updates, (*value.shape[:axis], count, *value.shape[axis + 1 :]))
    inputs = [out.permute(x, order), indices, out.permute(updates, order)]
    name = value.primitive.name
    if name == "scatter_update":
        # Java has no class for `scatter_upd`.
        name, inputs[1] = "scatter_nd_update", out.index_vectors(indices)
    # The lock makes repeated indices count in order.
    result = out.op(name, inputs, x.dtype, bools=[True])
    return out.cast(out.permute(result, inverse_order(order)), value.dtype)
