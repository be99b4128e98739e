"""The converters of the operators. Importing this package fills the table."""

from samediff.formats.tflite.converters import (  # noqa: F401
    borrowed,
    control_flow,
    detection,
    elementwise,
    layers,
    movement,
    recurrent,
    stablehlo,
)
from samediff.formats.tflite.node import CONVERTERS

__all__ = ["CONVERTERS"]
