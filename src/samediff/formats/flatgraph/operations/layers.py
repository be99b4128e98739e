"""Dense layers, normalisation and attention.

Most are written as their primitives. ND4J's `relu_layer` refuses a batch of one, its `biasadd`
crashes on an empty one, and Java cannot differentiate `batchnorm`, or `xw_plus_b` on one row.
"""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, as_vector
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.linalg import swap_last_axes
from samediff.formats.flatgraph.operations.table import (
    READERS,
    map_op,
    map_ops,
    reads,
    reads_backward,
    writes,
)
from samediff.formats.operands import rank_of

# The importers may add a flag that allows the result to overwrite the input.
map_ops("softmax log_softmax", ints="axis?", bools="_?", written=False)
map_op("softmax_bp", inputs="x eps", ints="axis?", written=False)
map_op("crelu", written=False)
for _name in ("biasadd", "batchnorm", "layer_norm", "log_softmax", "prelu", "crelu"):
    reads_backward(f"{_name}_bp", _name)

_PER_CHANNEL = "fake_quant_with_min_max_vars_per_channel"
map_op(
    f"{_PER_CHANNEL} fake_quant_with_min_max_vars",
    inputs="x min max",
    ints="num_bits?",
    bools="narrow_range?",
    written=False,
)
map_op(
    "fake_quant_with_min_max_args",
    _PER_CHANNEL,
    ints="num_bits?",
    floats="min max",
    bools="narrow_range?",
    written=False,
)


@writes(_PER_CHANNEL)
def _write_quantisation(node: BoundNode) -> Ref:
    """Always per channel: for single bounds, Java's op has a gradient of 0."""
    out, (x, *bounds) = node.out, node.operands("x", "min", "max")
    require(x.shape and all(each.shape is not None and len(each.shape) < 2 for each in bounds))
    channels = out.vector(out.op("size_at", [x], INT64, ints=[len(x.shape or ()) - 1]))
    bounds = [out.op("broadcast_to", [each, channels], node.dtype) for each in bounds]
    settings = {"ints": [node.fixed("num_bits")], "bools": [bool(node.fixed("narrow_range"))]}
    return out.op(_PER_CHANNEL, [x, *bounds], node.dtype, **settings)


@reads("prelu")
def _prelu(call: Call) -> Any:
    """ND4J counts a shared axis that is not positive from the end: 0 is the last axis."""
    x, alpha = call.operands(2)
    return call.add("prelu", x, alpha, [axis if axis > 0 else axis - 1 for axis in call.node.ints])


@reads("biasadd")
def _bias_add(call: Call) -> Any:
    (x, bias), (channels_first,) = call.operands(2), call.bools(0, False)
    return call.add("biasadd", x, as_vector(bias), 1 if channels_first else -1)


@reads("xw_plus_b", "relu_layer")
def _dense(call: Call) -> Any:
    (x, weights, bias), (transposed, *others) = call.operands(3), call.node.ints or [0]
    # Releases disagree on what the further flags transpose.
    if (others and (transposed or any(others))) or any(call.node.floats):
        raise UnsupportedError("with arguments")
    if transposed == 1 and call.op_type == "xw_plus_b":
        weights = swap_last_axes(call, weights)
    return call.add(call.op_type, x, weights, as_vector(bias))


@reads("batchnorm", "batchnorm_new")
def _batch_norm(call: Call) -> Any:
    (has_gamma, has_beta, *axes), (epsilon,) = (
        call.ints(max(2, len(call.node.ints))),
        call.floats(1),
    )
    x, mean, variance, *rest = call.operands(3 + bool(has_gamma) + bool(has_beta))
    parts = [mean, variance, rest[0] if has_gamma else None, rest[-1] if has_beta else None]
    if len(axes) < 2:
        return call.add("batchnorm", x, *map(as_vector, parts), *axes, epsilon=epsilon)
    # With several axes, the parameters have the rank of x.
    others = [i for i in range(rank_of(x)) if i not in axes and i - x.ndim not in axes]
    parts = [None if each is None else call.add("squeeze", each, others) for each in parts]
    return call.add("batchnorm", x, *parts, axes, epsilon=epsilon)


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


@reads("dot_product_attention_bp", "multi_head_dot_product_attention_bp")
def _attention_gradients(call: Call) -> Any:
    """The incoming gradient comes before the mask."""
    name = call.op_type.removesuffix("_bp")
    *parts, grad, mask = call.operands(4 if name == "dot_product_attention" else 8, 1)
    inputs = parts if mask is None else [*parts, mask]
    return call.backward(READERS[name], name, inputs, grad, range(len(parts)))
