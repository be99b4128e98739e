"""The backward ops of activations."""

from __future__ import annotations

from typing import Any

from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.operations.table import reads, reads_backward

for _name in ("tanh", "cube", "selu", "softplus", "softsign", "hardtanh", "elu"):
    reads_backward(f"{_name}_bp", _name)
for _name in ("hard_sigmoid", "rational_tanh", "rectified_tanh"):
    reads_backward(f"{_name.replace('_', '')}_bp", _name)
for _name in ("relu", "relu6", "thresholdedrelu", "mergeadd", "mergeavg", "mergemax"):
    reads_backward(f"{_name}_bp", _name)


@reads("lrelu_bp")
def _leaky_relu_gradient(call: Call) -> Any:
    (x, grad), (alpha,) = call.operands(2), call.floats(0, 0.01)
    return grad * call.add("leaky_relu_derivative", x, alpha)
