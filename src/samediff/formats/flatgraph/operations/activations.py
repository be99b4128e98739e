"""Activations that have no weights and treat each element alone."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import FLOAT32, FLOATS, SIGNED, limits_of, promote_types
from samediff.formats.flatgraph import workarounds
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.table import map_op, map_ops, reads, writes
from samediff.formats.flatgraph.workarounds import clip, plus, times, with_scalar


def _has_sign(node: BoundNode) -> bool:
    """Java cannot load a scalar of a wide unsigned type."""
    return node.dtype in FLOATS | SIGNED


map_ops("sigmoid selu hardtanh rational_tanh rectified_tanh")
map_ops("softplus softsign swish logsigmoid hard_sigmoid", written=False)
map_op("gelu", always={"approximate": "sigmoid"}, written=False)
map_op("elu", floats="alpha?")
map_op("relu", scalar="cutoff", floats="cutoff?", when=_has_sign)
map_op("relu6", scalar="cutoff", floats="cutoff?", written=False)
map_op("step", scalar="cutoff", when=_has_sign)
# Java's gradient takes the slope from the field, and not from the scalar.
map_op("leakyrelu", scalar="alpha", floats="alpha?", fields={"alpha": "alpha"})

_ROOT_2_OVER_PI, _CUBIC = math.sqrt(2 / math.pi), 0.044715


@reads("precise_gelu")
def _precise_gelu(call: Call) -> Any:
    (x,) = call.operands(1)
    # ND4J cubes the coefficient too, and its models were trained so.
    return x / 2 * (1 + call.add("tanh", _ROOT_2_OVER_PI * (x + (_CUBIC * x) ** 3)))


@reads("mish")
def _mish(call: Call) -> Any:
    (x,) = call.operands(1)
    return x * call.add("tanh", call.add("softplus", x))


@reads("thresholdedrelu")
def _thresholded(call: Call) -> Any:
    (x,), (threshold,) = call.operands(1), call.floats(0, 0)
    return call.add("select", x > threshold, x, 0)


def _number(node: BoundNode, name: str) -> float:
    value: float = node.fixed(name)
    require(isinstance(value, int | float))
    return value


@writes("softplus")
def _write_softplus(node: BoundNode) -> Ref:
    return workarounds.softplus(node.out, *node.operands("x"))


@writes("logsigmoid")
def _write_log_sigmoid(node: BoundNode) -> Ref:
    out = node.out
    negated = out.op("neg", node.operands("x"), node.dtype)
    return out.op("neg", [workarounds.softplus(out, negated)], node.dtype)


@writes("relu6")
def _write_relu6(node: BoundNode) -> Ref:
    """ND4J's own turns NaN into 6, and its gradient ignores the cutoff."""
    require(_has_sign(node))
    out, (x,), cutoff = node.out, node.operands("x"), _number(node, "cutoff")
    if x.dtype not in FLOATS:
        return with_scalar(out, "relu6", x, cutoff)
    return clip(out, with_scalar(out, "relu", x, cutoff), -math.inf, 6)


@writes("hard_sigmoid")
def _write_hard_sigmoid(node: BoundNode) -> Ref:
    out, (x,) = node.out, node.operands("x")
    alpha, beta = _number(node, "alpha"), _number(node, "beta")
    if (alpha, beta) == (0.2, 0.5):
        return out.op("hard_sigmoid", [x], x.dtype)
    return clip(out, plus(out, times(out, x, alpha), beta), 0, 1)


@writes("softsign")
def _write_softsign(node: BoundNode) -> Ref:
    """ND4J's gives NaN for an infinity."""
    largest = float(limits_of(node.dtype).max)
    finite = clip(node.out, node.operands("x")[0], -largest, largest)
    return node.out.op("softsign", [finite], node.dtype)


def _gated(out: Emitter, x: Ref, gate: Ref) -> Ref:
    """The gate is 0 below the bound, where it must not meet an infinity."""
    return times(out, clip(out, x, -1000, math.inf), gate)


@writes("swish")
def _write_swish(node: BoundNode) -> Ref:
    """The gradient of ND4J's overflows, as does that of its `gelu`."""
    (x,) = node.operands("x")
    return _gated(node.out, x, node.out.op("sigmoid", [x], x.dtype))


def _gelu_gate(out: Emitter, x: Ref, approximate: str) -> Ref:
    if approximate == "sigmoid":
        return out.op("sigmoid", [times(out, x, 1.702)], x.dtype)
    if approximate == "none":
        centred = out.op("erf", [times(out, x, math.sqrt(0.5))], x.dtype)
    else:
        # Beyond these bounds the gate is 0 or 1, and the cube may overflow.
        bounded = clip(out, x, -30, 30)
        cubic = plus(out, bounded, times(out, out.op("cube", [bounded], x.dtype), _CUBIC))
        centred = out.op("tanh", [times(out, cubic, _ROOT_2_OVER_PI)], x.dtype)
    return times(out, plus(out, centred, 1), 0.5)


@writes("gelu", "precise_gelu")
def _write_gelu(node: BoundNode) -> Ref:
    """Its primitives would give the value too, but Java could not differentiate them."""
    out, (x,) = node.out, node.operands("x")
    approximate = node.fixed("approximate") if node.name == "gelu" else "tanh"
    wide = out.cast(x, promote_types(x.dtype, FLOAT32))
    return out.cast(_gated(out, wide, _gelu_gate(out, wide, approximate)), x.dtype)
