"""Ops that make arrays, random ones too, and ops without a result."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import FLOATS, INT64, INTEGERS
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.flatgraph.arrays import COLUMN_MAJOR, ROW_MAJOR, code_of
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Long, Ref
from samediff.formats.flatgraph.operations.table import map_op, reads, writes

map_op("zeroslike zeros_as", inputs="#x", ints="_?")
map_op("ones_as", inputs="#x", ints="_?")
map_op("fill", inputs="shape value?", floats="value?", ints="_?", written=False)
map_op("tri", inputs="", ints="rows columns? k?", written=False)
map_op("random_crop", inputs="x shape", ints="_?")


@writes("fill")
def _write_fill(node: BoundNode) -> Ref:
    out, (value,) = node.out, node.operands("value")
    require(value.shape == ())
    inputs = [out.vector(node["shape"]), value]
    return out.op("fill", inputs, node.dtype, types=[code_of(node.dtype)])


@reads("range")
def _range(call: Call) -> Any:
    bounds = call.inputs or call.node.ints or call.node.floats
    if not 1 <= len(bounds) <= 3:
        raise FormatError(f"it has {len(bounds)} bounds")
    return call.add("range", *bounds, dtype=call.dtype)


@writes("range")
def _write_range(node: BoundNode) -> Ref:
    bounds = [node[name] for name in ("start", "stop", "step")]
    bounds = [0, bounds[0], bounds[2]] if bounds[1] is None else bounds
    # Casting a bound must not change the count.
    is_whole = [isinstance(x, int) or getattr(x, "dtype", None) in INTEGERS for x in bounds]
    is_own = [isinstance(x, int) or getattr(x, "dtype", None) is node.dtype for x in bounds]
    require(all(is_own) or (all(is_whole) and node.dtype == INT64))
    inputs = [node.out.cast(x, node.dtype) for x in bounds]
    return node.out.op("range", inputs, node.dtype, types=[code_of(node.dtype)])


@reads("lin_space", "linspace", "linspace_random")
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


_DISTRIBUTIONS = {
    "distribution_uniform": ("low", "high"),
    "distribution_gaussian": ("mean", "stddev"),
    "distribution_lognormal": ("mean", "stddev"),
    "distribution_truncated": ("mean", "stddev"),
    "distribution_bernoulli": ("probability",),
    "distribution_binomial": ("trials", "probability"),
}
_WITH_SHAPE_INPUT = {
    "distribution_uniform": "randomuniform",
    "distribution_gaussian": "randomnormal",
    "distribution_bernoulli": "random_bernoulli",
}


@reads(*_DISTRIBUTIONS)
def _distribution(call: Call) -> Any:
    name, (shape,) = call.op_type, call.operands(0, 1)
    given = dict(zip(_DISTRIBUTIONS[name], call.floats(len(_DISTRIBUTIONS[name])), strict=True))
    if "trials" in given:
        given["trials"] = int(given["trials"])
    shape = call.take("shape", None) if shape is None else shape
    if shape is None:
        raise FormatError("it has no shape")
    return call.add(name, **given, shape=shape, dtype=call.dtype)


@writes(*_DISTRIBUTIONS)
def _write_distribution(node: BoundNode) -> Ref:
    name = node.name
    numbers = [node.fixed(each) for each in _DISTRIBUTIONS[name]]
    require(all(isinstance(x, int | float) for x in numbers))
    require(node.dtype in FLOATS or name != "distribution_uniform")
    # A legacy op has no input, so its shape is fixed and it would not be part of a branch or loop.
    if node.out.frame is not None or not node.is_fixed("shape"):
        require(name in _WITH_SHAPE_INPUT)
        shape, floats = node.out.vector(node["shape"] or ()), list(map(float, numbers))
        # Without its type among the integers, a uniform draw is float32.
        ints = [code_of(node.dtype)] if name == "distribution_uniform" else []
        return node.out.op(_WITH_SHAPE_INPUT[name], [shape], node.dtype, ints=ints, floats=floats)
    fields = {"shape": [] if node["shape"] is None else list(map(Long, node.integers("shape")))}
    return node.out.op(name, [], node.dtype, floats=list(map(float, numbers)), properties=fields)


# The integer argument is a seed or a type.
map_op("random_exponential", inputs="shape", floats="rate", ints="_?")
map_op("random_bernoulli", "bernoulli", inputs="shape", floats="probability", written=False)
map_op("random_normal randomnormal", "normal", inputs="shape", floats="mean stddev", written=False)
map_op(
    "randomuniform",
    "uniform",
    inputs="shape low? high?",
    floats="low? high?",
    ints="_? _?",
    written=False,
)


@reads("dropout_inverted")
def _dropout(call: Call) -> Any:
    """ND4J gives the probability of keeping an element, and has no inference mode."""
    return call.add("dropout", *call.operands(1), 1 - call.floats(1)[0], training=True)


@reads("noop")
def _nothing(call: Call) -> Any:
    return call.add("identity", np.array(False))
