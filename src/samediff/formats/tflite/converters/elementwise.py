"""Arithmetic, activations, reductions and changes of type."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOAT32, HALVES
from samediff.formats.constants import known_value
from samediff.formats.operands import in_dtype, rank_of
from samediff.formats.tflite.converters.borrowed import as_tensorflow
from samediff.formats.tflite.converters.fused import ACTIVATIONS, activated
from samediff.formats.tflite.node import CONVERTERS, LiteNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic

_REDUCTIONS = {
    "MEAN": "Mean",
    "SUM": "Sum",
    **{f"REDUCE_{x.upper()}": x for x in ("Prod", "Max", "Min", "Any", "All")},
}
_SMALLEST_NORM = 1e-6

CONVERTERS.update(
    # A stored tensor is read dense, and every result is rounded to its declared type.
    DENSIFY=lambda node: node.input(0),
    QUANTIZE=lambda node: node.input(0),
    HARD_SWISH=lambda node: node.input(0) * activations.hard_sigmoid(node.input(0), 1 / 6),
    PRELU=lambda node: activations.prelu(node.input(0), node.input(1)),
)


@converts("ADD", "SUB", "MUL", "DIV")
def _arithmetic(node: LiteNode) -> Variable:
    return activated(node, as_tensorflow(node, node.op_type.title()))


@converts("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
def _rectifier(node: LiteNode) -> Variable:
    return ACTIVATIONS[node.op_type](node.input(0))


@converts("GELU")
def _gelu(node: LiteNode) -> Variable:
    kind: Any = "tanh" if node.take("approximate", False) else "none"
    return activations.gelu(node.input(0), approximate=kind)


@converts("SOFTMAX")
def _softmax(node: LiteNode) -> Variable:
    beta = node.take("beta")
    return activations.softmax(node.input(0) if beta == 1 else node.input(0) * beta)


@converts("L2_NORMALIZATION")
def _l2_normalization(node: LiteNode) -> Variable:
    x = node.input(0)
    squares = (x * x).sum(-1, keepdims=True).clip(_SMALLEST_NORM**2)
    return activated(node, x / arithmetic.sqrt(squares))


@converts("DEQUANTIZE")
def _dequantize(node: LiteNode) -> Variable:
    """Stored halves become float32 weights, as in the interpreter, so that they can be trained."""
    x, tensor, weights = node.input(0), node.source(0), node.context.weights
    if x.dtype in HALVES and weights.is_stored(tensor):
        return weights.constant(tensor, "float")
    return in_dtype(x, FLOAT32)


@converts(*_REDUCTIONS)
def _reduce(node: LiteNode) -> Any:
    x, axes = node.input(0), node.input(1)
    if (known := known_value(axes)) is not None and x.ndim is not None:
        # An axis may be named twice, and a scalar ignores them all.
        listed = {n + rank_of(x) * (n < 0) for n in known.ravel().tolist() if x.ndim}
        axes = node.constant(sorted(listed), axes.dtype)
    return as_tensorflow(node, _REDUCTIONS[node.op_type], [x, axes])
