"""Writes an activation with a derivative rule of its own as one op, which keeps that rule."""

from __future__ import annotations

from typing import Any

from samediff.formats.flatgraph import workarounds
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.reductions import reduction
from samediff.ops import activations
from samediff.primitives import Value
from samediff.primitives.views import inverse_order
from samediff.shapes import sizes

_ACTIVATIONS: dict[Any, str] = {
    activations.sigmoid_rule: "sigmoid",
    activations.softplus_rule: "softplus",
    activations.softsign_rule: "softsign",
    activations.softmax_rule: "softmax",
    activations.log_softmax_rule: "log_softmax",
}


def activation_of(value: Value) -> str | None:
    rule = value.attributes.get("rule")
    return _ACTIVATIONS.get(getattr(rule, "func", rule))


def activation(out: Emitter, value: Value, x: Ref) -> Ref:
    name, rule = activation_of(value) or "", value.attributes["rule"]
    if name == "softplus":
        return workarounds.softplus(out, x)
    if not name.endswith("softmax"):
        return out.op(name, [x], x.dtype)
    (axes,) = rule.args
    # ND4J's softmax crashes on an empty array.
    if 0 in value.shape:
        return x
    if name == "log_softmax":
        return _log_softmax(out, x, list(axes), value.shape)
    if len(axes) == 1:
        return _softmax(out, x, axes[0])
    order = [*(axis for axis in range(value.ndim) if axis not in axes), *axes]
    shape, kept = [value.shape[axis] for axis in order], value.ndim - len(axes)
    rows = out.reshape(out.permute(x, order), [*shape[:kept], sizes.product(shape[kept:])])
    return out.permute(out.reshape(_softmax(out, rows, kept), shape), inverse_order(order))


def _softmax(out: Emitter, x: Ref, axis: int) -> Ref:
    return out.op("softmax", [x], x.dtype, ints=[axis], properties={"dimension": axis})


def _log_softmax(out: Emitter, x: Ref, axes: list[int], shape: sizes.Shape) -> Ref:
    """ND4J's own underflows to minus infinity, and Java cannot load it with its axis."""
    if not axes:
        return out.op("subtract", [x, x], x.dtype)
    peak = reduction(out, "reduce_max", [x], axes, True, shape=shape)
    shifted = out.op("subtract", [x, peak], x.dtype)
    weights = out.op("exp", [shifted], x.dtype)
    total = reduction(out, "reduce_sum", [weights], axes, True, shape=shape)
    return out.op("subtract", [shifted, out.op("log", [total], x.dtype)], x.dtype)
