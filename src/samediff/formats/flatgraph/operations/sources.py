"""Ops that make arrays, and ops without a result."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, FLOATS, INT64
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.flatgraph.arrays import COLUMN_MAJOR, ROW_MAJOR, code_of
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import map_op, reads, refuses, writes

map_op("zeroslike zeros_as", inputs="#x", ints="_?", bools="_?")
map_op("ones_as", inputs="#x", ints="_?")
map_op("fill", inputs="shape value?", floats="value?", ints="_?", written=False)
map_op("tri", inputs="", ints="rows columns? k?", written=False)
for _name in ("applygradientdescent", "compat_string_split", "print_affinity", "print_variable"):
    refuses(_name, "which Java cannot put in a graph")


@reads("create")
def _create(call: Call) -> Any:
    """Java leaves the elements unset unless a flag asks for zeros."""
    return call.add("fill", *call.operands(1), 0, call.dtype or "float32")


@writes("fill")
def _write_fill(node: BoundNode) -> Ref:
    out, (value,) = node.out, node.operands("value")
    require(value.shape == () and node.dtype != BOOL)
    # Java has no gradient for the value, but has for the primitives.
    require(
        node.is_fixed("value")
        or node.dtype not in FLOATS
        or node.source.outputs[0].type.shape is None
    )
    inputs = [out.vector(node["shape"]), value]
    return out.op("fill", inputs, node.dtype, types=[code_of(node.dtype)])


@reads("range")
def _range(call: Call) -> Any:
    """It is written as primitives: ND4J miscounts large integers, and refuses crossed bounds."""
    bounds = call.inputs or call.node.ints or call.node.floats
    if not 1 <= len(bounds) <= 3:
        raise FormatError(f"it has {len(bounds)} bounds")
    return call.add("range", *bounds, dtype=call.dtype)


@reads("linspace_random")
def _legacy_linspace(call: Call) -> Any:
    """A step other than 0 takes the place of the end."""
    (start, stop, step), count = call.floats(2, 0.0), call.take("length", None)
    if not isinstance(count, int):
        raise FormatError("it has no length")
    return call.add(
        "lin_space", start, start + step * (count - 1) if step else stop, count, call.dtype
    )


@reads("lin_space", "linspace")
def _linspace(call: Call) -> Any:
    """A flag says whether the second number is the end or a step."""
    start, other, count = call.operands(3) if call.inputs else [*call.floats(2), *call.ints(1)]
    (is_end,) = call.bools(0, True if call.inputs else None)
    if is_end is None:
        raise UnsupportedError("whose second number is the end in some releases, a step in others")
    stop = other if is_end else start + other * (count - 1)
    return call.add("lin_space", start, stop, count, call.dtype)


@reads("eye")
def _eye(call: Call) -> Any:
    if call.inputs:
        rows, columns, batch = call.operands(1, 2)
    else:
        sizes = [n for n in call.node.ints if -n not in (ROW_MAJOR, COLUMN_MAJOR)] or call.ints(1)
        rows, columns, batch = sizes[0], sizes[:2][-1], sizes[2:]
    batch = () if batch is None else batch
    return call.add("eye", rows, columns, call.dtype or "float32", batch_shape=batch)


@reads("onehot")
def _one_hot(call: Call) -> Any:
    indices, *given = call.operands(1, 3)
    (axis, depth, _), listed = call.ints(0, -1, None, None), call.floats(0, 1.0, 0.0)
    depth = given[0] if depth is None else depth
    on, off = (a if b is None else b for a, b in zip(listed, given[1:], strict=True))
    if call.dtype not in FLOATS:
        on, off = (int(x) if isinstance(x, float) else x for x in (on, off))
    indices = indices.astype(INT64) if indices.dtype in FLOATS else indices
    return call.add("onehot", indices, depth, axis, on, off, call.dtype)


@writes("onehot")
def _write_one_hot(node: BoundNode) -> Ref:
    on, off = (node.fixed(x) if node[x] is not None else n for x, n in (("on", 1), ("off", 0)))
    require(isinstance(on, int | float) and isinstance(off, int | float))
    require(float(on) == on and float(off) == off and node.dtype != BOOL)
    # ND4J crashes if there are no indices, which an open size allows.
    shape = node.source.outputs[0].type.shape
    require(shape is None or all(isinstance(size, int) and size for size in shape))
    indices, types = node.out.cast(node["indices"], INT64), [code_of(node.dtype)]
    ints, floats = [*node.integers("axis", 1), *node.integers("depth", 1)], [float(on), float(off)]
    return node.out.op("onehot", [indices], node.dtype, ints=ints, floats=floats, types=types)


@reads("sequence_mask")
def _sequence_mask(call: Call) -> Any:
    """ND4J lengthens the mask to hold the longest sequence."""
    (lengths, given), (listed, _) = call.operands(1, 1), call.ints(0, 0, 0)
    lengths = lengths.astype(INT64)
    longest = call.add("maximum", lengths.max(), listed if given is None else given.astype(INT64))
    return call.add("sequence_mask", lengths, longest, call.dtype or "bool")


@reads("noop")
def _nothing(call: Call) -> Any:
    return call.add("identity", np.array(False))
