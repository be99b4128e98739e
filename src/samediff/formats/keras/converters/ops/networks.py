"""The activations, normalisations, windows and attention of `keras.ops.nn`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, FLOAT32, INT64, limits_of
from samediff.formats.keras.converters.activations import ACTIVATIONS
from samediff.formats.keras.converters.imaging import on_batch
from samediff.formats.keras.converters.ops.arrays import cast, to_float
from samediff.formats.keras.converters.ops.calls import converts_keras_ops
from samediff.formats.layers import activations as shared, windows
from samediff.formats.layers.axes import axis_of, extent, fixed_size
from samediff.formats.layers.normalisation import unit_length
from samediff.formats.layers.windows import Windows
from samediff.formats.operands import iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import (
    activations,
    arithmetic,
    einsum,
    layers,
    logic,
    lookups,
    reductions,
    searching,
    special,
    statistics,
)
from samediff.ops.cnn import blocks

# Keras's default, which a file does not record.
EPSILON = 1e-7
_PLAIN_ACTIVATIONS = """
    hard_sigmoid hard_silu hard_tanh log_sigmoid mish relu relu6 selu sigmoid silu softplus softsign
    sparse_plus sparse_sigmoid tanh_shrink
"""


def _activation(name: str, x: Variable) -> Variable:
    return ACTIVATIONS[name](to_float(x))


def _axes(x: Variable, axis: Any) -> tuple[int, ...]:
    given = range(rank_of(x)) if axis is None else [axis] if isinstance(axis, int) else axis
    return tuple(sorted(axis_of(x, each) for each in given))


def _log_softmax(x: Variable, axis: Any = -1) -> Variable:
    if isinstance(axis, int):
        return activations.log_softmax(x, axis)
    return x - reductions.log_sum_exp(x, axis, keepdims=True)


def _softmax(x: Variable, axis: Any = -1) -> Variable:
    if isinstance(axis, int):
        return activations.softmax(x, axis)
    return special.exp(_log_softmax(x, axis))


def _on_last_axis(name: str, x: Variable, axis: int = -1) -> Variable:
    return ACTIVATIONS[name](x.swapaxes(axis, -1)).swapaxes(axis, -1)


def _threshold(
    x: Variable,
    threshold: Any = None,
    default_value: Any = None,
    threshold_value: Any = None,
    value: Any = None,
) -> Variable:
    """The last two are the names of the settings before Keras 3.11."""
    if threshold is None:
        threshold, default_value = threshold_value, value
    return logic.where(x > threshold, x, default_value)


def _normalize(x: Variable, axis: Any = -1, order: int = 2, epsilon: float | None = None) -> Any:
    x, least = to_float(x), EPSILON if epsilon is None else epsilon
    if order == 2:
        return unit_length(x, axis, least**2)
    return x / np.linalg.norm(x, order, axis, keepdims=True).clip(least)


def _spread(weight: Any, x: Variable, axes: tuple[int, ...], default: int) -> Any:
    """A weight that has only these axes of x, with size 1 for the others."""
    if weight is None or weight.ndim == rank_of(x):
        return default if weight is None else weight
    return weight.reshape([extent(x, k) if k in axes else 1 for k in range(rank_of(x))])


def _layer_norm(
    x: Variable,
    gamma: Any = None,
    beta: Any = None,
    axis: Any = -1,
    epsilon: float | None = None,
    rms_scaling: bool = False,
) -> Any:
    axes = _axes(x, axis)
    mean, variance = statistics.moments(x, axes, keepdims=True)
    scale = arithmetic.rsqrt(variance + (EPSILON if epsilon is None else epsilon))
    scale = scale * _spread(gamma, x, axes, 1)
    return x * scale if rms_scaling else (x - mean) * scale + _spread(beta, x, axes, 0)


def _rms_norm(x: Variable, scale: Any = None, axis: Any = -1, epsilon: float | None = None) -> Any:
    y = layers.rms_norm(x, None, axis, epsilon=EPSILON if epsilon is None else epsilon)
    return y if scale is None else y * scale


def _batch_norm(
    x: Any, mean: Any, variance: Any, offset: Any = None, scale: Any = None, **settings: Any
) -> Any:
    return layers.batch_norm(x, mean, variance, scale, offset, **settings)


def one_hot(x: Variable, num_classes: int, axis: int = -1, dtype: Any = None) -> Variable:
    return lookups.one_hot(cast(x, INT64), num_classes, axis, dtype=dtype or FLOAT32)


def _multi_hot(x: Variable, num_classes: int, axis: int = -1, dtype: Any = None) -> Variable:
    return one_hot(x, num_classes, axis, dtype).max(min(rank_of(x) - 1, 1))


def windows_for(
    x: Variable, size: Any, strides: Any, padding: str, data_format: Any, dilation_rate: Any = 1
) -> Windows:
    """A setting has an entry for each spatial axis, or one for all."""
    size, strides, dilation = (
        [each] * (rank_of(x) - 2) if isinstance(each, int) else list(each)
        for each in (size, size if strides is None else strides, dilation_rate)
    )
    return Windows(size, strides, padding.lower(), dilation, data_format == "channels_first")


def _pool(
    kind: windows.Pooling,
    x: Variable,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Variable:
    return windows_for(x, pool_size, strides, padding, data_format).pool(x, kind)


def _convolve(
    is_depthwise: bool,
    x: Variable,
    kernel: Variable,
    pointwise_kernel: Variable | None = None,
    *,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Variable:
    size = (kernel.shape or ())[:-2]
    window = windows_for(x, size, strides, padding, data_format, dilation_rate)
    if not is_depthwise:
        channels = fixed_size(x, 1 if window.channels_first else -1)
        each = fixed_size(kernel, -2)
        return window.convolve(x, kernel, groups=channels // each if channels and each else 1)
    y = window.convolve_depthwise(x, kernel)
    return y if pointwise_kernel is None else window.convolve_pointwise(y, pointwise_kernel)


def _move_blocks(move: Any, x: Variable, block_size: int, data_format: str | None = None) -> Any:
    is_first = data_format == "channels_first"
    return on_batch(lambda y: move(y, block_size, data_format="NHWC"), x, is_first)


def _attention(
    query: Variable,
    key: Variable,
    value: Variable,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
) -> Variable:
    """The tensors are (batch, time, heads, width). A head of the keys may serve several."""
    if (share := extent(query, 2) // extent(key, 2)) != 1:
        key, value = (searching.repeat(x, share, 2) for x in (key, value))
    scores = einsum.einsum("btnh,bsnh->bnts", query, key)
    scores = scores * (extent(key, 3) ** -0.5 if scale is None else scale)
    scores = scores if bias is None else scores + bias
    masks = [] if mask is None else [cast(mask, BOOL)]
    if is_causal:
        masks.append(iota(query, extent(query, 1))[:, None] >= iota(key, extent(key, 1)))
    for each in masks:
        scores = logic.where(each, scores, -0.7 * float(limits_of(scores.dtype).max))
    return einsum.einsum("bnts,bsnh->btnh", activations.softmax(scores), value)


converts_keras_ops(
    {
        **{
            name.title().replace("_", ""): functools.partial(_activation, name)
            for name in _PLAIN_ACTIVATIONS.split()
        },
        "AveragePool": functools.partial(_pool, "average"),
        "BatchNorm": _batch_norm,
        "Celu": lambda x, alpha=1.0: alpha * activations.elu(x / alpha),
        "Conv": functools.partial(_convolve, False),
        "DepthToSpace": functools.partial(_move_blocks, blocks.depth_to_space),
        "DepthwiseConv": functools.partial(_convolve, True),
        "DotProductAttention": _attention,
        "Elu": lambda x, alpha=1.0: activations.elu(x, alpha),
        "Gelu": lambda x, approximate=True: activations.gelu(
            x, approximate="tanh" if approximate else "none"
        ),
        "Glu": functools.partial(_on_last_axis, "glu"),
        "HardShrink": lambda x, threshold=0.5: logic.where(abs(x) > threshold, x, 0),
        "LayerNorm": _layer_norm,
        "LeakyRelu": lambda x, negative_slope=0.2: activations.leaky_relu(x, negative_slope),
        "LogSoftmax": _log_softmax,
        "MaxPool": functools.partial(_pool, "max"),
        "Moments": lambda x, axes, keepdims=False: statistics.moments(x, axes, keepdims=keepdims),
        "MultiHot": _multi_hot,
        "Normalize": _normalize,
        "OneHot": one_hot,
        "PSNR": lambda x1, x2, max_val: 10 * special.log(max_val**2 / ((x1 - x2) ** 2).mean(), 10),
        "ReLU": lambda x, negative_slope=0.0, max_value=None, threshold=0.0: shared.general_relu(
            x, negative_slope, max_value, threshold
        ),
        "RMSNorm": _rms_norm,
        "SeparableConv": functools.partial(_convolve, True),
        "SoftShrink": lambda x, threshold=0.5: x - x.clip(-threshold, threshold),
        "Softmax": _softmax,
        "SpaceToDepth": functools.partial(_move_blocks, blocks.space_to_depth),
        "Sparsemax": functools.partial(_on_last_axis, "sparsemax"),
        "Squareplus": lambda x, b=4: (x + arithmetic.sqrt(x * x + b)) / 2,
        "Threshold": _threshold,
    }
)
