"""How views, gathers and scatters are written."""

from __future__ import annotations

from samediff.core.dtypes import BOOL, INT8, INT64
from samediff.formats.export import decompositions
from samediff.formats.export.decompositions import inverse_order
from samediff.formats.flatgraph.arrays import code_of
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.slices import strided_slice
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, RULES, rule
from samediff.primitives import Value
from samediff.primitives.scatters import SCATTERS
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

RULES.update(
    {
        "reshape": lambda out, value, x, shape: out.reshape(x, shape),
        "transpose": lambda out, value, x, axes: out.permute(x, axes),
        "concat": lambda out, value, *parts, axis: out.concat(parts, axis),
        "gather": lambda out, value, x, indices, axis: out.gather(x, indices, axis),
    }
)
DECOMPOSITIONS.update(
    {
        "pad": lambda x, starts, steps, shape: (
            None if set(steps) <= {1} else decompositions.interior_pad(x, starts, steps, shape)
        ),
        "windows": decompositions.windows,
        "overlap_add": decompositions.overlap_add,
    }
)


@rule("iota")
def _iota(out: Emitter, value: Value, length: Size) -> Ref:
    return out.op("range", list(map(out.size, (0, length, 1))), INT64, types=[code_of(INT64)])


@rule("broadcast")
def _broadcast(out: Emitter, value: Value, x: Ref, shape: Shape) -> Ref:
    return out.op("broadcast_to", [x, out.vector(shape)], x.dtype)


@rule("strided_slice")
def _strided(
    out: Emitter, value: Value, x: Ref, starts: Shape, steps: list[int], shape: Shape
) -> Ref:
    """A backward slice is taken forwards and reversed, since an end of -1 means the last."""
    cuts = list(zip(starts, steps, shape, strict=True))
    begins = [start + min(step, 0) * (count - 1) for start, step, count in cuts]
    # ND4J refuses an end beyond the size.
    spans = [sizes.maximum(abs(step) * (count - 1) + 1, 0) for _, step, count in cuts]
    ends = [begin + span for begin, span in zip(begins, spans, strict=True)]
    result = strided_slice(out, x, [begins, ends, list(map(abs, steps))], [0] * 5)
    backward = [axis for axis, step in enumerate(steps) if step < 0]
    return out.op("reverse", [result], x.dtype, ints=backward) if backward else result


@rule("pad")
def _embed(
    out: Emitter, value: Value, x: Ref, starts: Shape, steps: list[int], shape: Shape
) -> Ref:
    spans = zip(starts, value.inputs[0].shape, shape, strict=True)
    margins = [size for start, own, whole in spans for size in (start, whole - start - own)]
    if all(isinstance(size, int) for size in margins):
        padding = out.constant(list(zip(margins[::2], margins[1::2], strict=True)))
    else:
        padding = out.reshape(out.vector(margins), (len(shape), 2))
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
