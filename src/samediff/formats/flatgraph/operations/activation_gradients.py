"""The backward ops of activations, and the older ops that give only the derivative."""

from __future__ import annotations

from typing import Any

from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.operations.table import (
    READERS,
    map_op,
    map_ops,
    reads,
    reads_backward,
)

for _name in ("tanh", "cube", "selu", "softplus", "softsign", "hardtanh"):
    reads_backward(f"{_name}_bp", _name)
for _name in ("hard_sigmoid", "rational_tanh", "rectified_tanh"):
    reads_backward(f"{_name.replace('_', '')}_bp", _name)
for _name in ("relu", "relu6", "thresholdedrelu"):
    reads_backward(f"{_name}_bp", _name)
map_op("sigmoid_bp", inputs="x eps", written=False)
# Java's gradients of these two are wrong, and it has right ones for their primitives.
map_ops("hardtanhderivative softsignderivative", written=False)

_DERIVATIVE_OF = {
    "cubederivative": "cube",
    "tanderivative": "tan",
    "seluderivative": "selu",
    "hard_sigmoidderivative": "hard_sigmoid",
    "rational_tanh_derivative": "rational_tanh",
    "rectified_tanh_derivative": "rectified_tanh",
    **{f"_{x}derivative": x for x in ("tanh", "sigmoid", "swish", "mish", "gelu", "precise_gelu")},
}


@reads(*_DERIVATIVE_OF)
def _derivative(call: Call) -> Any:
    (x,), forward = call.operands(1), _DERIVATIVE_OF[call.op_type]
    return call.backward(READERS[forward], forward, [x], call.add("ones_as", x))


def _slope(call: Call, x: Any, below_zero: Any) -> Any:
    """At 0, ND4J takes the slope of the positive side."""
    return call.add("select", x >= 0, call.add("ones_as", x), below_zero)


@reads("leakyreluderivative")
def _leaky_relu_derivative(call: Call) -> Any:
    (x,) = call.operands(1)
    return _slope(call, x, call.scalar())


@reads("lrelu_bp")
def _leaky_relu_gradient(call: Call) -> Any:
    x, grad = call.operands(2)
    return grad * _slope(call, x, *call.floats(0, 0.01))


@reads("elu_bp")
def _elu_gradient(call: Call) -> Any:
    (x, grad), (alpha,) = call.operands(2), call.floats(0, 1.0)
    return grad * _slope(call, x, alpha * call.add("exp", call.add("minimum", x, 0)))
