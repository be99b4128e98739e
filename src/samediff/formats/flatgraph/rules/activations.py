"""Writes an activation with a derivative rule of its own as one op, which keeps that rule."""

from __future__ import annotations

from typing import Any

from samediff.formats.export.decompositions import inverse_order
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.ops import activations
from samediff.primitives import Value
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
    if not name.endswith("softmax"):
        return out.op(name, [x], x.dtype)
    (axes,) = rule.args
    if len(axes) == 1:
        return out.op(name, [x], x.dtype, ints=list(axes), properties={"dimension": axes[0]})
    order = [*(axis for axis in range(value.ndim) if axis not in axes), *axes]
    shape, kept = [value.shape[axis] for axis in order], value.ndim - len(axes)
    rows = out.reshape(out.permute(x, order), [*shape[:kept], sizes.product(shape[kept:])])
    result = out.reshape(out.op(name, [rows], x.dtype, ints=[-1]), shape)
    return out.permute(result, inverse_order(order))
