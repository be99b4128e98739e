"""Batch normalisation and local response normalisation."""

from __future__ import annotations

import math

from samediff.formats.dl4j.layer import Dl4jLayer, converts
from samediff.formats.dl4j.layouts import channels_first
from samediff.formats.layers.normalisation import batch_norm
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import special
from samediff.ops.cnn import pooling


@converts("BatchNormalization")
def _batch_norm(layer: Dl4jLayer) -> Variable:
    """Java applies neither the layer's activation nor its dropout."""
    layer.ignore("minibatch")
    x, shape, epsilon = layer.input(0), [layer.take("nout")], layer.take("eps", 1e-5)
    axis = 1 if channels_first(layer) else -1
    scale, shift = layer.take("gamma", 1.0), layer.take("beta", 0.0)
    gamma = beta = None
    if not layer.take("lockGammaBeta", False):
        gamma, beta = (layer.weight(name, shape, role="scale") for name in ("gamma", "beta"))
        scale, shift = 1.0, 0.0
    mean, is_logarithm = (
        layer.weight("mean", shape, trainable=False),
        layer.take("useLogStd", False),
    )
    spread = layer.weight("log10stdev" if is_logarithm else "var", shape, trainable=False)
    variance = 100.0**spread if is_logarithm else spread
    y = batch_norm(
        *(x, gamma, beta, mean, variance),
        axis=axis,
        epsilon=epsilon,
        decay=layer.take("decay", 0.9),
        unbiased=False,
        training=None if layer.is_trainable else False,
    )
    if layer.is_trainable:
        updates = layer.graph.step_updates
        new_mean, new_variance = (variable_of(updates.pop(z.tensor)) for z in (mean, variance))
        new_spread = special.log(new_variance) / math.log(100) if is_logarithm else new_variance
        layer.model.statistics += [(mean, new_mean), (spread, new_spread)]
    # Java applies locked values only if both differ from their defaults.
    return y * scale + shift if scale != 1 and shift != 0 else y


@converts("LocalResponseNormalization")
def _response_norm(layer: Dl4jLayer) -> Variable:
    return pooling.local_response_normalization(
        layer.input(0),
        int(layer.take("n")) // 2,
        bias=layer.take("k"),
        alpha=layer.take("alpha"),
        beta=layer.take("beta"),
        axis=1 if channels_first(layer) else -1,
    )
