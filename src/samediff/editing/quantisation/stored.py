"""Weights that are stored quantised: reading them, and giving them new values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, INT8, INT32, UINT8, Array, extremes
from samediff.core.errors import NonFiniteError
from samediff.editing.quantisation import rounding
from samediff.editing.quantisation.surgery import compute_as, new_constant, remove_unread
from samediff.editing.transaction import Changes
from samediff.editing.uses import Uses, operand
from samediff.graph.graph import Node, Tensor
from samediff.graph_api.variable import variable_of
from samediff.ops.quantized import dequantize_blocks
from samediff.runtime.arrays import frozen

_DEQUANTISERS = "dequantize_linear", "dequantize_n_bits", "dequantize_blocks"
CODES = "/codes"


def codes_of(weight: Tensor) -> Tensor | None:
    """The stored integers, if the tensor is a quantised weight."""
    node = weight.producer
    if node is None or node.definition.name not in _DEQUANTISERS or not weight.type.shape:
        return None
    codes = operand(node, "x")
    is_fixed = all(isinstance(size, int) for size in weight.type.shape)
    return codes if codes and codes.version is not None and is_fixed else None


def shape_of(weight: Tensor) -> tuple[int, ...] | None:
    """The shape of a stored or a quantised weight, or None for any other tensor."""
    if weight.version is None and codes_of(weight) is None:
        return None
    return tuple(size for size in weight.type.shape or () if isinstance(size, int))


def named_weight(weight: Tensor) -> Tensor:
    """The tensor that has the weight's name in the model: itself, or a file's integers."""
    codes = codes_of(weight)
    if codes is None or not codes.name.endswith(CODES):
        return codes or weight
    # `quantize` leaves the name with the floats, which may be a transpose of these.
    return weight.graph.tensors.get(codes.name.removesuffix(CODES), codes)


def value_of(tensor: Tensor) -> Array:
    return variable_of(tensor).eval(backend="reference") if tensor.array is None else tensor.array


def requantise(weight: Tensor, values: Array, changes: Changes) -> None:
    """Give a quantised weight these values, as nearly as its format can."""
    node, graph = weight.producer, weight.graph
    assert node is not None
    if not np.isfinite(values).all():
        raise NonFiniteError(f"{named_weight(weight).name!r} would have values that are not finite")
    outputs, inputs = graph.outputs(), node.inputs
    _ENCODERS[node.definition.name](node, values, changes)
    graph.compiled.clear()
    remove_unread(graph, inputs, outputs)


def _set(node: Node, parameter: str, array: Array, changes: Changes) -> None:
    """Change a stored operand: in place, unless something else depends on its value."""
    old = operand(node, parameter)
    assert old is not None
    graph, array = old.graph, array.astype(old.type.dtype).reshape(shape_of(old))
    others = [use for use in Uses(graph)[old] if use.node is not node]
    if parameter == "scale":
        others = [x for x in others if _bias_scaled_by(x.node) is None]
    if others or old in graph.outputs() or old.is_folded:
        new = new_constant(graph, f"{old.name}/merged", array).tensor
        position = node.arguments[parameter].position
        node.inputs = (*node.inputs[:position], new, *node.inputs[position + 1 :])
        changes.nodes.add(node)
    else:
        graph.assign(old, frozen(array))


def _bias_scaled_by(node: Node) -> Tensor | None:
    """The quantised bias whose scale is this node's result, if nothing else reads that."""
    uses = Uses(node.outputs[0].graph)[node.outputs[0]]
    if node.definition.name != "multiply" or [x.parameter for x in uses] != ["scale"]:
        return None
    bias = uses[0].node.outputs[0]
    return bias if _is_bias(bias) else None


def _is_bias(tensor: Tensor | None) -> bool:
    codes = tensor and codes_of(tensor)
    return codes is not None and codes.type.dtype == INT32


def _biases_of(weight: Tensor) -> list[Tensor]:
    """The int32 biases that are added to products with the weight."""
    uses = Uses(weight.graph)
    layers = [use.node for use in uses[weight]]
    layers += [x.node for node in layers for x in uses[node.outputs[0]] if x.op == "add"]
    return list(dict.fromkeys(x for node in layers for x in node.inputs if _is_bias(x)))


def _parameter(node: Node, name: str, default: float) -> Array:
    """A scale or a zero point of `dequantize_linear`, with as many axes as the weight."""
    tensor, rank = operand(node, name), len(node.outputs[0].type.shape or ())
    array = np.asarray(
        value_of(tensor) if tensor else getattr(node.arguments.get(name), "value", default)
    )
    axis = node.arguments.get("axis")
    if axis is not None and array.size > 1:
        array = array.reshape(-1, *[1] * (rank - 1 - axis % rank))
    return array.reshape((1,) * (rank - array.ndim) + array.shape).astype(float)


def _growth(steps: Array, low: Any, high: Any, axes: tuple[int, ...]) -> Array:
    """The factor by which each scale must grow, so that these steps lie within their range."""
    needs = np.maximum(
        rounding.divided(steps, np.asarray(high, float)),
        rounding.divided(steps, np.asarray(low, float)),
    )
    growth: Array = np.maximum(needs.max(axes, keepdims=True), 1)
    return growth


def _encode_linear(node: Node, values: Array, changes: Changes) -> None:
    weight, codes, stored_scale = node.outputs[0], operand(node, "x"), operand(node, "scale")
    assert codes is not None
    scale, zero = _parameter(node, "scale", 1), _parameter(node, "zero_point", 0)
    old, (low, high) = value_of(codes).astype(float), extremes(codes.type.dtype)
    # Weights that were kept small, for runtimes that saturate, stay so.
    if codes.type.dtype == INT8 and abs(old).max() < high:
        low, high = -max(abs(old).max(), 64), max(abs(old).max(), 64)
    steps, before = rounding.divided(values, scale), old - zero
    if stored_scale and stored_scale.version is not None:
        shared = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
        growth = _growth(steps, low - zero, high - zero, shared)
        biases = {x: value_of(x) for x in _biases_of(weight)}
        _set(node, "scale", scale * growth, changes)
        steps, before = steps / growth, before / growth
        for bias, array in biases.items():
            _rescale_bias(bias, array, growth.ravel(), changes)
    _set(node, "x", np.clip(rounding.keeping_updates(steps, before) + zero, low, high), changes)


def _rescale_bias(bias: Tensor, values: Array, growth: Array, changes: Changes) -> None:
    """Runtimes take a bias's scale to be the product of those of the operands."""
    node = bias.producer
    assert node is not None
    scale = operand(node, "scale")
    if scale and scale.array is not None and growth.size in (1, scale.array.size):
        _set(node, "scale", scale.array.ravel() * growth, changes)
    bias.graph.compiled.clear()
    _set(node, "x", np.rint(rounding.divided(values, _parameter(node, "scale", 1))), changes)


def _encode_n_bits(node: Node, values: Array, changes: Changes) -> None:
    bits, length = node.arguments.get("bits", 4), node.arguments.get("block_size", rounding.BLOCK)
    stored, zero_points = operand(node, "scales"), operand(node, "zero_points")
    assert stored is not None
    blocks, old = (rounding.in_blocks(x, length) for x in (values, value_of(node.outputs[0])))
    shape = *blocks.shape[:2], 1
    scales, zeros = value_of(stored).astype(float).reshape(shape), np.asarray(2.0 ** (bits - 1))
    if zero_points:
        zeros = value_of(zero_points).reshape(len(values), -1)
        if zeros.dtype == UINT8:
            zeros = (zeros[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(
                len(values), -1
            )
        zeros = zeros[:, : shape[1], None].astype(float)
    if stored.version is not None:
        # A block of zeros has had no scale.
        scales = np.where(scales == 0, abs(blocks).max(-1, keepdims=True) / 2**bits, scales)
        growth = _growth(rounding.divided(blocks, scales), -zeros, 2**bits - 1 - zeros, (2,))
        scales = (scales * growth).astype(stored.type.dtype).astype(float)
        _set(node, "scales", scales, changes)
    codes = rounding.keeping_updates(*(rounding.divided(x, scales) + zeros for x in (blocks, old)))
    _set(node, "x", rounding.packed(np.clip(codes, 0, 2**bits - 1), bits), changes)


def _encode_blocks(node: Node, values: Array, changes: Changes) -> None:
    """Any of ggml's formats becomes Q8_0, whose steps are fine enough to hold the update."""
    weight, old = node.outputs[0], operand(node, "x")
    assert old is not None
    rows = values.reshape(-1, values.shape[-1]).astype(FLOAT32)
    data = rounding.updated_q8_0(rows, value_of(weight).reshape(rows.shape))
    stored = new_constant(weight.graph, f"{old.name}/merged", data.reshape(*values.shape[:-1], -1))
    compute_as(weight, dequantize_blocks(stored, "q8_0"), changes)


_ENCODERS: dict[str, Callable[[Node, Array, Changes], None]] = {
    "dequantize_linear": _encode_linear,
    "dequantize_n_bits": _encode_n_bits,
    "dequantize_blocks": _encode_blocks,
}
