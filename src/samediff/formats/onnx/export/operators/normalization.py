"""Layer, instance, batch and local response normalisation."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.formats.onnx.export.calls import has_operator, like
from samediff.formats.onnx.export.operators.operands import (
    UP_TO_FLOAT32,
    are_numbers,
    cast_like,
    fixed,
    layout_with_channels_at,
    on_images,
)
from samediff.formats.onnx.export.operators.reductions import mean_over
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph_api.promotion import widen
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_axis
from samediff.ops import layers
from samediff.ops.cnn import pooling
from samediff.ops.cnn.window import per_axis
from samediff.primitives import Value
from samediff.shapes.sizes import Shape
from samediff.tracing.mode import is_training


def _or_filled(given: Value | None, fill: int, shape: Shape, result: Value) -> Value:
    return p.full(shape, fill, result.dtype) if given is None else p.cast(given, result.dtype)


def _first_of_last_axes(x: Value, axis: Axes) -> int | None:
    """The first of the axes, if they are the trailing axes of x."""
    axes = sorted(read_axes(axis, x.ndim))
    return axes[0] if axes and axes == list(range(axes[0], x.ndim)) else None


def _have_shape(shape: Shape, *parameters: Value | None) -> bool:
    return all(x is None or x.shape == shape for x in parameters)


@writes(layers.layer_norm)
def _layer_norm(
    result: Value, x: Value, gain: Value | None, bias: Value | None, axis: Axes, epsilon: float
) -> Value | None:
    first = _first_of_last_axes(x, axis)
    if result.dtype not in UP_TO_FLOAT32 or first is None or not are_numbers(epsilon):
        return None
    x, shape, channels = p.cast(x, result.dtype), x.shape[first:], x.shape[1:2]
    per_channel = (*channels, *[1] * len(shape))
    if first == 2 and gain is not None and _have_shape(per_channel, gain, bias):
        shift = _or_filled(bias, 0, per_channel, result)
        vectors = (p.reshape(each, channels) for each in cast_like(result, gain, shift))
        return like(result, "InstanceNormalization", x, *vectors, epsilon=float(epsilon))
    # onnxruntime refuses an empty row, so a size that is not fixed is left to primitives.
    if not has_operator("LayerNormalization") or not fixed(shape):
        return None
    settings = {"axis": first - x.ndim, "epsilon": float(epsilon)}
    if _have_shape(shape, gain, bias):
        scale = _or_filled(gain, 1, shape, result)
        shifts = [] if bias is None else cast_like(result, bias)
        return like(result, "LayerNormalization", x, scale, *shifts, **settings)
    x = like(result, "LayerNormalization", x, p.full(shape, 1, x.dtype), **settings)
    x = x if gain is None else x * p.cast(gain, x.dtype)
    return x if bias is None else x + p.cast(bias, x.dtype)


@writes(layers.rms_norm)
def _rms_norm(
    result: Value, x: Value, gain: Value | None, axis: Axes, epsilon: float
) -> Value | None:
    first = _first_of_last_axes(x, axis)
    if result.dtype not in UP_TO_FLOAT32 or first is None or not are_numbers(epsilon):
        return None
    x, shape = p.cast(x, result.dtype), x.shape[first:]
    if not fixed(shape):
        return None
    if has_operator("RMSNormalization") and _have_shape(shape, gain):
        settings = {"axis": first - x.ndim, "epsilon": float(epsilon)}
        return like(result, "RMSNormalization", x, _or_filled(gain, 1, shape, result), **settings)
    # In the form that runtimes recognise and fuse.
    wide = widen(x)
    square = mean_over(p.power(wide, 2), list(range(first, x.ndim)), keepdims=True)
    scaled = wide / p.sqrt(square + epsilon)
    return p.cast(scaled if gain is None else scaled * p.cast(gain, wide.dtype), result.dtype)


@writes(layers.batch_norm)
def _batch_norm(
    result: Value,
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value | None,
    beta: Value | None,
    axis: Sizes,
    epsilon: float,
) -> Value | None:
    axes = read_axes(axis, x.ndim)
    layout = layout_with_channels_at(x, axes[0]) if len(axes) == 1 else None
    if result.dtype not in UP_TO_FLOAT32 or layout is None or not are_numbers(epsilon):
        return None
    scale, shift = _or_filled(gamma, 1, mean.shape, result), _or_filled(beta, 0, mean.shape, result)
    inputs = cast_like(result, x, scale, shift, mean, variance)
    return on_images(result, layout, "BatchNormalization", *inputs, epsilon=float(epsilon))


@writes(layers.fused_batch_norm)
def _fused_batch_norm(
    results: tuple[Value, ...],
    training: bool | None,
    momentum: float,
    unbiased: bool,
    mask: Value | None,
    **arguments: Any,
) -> tuple[Value, ...] | None:
    mean, variance = arguments["mean"], arguments["variance"]
    if (is_training() if training is None else training) or mean is None or variance is None:
        return None
    gamma, beta = arguments.pop("scale"), arguments.pop("offset")
    normalized = _batch_norm(results[0], gamma=gamma, beta=beta, **arguments)
    return None if normalized is None else (normalized, *cast_like(normalized, mean, variance))


@writes(pooling.local_response_normalization)
def _lrn(
    result: Value,
    x: Value,
    depth_radius: Sizes,
    bias: float,
    alpha: float,
    beta: float,
    axis: Sizes,
) -> Value | None:
    layout = layout_with_channels_at(x, read_axis(axis, x.ndim))
    before, after = per_axis(depth_radius, 2, "depth_radius", least=0)
    # onnxruntime takes only images, an odd size and positive settings.
    if x.dtype not in UP_TO_FLOAT32 or x.ndim != 4 or layout is None:
        return None
    if min(bias, alpha, beta) <= 0 or not isinstance(before, int) or before != after:
        return None
    size = 2 * before + 1
    settings = {"alpha": float(alpha * size), "beta": float(beta), "bias": float(bias)}
    return on_images(result, layout, "LRN", x, size=size, **settings)
