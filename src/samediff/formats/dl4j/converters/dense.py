"""Dense layers, embeddings, autoencoders and the layers that work element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import ShapeError, UnsupportedError
from samediff.formats.dl4j.layer import CONVERTERS, Dl4jLayer, converts
from samediff.formats.dl4j.layouts import from_channels_last, masked, row_mask
from samediff.formats.dl4j.objects import java_object
from samediff.formats.dl4j.parameters import Role
from samediff.formats.layers.axes import extent
from samediff.formats.operands import in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, layers, logic, shapes, statistics
from samediff.ops.checks import checked

_PRETRAINED: Sequence[Role] = "pretrained weight", "pretrained bias"
# The numbers that a reconstruction distribution needs for each value.
_DISTRIBUTION_WIDTHS = {
    "BernoulliReconstructionDistribution": 1,
    "ExponentialReconstructionDistribution": 1,
    "GaussianReconstructionDistribution": 2,
    "LossFunctionWrapper": 1,
}

CONVERTERS.update(
    ActivationLayer=lambda layer: layer.activation()(layer.input(0)),
    DropoutLayer=lambda layer: masked(layer.dropped_input(), row_mask(layer)),
    IdentityLayer=lambda layer: layer.input(0),
    MaskLayer=lambda layer: masked(layer.input(0), layer.mask),
)


def affine(layer: Dl4jLayer, x: Variable) -> Variable:
    """x @ W + b, with the layer norm if there is one."""
    size = layer.take("nout")
    weights, bias = layer.weight("W", [layer.take("nin"), size]), layer.bias(size)
    if not layer.take("hasLayerNorm", False):
        return layers.linear(x, weights, bias)
    normalised = statistics.standardize(x @ weights, -1) * layer.weight("g", [size])
    return normalised if bias is None else normalised + bias


def rows(layer: Dl4jLayer, x: Variable) -> Variable:
    """The input of a dense layer. In 0.5.0, images come to it without a preprocessor."""
    if x.ndim == 3:
        raise ShapeError("a dense layer cannot take sequences without a preprocessor")
    return x.reshape([extent(x, 0), layer.take("nin")]) if x.ndim == 4 else x


@converts("DenseLayer")
def _dense(layer: Dl4jLayer) -> Variable:
    y = layer.activation()(affine(layer, rows(layer, layer.dropped_input())))
    return masked(y, row_mask(layer))


@converts("ElementWiseMultiplicationLayer")
def _scaled(layer: Dl4jLayer) -> Variable:
    scale, bias = (layer.weight(name, [layer.take("nin")]) for name in "Wb")
    return masked(layer.activation()(layer.input(0) * scale + bias), row_mask(layer))


@converts("PReLULayer")
def _prelu(layer: Dl4jLayer) -> Variable:
    x, shared = layer.dropped_input(), layer.take("sharedAxes", [])
    shape = [1 if axis in shared else n for axis, n in enumerate(layer.take("inputShape"), 1)]
    return logic.where(x < 0, x * layer.weight("W", shape, order="F"), x)


def _embedded(layer: Dl4jLayer, indices: Variable, *, has_bias: bool) -> Variable:
    count, size = layer.take("nin"), layer.take("nout")
    table, bias = layer.weight("W", [count, size]), layer.bias(size, default=has_bias)
    # `gather` would count a negative index from the end.
    indices = checked(in_dtype(indices, INT64), indices > -1, "an index is negative")
    found = indexing.gather(table, indices)
    return found if bias is None else found + bias


@converts("EmbeddingLayer")
def _embedding(layer: Dl4jLayer) -> Variable:
    found = _embedded(layer, layer.input(0).reshape([-1]), has_bias=True)
    return masked(layer.activation()(found), row_mask(layer))


@converts("EmbeddingSequenceLayer")
def _embedded_sequence(layer: Dl4jLayer) -> Variable:
    layer.ignore("inputLength", "inferInputLength")
    x = layer.input(0)
    # The indices are (batch, time) or (batch, 1, time).
    indices = x.reshape([shapes.size_at(x, 0), shapes.size_at(x, -1)])
    found = from_channels_last(layer, _embedded(layer, indices, has_bias=False))
    return masked(layer.activation()(found), layer.mask)


@converts("AutoEncoder")
def _autoencoder(layer: Dl4jLayer) -> Variable:
    layer.ignore("corruptionLevel", "sparsity", "lossFunction", "customLossFunction")
    y = layer.activation()(affine(layer, layer.input(0)))
    layer.weight("vb", [layer.take("nin")], role="pretrained weight")
    return y


@converts("VariationalAutoencoder")
def _variational_autoencoder(layer: Dl4jLayer) -> Variable:
    """Gives the mean of the latent distribution. The other weights are kept, but not used."""
    layer.ignore("lossFunction", "customLossFunction", "numSamples")

    def weights(name: str, rows: int, columns: int, *, is_used: bool = False) -> list[Variable]:
        roles: Sequence[Role] = ("weight", "bias") if is_used else _PRETRAINED
        return [
            layer.weight(f"{name}W", [rows, columns], role=roles[0]),
            layer.weight(f"{name}b", [columns], role=roles[1]),
        ]

    x, width, latent = layer.input(0), layer.take("nin"), layer.take("nout")
    for i, size in enumerate(layer.take("encoderLayerSizes")):
        x = layer.activation()(layers.linear(x, *weights(f"e{i}", width, size, is_used=True)))
        width = size
    mean = layers.linear(x, *weights("pZXMean", width, latent, is_used=True))
    weights("pZXLogStd2", width, latent)
    width = latent
    for i, size in enumerate(layer.take("decoderLayerSizes")):
        weights(f"d{i}", width, size)
        width = size
    weights("pXZ", width, _distribution_width(layer.take("outputDistribution"), layer.take("nin")))
    return layer.activation("pzxActivationFn")(mean)


def _distribution_width(data: Any, size: int) -> int:
    name, fields = java_object(data)
    if name == "CompositeReconstructionDistribution":
        parts = fields["reconstructionDistributions"], fields["distributionSizes"]
        return sum(map(_distribution_width, *parts))
    if name not in _DISTRIBUTION_WIDTHS:
        raise UnsupportedError(f"the reconstruction distribution {name} is not supported")
    return _DISTRIBUTION_WIDTHS[name] * size
