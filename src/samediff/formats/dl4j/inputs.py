"""Finds the shapes of a network's inputs, which the file does not state, from their readers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from samediff.core import limits
from samediff.formats.dl4j.layouts import has_channels_first
from samediff.formats.dl4j.network import Network
from samediff.formats.dl4j.objects import JavaObject, java_object


class InputType(NamedTuple):
    """What a layer takes. A size is None if the layer does not fix it."""

    channels: int | None
    # One for a sequence, two for an image and three for a volume.
    spatial: Sequence[int | None] = ()
    channels_first: bool = True
    # Whether Java also takes the same numbers in another rank.
    is_loose: bool = False
    holds_indices: bool = False

    @property
    def is_sequence(self) -> bool:
        return len(self.spatial) == 1


def _by_class(*names: str) -> dict[str, int]:
    return {name: count for count, listed in enumerate(names) for name in listed.split()}


# The number of spatial axes of the layers that state their channels in "nin".
_WEIGHTED = _by_class(
    """AutoEncoder CenterLossOutputLayer DenseLayer ElementWiseMultiplicationLayer OCNNOutputLayer
    OutputLayer RBM VariationalAutoencoder""",
    """Convolution1DLayer GravesBidirectionalLSTM GravesLSTM LSTM LearnedSelfAttentionLayer
    LocallyConnected1D RecurrentAttentionLayer RnnOutputLayer SelfAttentionLayer SimpleRnn""",
    """ConvolutionLayer Deconvolution2D DepthwiseConvolution2D LocallyConnected2D
    SeparableConvolution2D""",
    "Convolution3D Deconvolution3D",
)
# The same for those that keep the channels, however many they are.
_RESIZING = _by_class(
    "FeedForwardToRnnPreProcessor LossLayer RepeatVector DuplicateToTimeSeriesVertex",
    """Cropping1D LastTimeStepVertex ReverseTimeSeriesVertex RnnLossLayer
    RnnToFeedForwardPreProcessor Subsampling1DLayer TimeDistributed Upsampling1D
    ZeroPadding1DLayer""",
    """CnnLossLayer Cropping2D LocalResponseNormalization PoolHelperVertex SpaceToBatchLayer
    SubsamplingLayer Upsampling2D ZeroPaddingLayer""",
    "Cnn3DLossLayer Cropping3D Subsampling3DLayer Upsampling3D ZeroPadding3DLayer",
)
_KEEP_SHAPE = """ActivationLayer BatchNormalization DropoutLayer IdentityLayer L2NormalizeVertex
    MaskLayer PReLULayer ScaleVertex ShiftVertex StackVertex UnstackVertex""".split()  # noqa: SIM905
_KEEP_RANK = "ElementWiseVertex", "MergeVertex", "SubsetVertex"
# The field that holds each wrapper's layer.
WRAPPERS = {
    "Bidirectional": "fwd",
    "FrozenLayer": "layer",
    **dict.fromkeys(["FrozenLayerWithBackprop", "LastTimeStep", "MaskZeroLayer"], "underlying"),
}


def input_types(network: Network) -> dict[str, InputType | None]:
    """By the name of an input. None where no reader fixes even the rank."""
    found: dict[str, InputType] = {}
    for vertex in reversed(network.vertices):
        taken = _taken(vertex.operation, found.get(vertex.name))
        if vertex.preprocessor is not None:
            taken = _taken(vertex.preprocessor, taken)
        for name in vertex.inputs:
            if taken is not None and (name not in found or found[name].channels is None):
                found[name] = taken
        if vertex.operation.class_name == "DuplicateToTimeSeriesVertex":
            found.setdefault(vertex.operation.fields.get("inputName", ""), InputType(None, [None]))
    return {name: found.get(name) for name in network.inputs}


def _taken(operation: JavaObject, given: InputType | None, depth: int = 0) -> InputType | None:
    """What an operation takes, if its readers take `given`."""
    limits.check_depth(depth)
    name, fields = operation
    if name in WRAPPERS:
        return _taken(java_object(fields.get(WRAPPERS[name])), given, depth + 1)
    if name == "ComposableInputPreProcessor":
        for each in reversed(fields.get("inputPreProcessors", ())):
            given = _taken(java_object(each), given, depth + 1)
        return given
    if name in _WEIGHTED:
        return InputType(fields.get("nin"), [None] * _WEIGHTED[name], has_channels_first(fields))
    if name in _RESIZING:
        channels = given.channels if given else None
        if name == "TimeDistributed":
            channels = java_object(fields.get("underlying")).fields.get("nin")
        return InputType(channels, [None] * _RESIZING[name], has_channels_first(fields))
    if name in _KEEP_SHAPE:
        return given
    if name in _KEEP_RANK:
        return given and InputType(None, [None] * len(given.spatial), given.channels_first)
    return _special(name, fields)


def _special(name: str, fields: Mapping[str, Any]) -> InputType | None:
    sizes = [fields[x] for x in ("inputDepth", "inputHeight", "inputWidth") if x in fields]
    # A preprocessor with sizes of 0 takes any.
    sizes, channels = [x or None for x in sizes], fields.get("numChannels") or None
    product = math.prod([channels, *sizes]) if channels and all(sizes) else None
    match name:
        case "CnnToFeedForwardPreProcessor" | "Cnn3DToFeedForwardPreProcessor":
            return InputType(channels, sizes, has_channels_first(fields))
        case "CnnToRnnPreProcessor":
            return InputType(channels, sizes)
        case "FeedForwardToCnnPreProcessor" | "FeedForwardToCnn3DPreProcessor":
            return InputType(product, is_loose=True)
        case "RnnToCnnPreProcessor":
            return InputType(product, [None], has_channels_first(fields))
        case "EmbeddingLayer":
            return InputType(1, is_loose=True, holds_indices=True)
        case "EmbeddingSequenceLayer":
            return InputType(None, is_loose=True, holds_indices=True)
        case "GlobalPoolingLayer" if axes := fields.get("poolingDimensions"):
            return InputType(None, [None] * len(axes), 1 not in axes)
        case "AttentionVertex" | "CapsuleLayer" | "CapsuleStrengthLayer":
            return InputType(None, [None])
        case "PrimaryCapsules" | "SpaceToDepthLayer" | "Yolo2OutputLayer":
            return InputType(None, [None, None], has_channels_first(fields))
    return None
