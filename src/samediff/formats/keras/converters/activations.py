"""Activations, by name and as layers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import activations as shared
from samediff.formats.layers.activations import Activation
from samediff.formats.layers.axes import extent
from samediff.formats.layouts import check_layout
from samediff.formats.operands import iota
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, logic, ordering, reductions, shapes, special


def _glu(x: Variable) -> Variable:
    value, gate = shapes.split(x, 2, -1)
    return value * activations.sigmoid(gate)


def _sparsemax(x: Variable) -> Variable:
    """The projection onto the simplex (Martins and Astudillo, 2016)."""
    sums = ordering.sort(x, descending=True).cumsum(-1)
    thresholds = (sums - 1) / (iota(x, extent(x, -1), x.dtype) + 1)
    return activations.relu(x - thresholds.max(-1, keepdims=True))


ACTIVATIONS: dict[str, Activation] = {
    "celu": activations.elu,
    "elu": activations.elu,
    "exponential": special.exp,
    "gelu": activations.gelu,
    "glu": _glu,
    "hard_shrink": lambda x: logic.where(abs(x) <= 0.5, 0, x),
    "hard_sigmoid": lambda x: activations.hard_sigmoid(x, 1 / 6),
    "hard_silu": shared.hard_swish,
    "hard_swish": shared.hard_swish,
    "hard_tanh": activations.hard_tanh,
    "leaky_relu": lambda x: activations.leaky_relu(x, 0.2),
    "linear": shared.linear,
    "log_sigmoid": activations.log_sigmoid,
    "log_softmax": activations.log_softmax,
    "log_softmax_v2": activations.log_softmax,
    "mish": shared.mish,
    "relu": activations.relu,
    "relu6": activations.relu6,
    "selu": activations.selu,
    "sigmoid": activations.sigmoid,
    "silu": activations.swish,
    "soft_shrink": lambda x: x - x.clip(-0.5, 0.5),
    "softmax": activations.softmax,
    "softmax_v2": activations.softmax,
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "sparse_plus": lambda x: logic.where(x < 1, activations.relu(x + 1) ** 2 / 4, x),
    "sparse_sigmoid": lambda x: activations.hard_sigmoid(x, 0.5),
    "sparsemax": _sparsemax,
    "squareplus": lambda x: (x + arithmetic.sqrt(x * x + 4)) / 2,
    "swish": activations.swish,
    "tanh": special.tanh,
    "tanh_shrink": lambda x: x - special.tanh(x),
}


def activation(layer: KerasLayer, key: str = "activation", default: str = "linear") -> Activation:
    if key in layer.spec.children:
        return partial(layer.call, key)
    name = layer.take(key, default) or "linear"
    check_layout(name, str, key)
    # Its slope is 0.2 before Keras 3, and 1/6 from then on.
    is_older = name == "hard_sigmoid" and layer.version.major < 3
    return activations.hard_sigmoid if is_older else ACTIVATIONS[name]


def masked_softmax(
    layer: KerasLayer,
    x: Variable,
    axis: int | Sequence[int],
    mask: Variable | None,
    zeroes: bool,
    is_fused: bool = False,
) -> Variable:
    """With `zeroes`, a row that is all masked gives zeros. Otherwise it gives equal weights."""
    lowest = -3e4 if x.dtype == "float16" else -1e9
    is_robust = any(layer.take(key, False) for key in ("robust_masking", "softmax_robust_masking"))
    if mask is not None and layer.version < (3, 13) and not (is_robust or is_fused):
        # These versions add, so a gradient still passes through such a row.
        x = x + (~mask).astype(x.dtype) * lowest
    elif mask is not None:
        x = logic.where(mask, x, lowest)
    axes = [axis] if isinstance(axis, int) else list(axis)
    if len(axes) == 1:
        y = activations.softmax(x, axes[0])
    else:
        y = special.exp(x - reductions.log_sum_exp(x, tuple(axes), keepdims=True))
    return logic.where(mask, y, 0) if mask is not None and zeroes else y


def softmax_zeroes_masked(layer: KerasLayer) -> bool:
    return layer.version >= (3, 10)


@converts("Activation")
def _activation(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    return activation(layer)(layer.input(0))


@converts("Softmax")
def _softmax(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    mask = layer.argument(1, "mask", None)
    mask = layer.mask if mask is None else mask
    mask = mask if mask is None or mask.dtype == bool else mask > 0.5
    axis = layer.take("axis", -1)
    return masked_softmax(layer, layer.x, axis, mask, softmax_zeroes_masked(layer))


@converts("ReLU")
def _relu(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    slope, threshold = (float(layer.take(key, 0)) for key in ("negative_slope", "threshold"))
    ceiling = layer.take("max_value", None)
    # TensorFlow 1.x wrote a NumPy scalar as a map.
    ceiling = ceiling["value"] if isinstance(ceiling, dict) else ceiling
    return shared.general_relu(layer.x, slope, ceiling and float(ceiling), threshold)


@converts("LeakyReLU")
def _leaky_relu(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    slope = layer.take("negative_slope", layer.take("alpha", 0.3))
    return activations.leaky_relu(layer.x, float(slope))


@converts("PReLU")
def _prelu(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    layer.ignore("shared_axes")  # the slopes have size 1 along those
    return activations.prelu(layer.x, layer.weight("alpha"))


@converts("ELU")
def _elu(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    return activations.elu(layer.x, float(layer.take("alpha", 1)))


@converts("ThresholdedReLU")
def _thresholded_relu(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    return shared.thresholded_relu(layer.x, float(layer.take("theta", 1)))
