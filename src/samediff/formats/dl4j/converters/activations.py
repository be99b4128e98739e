"""The activations, besides the four that `layer` has."""

from __future__ import annotations

import math

from samediff.formats.dl4j.layer import CONVERTERS, Dl4jLayer, converts
from samediff.formats.layers.activations import general_relu, mish, thresholded_relu
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, logic, shapes, special, squashing
from samediff.ops.dropout import in_train_phase
from samediff.ops.sampling import continuous

CONVERTERS.update(
    ActivationCube=lambda x: x.input(0) ** 3,
    ActivationELU=lambda x: activations.elu(x.input(0), x.take("alpha", 1.0)),
    ActivationHardTanH=lambda x: activations.hard_tanh(x.input(0)),
    ActivationLReLU=lambda x: activations.leaky_relu(x.input(0), x.take("alpha", 0.01)),
    ActivationMish=lambda x: mish(x.input(0)),
    ActivationRationalTanh=lambda x: squashing.rational_tanh(x.input(0)),
    ActivationReLU6=lambda x: activations.relu6(x.input(0)),
    ActivationRectifiedTanh=lambda x: squashing.rectified_tanh(x.input(0)),
    ActivationSELU=lambda x: activations.selu(x.input(0)),
    ActivationSoftPlus=lambda x: activations.softplus(x.input(0)),
    ActivationSoftSign=lambda x: activations.softsign(x.input(0)),
    ActivationSoftmax=lambda x: activations.softmax(x.input(0)),
    ActivationSwish=lambda x: activations.swish(x.input(0)),
    ActivationThresholdedReLU=lambda x: thresholded_relu(x.input(0), x.take("theta", 1.0)),
)


@converts("ActivationReLU")
def _relu(layer: Dl4jLayer) -> Variable:
    slope, threshold = layer.take("negativeSlope", 0.0), layer.take("threshold", 0.0)
    y = general_relu(layer.input(0), slope, None, threshold)
    return arithmetic.minimum(y, layer.take("max")) if layer.has("max") else y


@converts("ActivationGELU")
def _gelu(layer: Dl4jLayer) -> Variable:
    x = layer.input(0)
    if not layer.take("precise", False):
        return activations.gelu(x, approximate="sigmoid")
    # ND4J cubes the coefficient too, and its models were trained so.
    return x / 2 * (1 + special.tanh(math.sqrt(2 / math.pi) * (x + (0.044715 * x) ** 3)))


@converts("ActivationRReLU")
def _randomised_relu(layer: Dl4jLayer) -> Variable:
    x, low, high = layer.input(0), layer.take("l", 1 / 8), layer.take("u", 1 / 3)
    # Outside training, Java takes the mean slope for a cutoff.
    plain = activations.relu(x, (low + high) / 2)
    if not layer.is_trainable:
        return plain
    slopes = continuous.uniform(low, high, shapes.shape_of(x), dtype=x.dtype)
    return in_train_phase(logic.where(x < 0, slopes * x, x), plain)
