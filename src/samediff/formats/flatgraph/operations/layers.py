"""Dense layers, normalisation and attention."""

from __future__ import annotations

from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, as_vector
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.linalg import swap_last_axes
from samediff.formats.flatgraph.operations.table import (
    map_op,
    map_ops,
    reads,
    reads_backward,
    writes,
)
from samediff.formats.operands import rank_of

map_ops("softmax log_softmax", ints="axis?", when=lambda node: len(node.integers("axis")) == 1)
map_op("softmax_bp", inputs="x eps", ints="axis?", written=False)
map_op("crelu", written=False)
map_op("lrn", ints="depth_radius", floats="bias alpha beta", always={"axis": -1})
_PER_CHANNEL = "fake_quant_with_min_max_vars_per_channel"
_QUANTISATIONS = [
    map_op(name, _PER_CHANNEL, inputs="x min max", ints="num_bits?", bools="narrow_range?")
    for name in ("fake_quant_with_min_max_vars", _PER_CHANNEL)
]


@writes(_PER_CHANNEL)
def _write_quantisation(node: BoundNode) -> list[Ref]:
    return _QUANTISATIONS[bool(getattr(node["min"], "shape", ()))].write(node)


@reads("prelu")
def _prelu(call: Call) -> Any:
    """ND4J counts a shared axis that is not positive from the end: 0 is the last axis."""
    x, alpha = call.operands(2)
    return call.add("prelu", x, alpha, [axis if axis > 0 else axis - 1 for axis in call.node.ints])


@reads("biasadd")
def _bias_add(call: Call) -> Any:
    (x, bias), (channels_first,) = call.operands(2), call.bools(0, False)
    return call.add("biasadd", x, as_vector(bias), 1 if channels_first else -1)


@writes("biasadd")
def _write_bias_add(node: BoundNode) -> Ref:
    axis = node.fixed("axis")
    require(axis in (1, -1))
    return node.out.op("biasadd", node.operands("x", "bias"), node.dtype, bools=[axis == 1])


@reads("xw_plus_b", "relu_layer")
def _dense(call: Call) -> Any:
    x, weights, bias = call.operands(3)
    # Releases disagree on what these flags transpose.
    if any(call.node.ints) or any(call.node.floats):
        raise UnsupportedError("with arguments")
    return call.add(call.op_type, x, weights, as_vector(bias))


@writes("xw_plus_b", "relu_layer")
def _write_dense(node: BoundNode) -> Ref:
    inputs = node.operands("x", "weights", "bias")
    require([len(x.shape or ()) for x in inputs] == [2, 2, 1])
    return node.out.op(node.name, inputs, node.dtype)


@reads("batchnorm", "batchnorm_new")
def _batch_norm(call: Call) -> Any:
    (has_gamma, has_beta, axis), (epsilon,) = call.ints(2, -1), call.floats(1)
    x, mean, variance, *rest = call.operands(3 + bool(has_gamma) + bool(has_beta))
    gamma, beta = rest[0] if has_gamma else None, rest[-1] if has_beta else None
    parts = map(as_vector, (mean, variance, gamma, beta))
    return call.add("batchnorm", x, *parts, axis, epsilon=epsilon)


@writes("batchnorm")
def _write_batch_norm(node: BoundNode) -> Ref:
    inputs = node.operands("x", "mean", "variance", "gamma", "beta")
    (axis,) = node.integers("axis", 1)
    shape = inputs[0].shape
    require(all(len(x.shape or ()) == 1 for x in inputs[1:]) and (shape or axis >= -1))
    axes = [axis % len(shape)] if shape else [axis] if axis >= 0 else []
    ints = [node["gamma"] is not None, node["beta"] is not None, *axes]
    return node.out.op("batchnorm", inputs, node.dtype, ints=ints, floats=[node.fixed("epsilon")])


@reads("fused_batch_norm")
def _fused_batch_norm(call: Call) -> Any:
    (x, scale, offset, mean, variance), (first, training) = call.operands(3, 2), call.ints(2)
    settings = {"axis": 1 if first else -1, "epsilon": max(call.floats(0, 1e-3)[0], 1.001e-5)}
    if training:
        return call.add("fused_batch_norm", x, scale, offset, **settings)
    # Outside training, ND4J gives zeros for the statistics.
    result = call.add("batchnorm", x, mean, variance, scale, offset, **settings)
    return result, call.add("zeroslike", scale), call.add("zeroslike", scale)


@reads("layer_norm")
def _layer_norm(call: Call) -> Any:
    """ND4J's has no epsilon, and its gain is per channel whichever axes are normalised."""
    (x, gain, bias), (channels_first,) = call.operands(2, 1), call.bools(0, True)
    along = (-1, *[1] * (rank_of(x) - 2)) if channels_first else (-1,)
    result = call.add("standardize", x, call.node.ints) * gain.reshape(along)
    return result if bias is None else result + bias.reshape(along)


def _attended(call: Call, queries: Any, keys: Any, values: Any, mask: Any) -> tuple[Any, Any]:
    """The result and the weights, on ND4J's shapes: (batch, [heads,] features, length)."""
    scores = call.add("matmul", keys, queries, transpose_a=True)
    if call.ints(1, 0)[0]:
        scores = scores / call.add("sqrt", call.add("size_at", keys, -2).astype(scores.dtype))
    if mask is not None:
        new_axes = [1, 3] if rank_of(scores) == 4 else [2]
        scores = scores + (call.add("expand_dims", mask.astype(scores.dtype), new_axes) - 1) * 1e9
    weights = call.add("softmax", scores, -2)
    return values @ weights, weights


@reads("dot_product_attention")
def _attention(call: Call) -> Any:
    return _attended(call, *call.operands(3, 1))[: len(call.dtypes)]


@reads("multi_head_dot_product_attention")
def _multi_head_attention(call: Call) -> Any:
    *parts, wo, mask = call.operands(7, 1)
    queries, keys, values = (w @ x[:, None] for x, w in zip(parts[:3], parts[3:], strict=True))
    heads, weights = _attended(call, queries, keys, values, mask)
    batch, length = (call.add("size_at", heads, axis) for axis in (0, 3))
    joined = call.add("reshape", heads, [batch, -1, length])
    return (swap_last_axes(call, wo) @ joined, weights)[: len(call.dtypes)]


for _name in ("biasadd", "batchnorm", "layer_norm", "log_softmax", "prelu", "crelu"):
    reads_backward(f"{_name}_bp", _name)


@reads("dot_product_attention_bp", "multi_head_dot_product_attention_bp")
def _attention_gradients(call: Call) -> Any:
    """The incoming gradient comes before the mask."""
    name = call.op_type.removesuffix("_bp")
    *parts, grad, mask = call.operands(4 if name == "dot_product_attention" else 8, 1)
    inputs = parts if mask is None else [*parts, mask]
    return call.backward(READERS[name], name, inputs, grad, range(len(parts)))
