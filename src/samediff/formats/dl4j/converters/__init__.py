"""The converters. Importing this package fills `layer.CONVERTERS`."""

from samediff.formats.dl4j.converters import (
    activations,
    attention,
    capsules,
    convolutions,
    dense,
    detection,
    losses,
    normalisation,
    outputs,
    pooling,
    preprocessors,
    recurrent,
    resizing,
    vertices,
    wrappers,
)

__all__ = [
    "activations",
    "attention",
    "capsules",
    "convolutions",
    "dense",
    "detection",
    "losses",
    "normalisation",
    "outputs",
    "pooling",
    "preprocessors",
    "recurrent",
    "resizing",
    "vertices",
    "wrappers",
]
