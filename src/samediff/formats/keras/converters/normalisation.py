"""Batch, layer and group normalisation and their kin."""

from __future__ import annotations

from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import normalisation
from samediff.formats.layers.axes import axis_of, extents, fixed_size, move_axis
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, layers


def _axes(layer: KerasLayer) -> list[int]:
    given = layer.take("axis", -1)
    axes = given if isinstance(given, list | tuple) else [given]
    return sorted(axis_of(layer.x, axis) for axis in axes)


def _spread(weight: Variable | None, x: Variable, axes: list[int]) -> Any:
    """A weight with x's sizes along `axes`, shaped to broadcast to x."""
    if weight is None or axes == list(range(axes[0], rank_of(x))):
        return weight
    return weight.reshape([size if axis in axes else 1 for axis, size in enumerate(x.shape or ())])


def _is_variance_unbiased(layer: KerasLayer, axes: list[int]) -> bool:
    if layer.conversion.file.is_standalone:
        return layer.version >= (2, 2)
    # tf.keras corrects the variance only where it uses TensorFlow's fused kernel.
    rank = rank_of(layer.x)
    is_fused = rank in (4, 5) and axes in ([1], [rank - 1]) and layer.dtype != "float64"
    return layer.version.major < 3 and is_fused


@converts("BatchNormalization", "SyncBatchNormalization")
def _batch_normalization(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    layer.ignore("synchronized", "fused", "renorm_clipping", "renorm_momentum")
    x, axes = layer.x, _axes(layer)
    gamma, beta = layer.weight_if("scale", "gamma", None), layer.weight_if("center", "beta", None)
    mean, variance = (layer.weight(f"moving_{x}", trainable=False) for x in ("mean", "variance"))
    if layer.take("renorm", False):
        for number in range(
            len(layer.stored_weights) - 2 - (gamma is not None) - (beta is not None)
        ):
            layer.weight(f"renorm_{number}", trainable=False)
        layer.refuse_training("uses batch renormalisation")
    if layer.take("virtual_batch_size", None):
        raise UnsupportedError("virtual batches are not supported")
    epsilon, decay = layer.take("epsilon", 1e-3), layer.take("momentum", 0.99)
    shape = [fixed_size(x, axis) for axis in axes]
    if len(axes) > 1 and mean.ndim != len(axes):
        # Keras 2 gives the weights of several axes the input's rank.
        layer.refuse_training("normalises along several axes")
        weights = [w if w is None else w.reshape(shape) for w in (mean, variance, gamma, beta)]
        return layers.batch_norm(x, *weights, axes, epsilon=epsilon)
    # Keras 1's mode 2 always uses the batch's statistics.
    if (mode := layer.take("mode", 0)) not in (0, 2):
        raise UnsupportedError(f"mode {mode} is not supported")
    training = True if mode else layer.training if layer.spec.is_trainable else False
    return normalisation.batch_norm(
        *(x, gamma, beta, mean, variance),
        axis=axes,
        epsilon=epsilon,
        decay=decay,
        unbiased=_is_variance_unbiased(layer, axes),
        training=training,
        mask=layer.mask if layer.version >= (2, 12) else None,
    )


@converts("LayerNormalization")
def _layer_normalization(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    x, axes, epsilon = layer.x, _axes(layer), layer.take("epsilon", 1e-3)
    shape = [fixed_size(x, axis) for axis in axes]
    if layer.take("rms_scaling", False):
        # Despite its name, this divides by the standard deviation.
        layer.ignore("scale", "center")
        scale = arithmetic.rsqrt(x.var(tuple(axes), keepdims=True) + epsilon)
        return x * scale * _spread(layer.weight("gamma", shape), x, axes)
    gamma, beta = layer.weight_if("scale", "gamma", shape), layer.weight_if("center", "beta", shape)
    gamma, beta = _spread(gamma, x, axes), _spread(beta, x, axes)
    return layers.layer_norm(x, gamma, beta, axes, epsilon=epsilon)


@converts("RMSNormalization")
def _rms_normalization(layer: KerasLayer) -> Variable:
    scale, epsilon = layer.weight("scale"), layer.take("epsilon", 1e-6)
    return layers.rms_norm(layer.x, scale, _axes(layer), epsilon=epsilon)


@converts("GroupNormalization")
def _group_normalization(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    if layer.mask is not None and layer.version.major < 3:
        raise UnsupportedError("a mask is not supported")
    (axis,) = _axes(layer)
    x = move_axis(layer.x, axis, -1)
    *outer, channels = extents(x)
    groups = channels if (given := layer.take("groups", 32)) == -1 else given
    grouped = x.reshape([*outer, groups, channels // groups])
    axes = [*range(1, len(outer)), len(outer) + 1]
    y = layers.layer_norm(grouped, axis=axes, epsilon=layer.take("epsilon", 1e-3))
    y = y.reshape([*outer, channels])
    if (gamma := layer.weight_if("scale", "gamma", None)) is not None:
        y = y * gamma
    if (beta := layer.weight_if("center", "beta", None)) is not None:
        y = y + beta
    return move_axis(y, -1, axis)


@converts("UnitNormalization")
def _unit_normalization(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    least = 1e-12 if layer.version.major < 3 else 1e-24
    return normalisation.unit_length(layer.x, tuple(_axes(layer)), least)


@converts("SpectralNormalization")
def _spectral_normalization(layer: KerasLayer) -> Any:
    """The stored kernel is already normalised."""
    layer.ignore("power_iterations")
    layer.weight("vector_u", trainable=False)
    layer.refuse_training("rescales its kernel in each step")
    return layer.call("layer", *layer.args)
