"""Random ops. Their seeds are not read, since the generators differ."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64
from samediff.core.errors import FormatError
from samediff.formats import draws
from samediff.formats.flatgraph.arrays import code_of
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Long, Ref
from samediff.formats.flatgraph.operations.table import map_op, reads, refuses, writes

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
    is_wide = node.dtype == FLOAT64 and name in _WITH_SHAPE_INPUT
    if node.out.frame is not None or not node.is_fixed("shape") or is_wide:
        require(name in _WITH_SHAPE_INPUT)
        shape, floats = node.out.vector(node["shape"] or ()), list(map(float, numbers))
        # Without its type among the integers, a uniform draw is float32.
        ints = [code_of(node.dtype)] if name == "distribution_uniform" else []
        return node.out.op(_WITH_SHAPE_INPUT[name], [shape], node.dtype, ints=ints, floats=floats)
    fields = {"shape": [] if node["shape"] is None else list(map(Long, node.integers("shape")))}
    # Once loaded, a legacy op draws float32, whatever its output declares.
    draw = node.out.op(name, [], FLOAT32, floats=list(map(float, numbers)), properties=fields)
    return node.out.cast(draw, node.dtype)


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
for _name in ("choice", "distribution_binomial_ex", "probablistic_merge"):
    refuses(_name, "cannot be put in a graph by Java")


@reads("random_exponential")
def _exponential(call: Call) -> Any:
    """Java repeats the shape in the integers."""
    return call.add("exponential", *call.floats(1), *call.operands(1), dtype=call.dtype)


def _shape_for_each(call: Call, shape: Any, parameters: Any) -> Any:
    """The shape that is asked for, followed by that of the parameters."""
    return call.add("concat", [shape.astype(INT64), call.add("shape_of", parameters)])


@reads("random_gamma")
def _gamma(call: Call) -> Any:
    shape, concentration, rate = call.operands(2, 1)
    rate = 1.0 if rate is None else rate
    shape = _shape_for_each(call, shape, concentration * rate)
    return call.add("gamma", concentration, rate, shape, dtype=call.dtype)


@reads("random_poisson")
def _poisson(call: Call) -> Any:
    shape, rate = call.operands(2)
    return call.add("poisson", rate, _shape_for_each(call, shape, rate), dtype=call.dtype)


@reads("random_shuffle")
def _shuffle(call: Call) -> Any:
    (x,) = call.operands(1)
    return draws.shuffled(x)


@reads("random_multinomial")
def _multinomial(call: Call) -> Any:
    """The integer is the axis of the batch, by default the last."""
    (logits, count), (axis,) = call.operands(2), call.ints(0, -1)
    if axis % 2 == 0:
        return draws.multinomial(logits, count.reshape(()), INT64)
    return draws.multinomial(logits.T, count.reshape(()), INT64).T
