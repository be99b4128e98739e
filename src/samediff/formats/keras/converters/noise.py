"""Dropout and noise."""

from __future__ import annotations

from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers import noise
from samediff.formats.layers.windows import spatial_axes
from samediff.formats.operands import rank_of
from samediff.graph_api.variable import Variable


def _rate(layer: KerasLayer) -> float:
    layer.keep_mask()
    rate = float(layer.take("rate"))
    # Keras ignores a rate of 1 before version 3.
    return 0 if rate == 1 and layer.version.major < 3 else rate


@converts("Dropout")
def _dropout(layer: KerasLayer) -> Variable:
    x, shape = layer.input(0), layer.take("noise_shape", None)
    # The noise broadcasts, so its shape is aligned with the input's at the end.
    sizes = [] if shape is None else [1] * (rank_of(x) - len(shape)) + list(shape)
    shared = [axis for axis, size in enumerate(sizes) if size == 1]
    return noise.dropout(x, _rate(layer), shared, layer.training)


@converts("SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
def _spatial_dropout(layer: KerasLayer) -> Variable:
    layer.ignore("noise_shape")
    shared = spatial_axes(layer.x, layer.channels_first)
    return noise.dropout(layer.x, _rate(layer), shared, layer.training)


@converts("StochasticDepth")
def _stochastic_depth(layer: KerasLayer) -> Variable:
    """A layer of keras.applications' ConvNeXt, which drops whole examples."""
    shared = range(1, rank_of(layer.x))
    return noise.dropout(layer.x, layer.take("drop_path_rate"), shared, layer.training)


@converts("GaussianNoise")
def _gaussian_noise(layer: KerasLayer) -> Variable:
    layer.keep_mask()
    return noise.gaussian_noise(layer.x, layer.take("stddev"), layer.training)


@converts("GaussianDropout")
def _gaussian_dropout(layer: KerasLayer) -> Variable:
    return noise.gaussian_dropout(layer.x, _rate(layer), layer.training)


@converts("AlphaDropout")
def _alpha_dropout(layer: KerasLayer) -> Variable:
    if layer.take("noise_shape", None) is not None:
        layer.refuse_training("has a noise_shape")
    return noise.alpha_dropout(layer.x, _rate(layer), layer.training)
