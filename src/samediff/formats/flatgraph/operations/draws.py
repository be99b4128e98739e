"""Random ops. Their seeds are not read, since the generators differ."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, DType
from samediff.core.errors import FormatError
from samediff.formats import draws
from samediff.formats.flatgraph.arrays import code_of
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Emitter, Long, Ref
from samediff.formats.flatgraph.operations.table import map_op, reads, refuses, writes

_DISTRIBUTIONS = {
    "distribution_uniform": ("low", "high"),
    "distribution_gaussian": ("mean", "stddev"),
    "distribution_lognormal": ("mean", "stddev"),
    "distribution_truncated": ("mean", "stddev"),
    "distribution_bernoulli": ("probability",),
    "distribution_binomial": ("trials", "probability"),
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


def fresh_uniform(out: Emitter, shape: Ref, dtype: DType) -> Ref:
    """Draws from [0, 1) that differ in each run and each node.

    ND4J's ops with a shape input repeat their draws, except `randomuniform` with the seed 0, which
    reads the clock. A legacy op's draw, from the running generator, shifts those of one tick apart.
    """
    bounds = [0.0, 1.0]
    with out.inside(None):
        shift = out.op(
            "distribution_uniform", [], FLOAT32, floats=bounds, properties={"shape": [Long(1)]}
        )
    shift = out.cast(out.reshape(shift, ()), dtype)
    timed = out.op("randomuniform", [shape], dtype, ints=[code_of(dtype), 0], floats=bounds)
    return out.op("floormod", [out.op("add", [timed, shift], dtype), out.constant(1, dtype)], dtype)


def _from_uniform(node: BoundNode, numbers: list[float]) -> Ref:
    out, name = node.out, node.name
    dtype, shape = FLOAT64 if node.dtype == FLOAT64 else FLOAT32, node["shape"] or ()

    def op(kind: str, *inputs: Any) -> Ref:
        return out.op(kind, [out.cast(x, dtype) for x in inputs], dtype)

    def exponential(u: Ref) -> Ref:
        return op("neg", op("log", op("subtract", 1, u)))

    if name == "distribution_gaussian":
        # The Box-Muller transform.
        pair = fresh_uniform(out, out.vector([2, shape]), dtype)
        u, v = out.ops("unstack", [pair], [dtype] * 2, ints=[0], properties={"jaxis": 0, "num": 2})
        radius = op("sqrt", op("multiply", exponential(u), 2))
        standard = op("multiply", radius, op("cos", op("multiply", v, math.tau)))
        return op("add", op("multiply", standard, numbers[1]), numbers[0])
    u = fresh_uniform(out, out.vector(shape), dtype)
    if name == "distribution_uniform":
        return op("add", op("multiply", u, numbers[1] - numbers[0]), numbers[0])
    if name == "random_exponential":
        return op("divide", exponential(u), numbers[0])
    require(name == "distribution_bernoulli")
    return out.op("less", [u, out.constant(numbers[0], dtype)], BOOL)


@writes(*_DISTRIBUTIONS, "random_exponential")
def _write_distribution(node: BoundNode) -> Ref:
    name = node.name
    numbers = [node.fixed(each) for each in _DISTRIBUTIONS.get(name, ["rate"])]
    require(all(isinstance(x, int | float) for x in numbers))
    require(node.dtype in FLOATS or name != "distribution_uniform")
    # A legacy op has no input, so its shape is fixed and it would not be part of a branch or loop.
    is_legacy = name in _DISTRIBUTIONS and node.out.frame is None and node.is_fixed("shape")
    is_wide = node.dtype == FLOAT64 and name in ("distribution_uniform", "distribution_gaussian")
    if is_wide or not is_legacy:
        return node.out.cast(_from_uniform(node, numbers), node.dtype)
    fields = {"shape": [] if node["shape"] is None else list(map(Long, node.integers("shape")))}
    # Once loaded, a legacy op draws float32, whatever its output declares.
    draw = node.out.op(name, [], FLOAT32, floats=list(map(float, numbers)), properties=fields)
    return node.out.cast(draw, node.dtype)


# The integer argument is a seed or a type.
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
    refuses(_name, "which Java cannot put in a graph")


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
