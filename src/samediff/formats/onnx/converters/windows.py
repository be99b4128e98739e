"""Convolution and pooling, along one to three spatial axes."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import FLOAT64, INT64, DType
from samediff.core.errors import FormatError, ShapeError, UnsupportedError
from samediff.formats.onnx.converters.operands import constant, fixed_size, sizes_in
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, iota, rank_of
from samediff.graph_api.registry import execute, get_op
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, layers, logic, scatters, shapes
from samediff.ops.cnn import pooling
from samediff.ops.padding import pad

_SAME = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _spatial_rank(count: int) -> int:
    if not 1 <= count <= 3:
        raise UnsupportedError(f"there must be 1 to 3 spatial axes, got {count}")
    return count


def _per_axis(node: OnnxNode, name: str, count: int, default: int) -> list[int]:
    found: list[int] = node.take(name, [default] * count)
    if len(found) != count:
        raise FormatError(f"{name} must have {count} elements, got {len(found)}")
    return found


def read_window(node: OnnxNode, rank: int) -> dict[str, Any]:
    """The stride, dilation and padding. With auto_pad, the padding is a string."""
    mode = choice(node, "auto_pad", "NOTSET", "VALID", *_SAME)
    pads = _per_axis(node, "pads", 2 * rank, 0)
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    return {
        "stride": _per_axis(node, "strides", rank, 1),
        "dilation": _per_axis(node, "dilations", rank, 1),
        "padding": pairs if mode == "NOTSET" else _SAME.get(mode, "valid"),
    }


def _convolution(node: OnnxNode, weights: Variable, channels: str) -> tuple[int, dict[str, Any]]:
    """The number of spatial axes, and the settings. `channels` orders the weights' first axes."""
    kernel = node.take("kernel_shape", None)
    rank = _spatial_rank(rank_of(weights) - 2 if kernel is None else len(kernel))
    formats = {"groups": node.take("group", 1), "weights_format": channels + "DHW"[-rank:]}
    return rank, read_window(node, rank) | formats


def convolve(node: OnnxNode, x: Variable, weights: Variable, bias: Variable | None) -> Any:
    rank, settings = _convolution(node, weights, "OI")
    return execute(f"conv{rank}d", x, weights, bias, **settings)


@converts("Conv")
def _conv(node: OnnxNode) -> Converted:
    return convolve(node, node.input(0), node.input(1), node.optional(2))


@converts("ConvTranspose")
def _conv_transpose(node: OnnxNode) -> Converted:
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    rank, settings = _convolution(node, weights, "IO")
    settings["output_padding"] = _per_axis(node, "output_padding", rank, 0)
    wanted, padding = node.take("output_shape", None), settings["padding"]
    if wanted is None and padding not in _SAME.values():
        return execute(f"deconv{rank}d", x, weights, bias, **settings)
    spatial = range(2, 2 + rank)
    if wanted is None:
        wanted = [shapes.size_at(x, axis) * settings["stride"][axis - 2] for axis in spatial]
    if len(wanted) < rank:
        raise FormatError(f"output_shape must have {rank} elements, got {len(wanted)}")
    whole = execute(f"deconv{rank}d", x, weights, **settings | {"padding": "valid"})
    # An excess is cut from both ends, and a shortfall is made up at the far one.
    widths = []
    for axis, size in zip(spatial, wanted[-rank:], strict=True):
        excess = shapes.size_at(whole, axis) - size
        before = (arithmetic.maximum(excess, 0) + int(padding != "same")) // 2
        widths.append((-before, before - excess))
    result = pad(whole, widths, axes=spatial)
    return result if bias is None else layers.bias_add(result, bias, 1)


def _pooling(node: OnnxNode) -> tuple[list[int], dict[str, Any]]:
    kernel = node.take("kernel_shape")
    settings = read_window(node, _spatial_rank(len(kernel)))
    if settings["padding"] == "valid":
        settings["padding"] = [(0, 0)] * len(kernel)
    # SAME fixes the sizes. VALID does too in the standard's text, but not in onnxruntime.
    rounds_up = bool(node.take("ceil_mode", 0)) and not isinstance(settings["padding"], str)
    return kernel, settings | {"ceil_mode": rounds_up}


def _means_over_kernel(x: Variable, kernel: list[int], settings: dict[str, Any]) -> Any:
    """Each window's sum over the size of the whole kernel, even if it overhangs the padding."""
    average = get_op(f"avg_pooling{len(kernel)}d")
    means = average(x, kernel, count_include_pad=True, **settings)
    if not settings["ceil_mode"]:
        return means
    pairs = zip(settings["padding"], settings["stride"], strict=True)
    padding = [(before, after + stride - 1) for (before, after), stride in pairs]
    padded = settings | {"padding": padding, "ceil_mode": False}
    kept = tuple(slice(size) for size in sizes_in(means))
    return average(x, kernel, count_include_pad=True, **padded)[kept]


@converts("AveragePool")
def average_pool(node: OnnxNode, *, counts_overhang: bool = False) -> Any:
    kernel, settings = _pooling(node)
    counts_padding = bool(node.take("count_include_pad", 0))
    # The text leaves open whether an overhang counts. The standard's cases count it for dilated
    # windows; PyTorch, whose windows are never dilated, does not.
    if counts_padding and (counts_overhang or max(settings["dilation"]) > 1):
        return _means_over_kernel(node.input(0), kernel, settings)
    settings["count_include_pad"] = counts_padding
    return execute(f"avg_pooling{len(kernel)}d", node.input(0), kernel, **settings)


@converts("MaxPool")
def _max_pool(node: OnnxNode) -> Converted:
    x, by_columns = node.input(0), node.take("storage_order", 0)
    kernel, settings = _pooling(node)
    if not any(node.output_names[1:]):
        return execute(f"max_pooling{len(kernel)}d", x, kernel, **settings)
    if x.shape is not None and len(x.shape) != len(kernel) + 2:
        raise ShapeError(f"a kernel of {len(kernel)} axes does not fit the shape {x.shape}")
    values, at = _max_with_indices(x, kernel, settings)
    if not by_columns:
        return values, at
    image = sizes_in(x)[2:]
    within = at % math.prod(image)
    at, place = at - within, 0
    for size in reversed(image):
        place, within = place * size + within % size, within // size
    return values, at + place


def _max_with_indices(x: Variable, kernel: list[int], settings: dict[str, Any]) -> Any:
    """Each window's first maximum, and its position in the whole of x."""
    if len(kernel) == 2:
        return pooling.max_pool_with_argmax(x, kernel, include_batch_in_index=True, **settings)

    def along(axes: slice, *, add_unit_axis: bool) -> tuple[list[int], dict[str, Any]]:
        lists = {
            name: [*settings[name][axes], *[neutral] * add_unit_axis]
            for name, neutral in (("stride", 1), ("dilation", 1), ("padding", (0, 0)))
            if isinstance(settings[name], list)
        }
        return [*kernel[axes], *[1] * add_unit_axis], settings | lists

    if len(kernel) == 1:
        found = _max_with_indices(x[..., None], *along(slice(1), add_unit_axis=True))
        return tuple(each[..., 0] for each in found)
    # Each plane is pooled, and then the depth.
    batch, channels, depth, height, width = sizes_in(x)
    planes = x.reshape([batch, channels * depth, height, width])
    inner, places = _max_with_indices(planes, *along(slice(1, 3), add_unit_axis=False))
    rows, columns = sizes_in(inner)[2:]
    inner = inner.reshape([batch, channels, depth, rows * columns])
    values, at = _max_with_indices(inner, *along(slice(1), add_unit_axis=True))
    shape = [batch, channels, shapes.size_at(values, 2), rows, columns]
    return values.reshape(shape), places.flatten()[at].reshape(shape)


def _powers(node: OnnxNode) -> tuple[Any, int]:
    """|x| ** p, in a type where that does not overflow for the usual p, and p."""
    order = node.take("p", 2)
    if order < 1:
        raise FormatError(f"p must be positive, got {order}")
    return abs(in_dtype(node.input(0), FLOAT64)) ** order, order


def _root(total: Variable, order: int, dtype: DType) -> Variable:
    """The p-th root, with a gradient of 0 at 0, as for the norms of the catalogue."""
    is_zero = total == 0
    return in_dtype(logic.where(is_zero, 0, logic.where(is_zero, 1, total) ** (1 / order)), dtype)


@converts("LpPool")
def _lp_pool(node: OnnxNode) -> Variable:
    (powers, order), (kernel, settings) = _powers(node), _pooling(node)
    means = _means_over_kernel(powers, kernel, settings)
    return _root(means * math.prod(kernel), order, node.input(0).dtype)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(node: OnnxNode) -> Variable:
    x = node.input(0)
    spatial = list(range(2, rank_of(x)))
    if node.op_type == "GlobalLpPool":
        powers, order = _powers(node)
        return _root(powers.sum(spatial, keepdims=True), order, x.dtype)
    return (x.max if node.op_type == "GlobalMaxPool" else x.mean)(spatial, keepdims=True)


@converts("MaxUnpool")
def _max_unpool(node: OnnxNode) -> Variable:
    x, kernel = node.input(0), node.take("kernel_shape")
    settings, shape = read_window(node, len(kernel)), node.optional(2)
    rows = zip(sizes_in(x)[2:], kernel, settings["stride"], settings["padding"], strict=False)
    image = [(size - 1) * stride + taps - sum(pads) for size, taps, stride, pads in rows]
    zeros = creation.fill([*sizes_in(x)[:2], *image] if shape is None else shape, 0, x.dtype)
    filled = scatters.scatter_update(zeros.flatten(), node.input(1).flatten(), x.flatten())
    return filled.reshape(shapes.shape_of(zeros))


@converts("Col2Im")
def _col2im(node: OnnxNode) -> Converted:
    columns, image, kernel = map(node.input, range(3))
    rank = fixed_size(image, 0)
    settings = read_window(node, rank)
    # Each element is added at the place that its tap of its window has in the padded image.
    taps = windows = constant(columns, [0], INT64)
    padded = []
    for axis, (before, after) in enumerate(settings["padding"]):
        size = image[axis] + before + after
        stride, dilation = settings["stride"][axis], settings["dilation"][axis]
        count = (size - (kernel[axis] - 1) * dilation - 1) // stride + 1
        taps = (taps[:, None] * size + iota(columns, kernel[axis]) * dilation).flatten()
        windows = (windows[:, None] * size + iota(columns, count) * stride).flatten()
        padded.append(size)
    leading = [shapes.size_at(columns, 0), shapes.size_at(columns, 1) // shapes.size_at(taps, 0)]
    parts = columns.reshape([*leading, shapes.size_at(taps, 0), shapes.size_at(windows, 0)])
    zeros = creation.fill([*leading, math.prod(padded)], 0, columns.dtype)
    total = scatters.scatter_add(zeros, taps[:, None] + windows, parts, 2)
    crops = [(-before, -after) for before, after in settings["padding"]]
    return pad(total.reshape([*leading, *padded]), crops, axes=range(2, 2 + rank))
