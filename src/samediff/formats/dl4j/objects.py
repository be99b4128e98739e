"""The Java objects in a configuration, under the class names of the last release.

From 1.0.0-beta on, an object names its class in "@class". Before, it is wrapped under one short
name, as in `{"dense": {...}}`, and the oldest activations and losses are mere strings.
"""

from __future__ import annotations

import base64
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError
from samediff.formats.dl4j.streams import JavaStream

# A class in any other package is the user's, even if it has the name of one of these.
_PACKAGES = (
    "org.deeplearning4j.nn.conf.",
    "org.deeplearning4j.nn.layers.",
    "org.deeplearning4j.nn.modelimport.keras.preprocessors.",
    "org.deeplearning4j.preprocessors.",
    "org.nd4j.linalg.",
)
_ACTIVATIONS = (
    "Cube ELU GELU HardSigmoid HardTanH Identity LReLU Mish RReLU RationalTanh ReLU ReLU6 "
    "RectifiedTanh SELU Sigmoid SoftPlus SoftSign Softmax Swish TanH ThresholdedReLU"
)
_LOSSES = (
    "BinaryXENT CosineProximity FMeasure Hinge KLD L1 L2 MAE MAPE MCXENT MSE MSLE "
    "NegativeLogLikelihood Poisson SquaredHinge"
)
_LAYERS = "Activation Convolution Convolution1D Dense Dropout Embedding GlobalPooling Loss Output "
_LAYERS += "RnnOutput Subsampling Subsampling1D ZeroPadding ZeroPadding1D"
_WHOLE = "AutoEncoder BatchNormalization GravesBidirectionalLSTM GravesLSTM "
_WHOLE += "LocalResponseNormalization"
_PREPROCESSORS = "CnnToFeedForward CnnToRnn ComposableInput FeedForwardToCnn FeedForwardToRnn "
_PREPROCESSORS += "RnnToCnn RnnToFeedForward"
_DISTRIBUTIONS = "Bernoulli Composite Exponential Gaussian"
# The class for each short name, in lower case. Any other short name is that of a class.
_CLASSES = {
    **{x.lower(): f"Activation{x}" for x in _ACTIVATIONS.split()},
    **{x.lower(): f"Loss{x}" for x in _LOSSES.split()},
    **{x.lower(): f"{x}Layer" for x in _LAYERS.split()},
    **{x.lower(): x for x in _WHOLE.split()},
    **{x.lower(): f"{x}PreProcessor" for x in _PREPROCESSORS.split()},
    **{x.lower(): f"{x}ReconstructionDistribution" for x in _DISTRIBUTIONS.split()},
    "elementwisemult": "ElementWiseMultiplicationLayer",
    "leakyrelu": "ActivationLReLU",
    "losswrapper": "LossFunctionWrapper",
    "squared_loss": "LossL2",
    "xent": "LossBinaryXENT",
}
_RENAMED_FIELDS = {
    "activation": "activationFn",
    "activationFunction": "activationFn",
    "nIn": "nin",
    "nOut": "nout",
}
# Classes that add nothing to another.
_ALIASES = {
    "Convolution1D": "Convolution1DLayer",
    "Convolution2D": "ConvolutionLayer",
    "Pooling1D": "Subsampling1DLayer",
    "Pooling2D": "SubsamplingLayer",
}


class JavaObject(NamedTuple):
    # Without its package, if it is one of Deeplearning4j's own.
    class_name: str
    # Without those that are null or NaN, both of which mean that a field is not set.
    fields: Mapping[str, Any]


def java_object(data: Any) -> JavaObject:
    data = {data: {}} if isinstance(data, str) else data
    match data:
        case {"@class": str(name)}:
            fields = {key: x for key, x in data.items() if key != "@class"}
            name = name.rpartition(".")[2] if name.startswith(_PACKAGES) else name
        case dict() if [type(each) for each in data.values()] == [dict]:
            ((short, fields),) = data.items()
            name = str(_CLASSES.get(short.lower(), short))
        case _:
            raise FormatError(f"{reprlib.repr(data)} is not an object of a Java class")
    return JavaObject(_ALIASES.get(name, name), set_fields(fields))


def set_fields(fields: Mapping[Any, Any]) -> dict[str, Any]:
    pairs = ((_RENAMED_FIELDS.get(key, key), x) for key, x in fields.items())
    return {key: x for key, x in pairs if x is not None and x != "NaN" and x == x}


def json_array(data: Any) -> Array:
    """An array within a configuration: a list, its shape and elements, or Base64."""
    try:
        if isinstance(data, Mapping) and "data" in data:
            return np.array(data["data"], np.float64).reshape(data["shape"])
        if isinstance(data, Mapping) and "array" in data:
            stream = JavaStream(base64.b64decode(data["array"]), "the configuration")
            return stream.array().astype(np.float64)
        return np.array(data, np.float64)
    except (KeyError, TypeError, ValueError):
        raise FormatError(f"{reprlib.repr(data)} is not an array") from None
