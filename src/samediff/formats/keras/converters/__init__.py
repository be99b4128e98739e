"""The converters of Keras's layers. Importing a module adds its converters to the table."""

from samediff.formats.keras.converters import (  # noqa: F401
    activations,
    attention,
    core,
    merging,
    noise,
    normalisation,
    ops,
    preprocessing,
    recurrent,
    reshaping,
    single_nodes,
    windows,
)
from samediff.formats.keras.layer import CONVERTERS

__all__ = ["CONVERTERS"]
