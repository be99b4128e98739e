"""Cuts the one vector of a network's parameters into its weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError
from samediff.formats.dl4j import COEFFICIENTS
from samediff.graph_api.variable import Variable

Order = Literal["C", "F"]
# Which of its layer's settings of training a parameter has:
#   weight, bias  the updater and regularisation for weights, or for biases
#   scale         the updater, and no regularisation
#   statistic     none: the layer itself says how a step changes it
#   pretrained *  none, since only pretraining changes it, but it has updater state
Role = Literal["weight", "bias", "scale", "statistic", "pretrained weight", "pretrained bias"]


@dataclass
class Parameter:
    variable: Variable
    order: Order
    role: Role
    # Its name within the layer that configures it, and that layer's fields.
    name: str
    fields: Mapping[str, Any]
    # False in a `FrozenLayer`. A `FrozenLayerWithBackprop` keeps the state that it never uses.
    has_state: bool


class FlatVector:
    def __init__(self, elements: Array) -> None:
        self._elements, self._position = elements.reshape(-1), 0

    def take(self, shape: Sequence[Any], order: Order) -> Array:
        if not all(type(size) is int and size > 0 for size in shape):
            raise FormatError(f"a weight cannot have the shape {list(shape)}")
        start, self._position = self._position, self._position + math.prod(shape)
        if self._position > self._elements.size:
            raise FormatError(self._mismatch("at least "))
        return self._elements[start : self._position].reshape(shape, order=order)

    def check_all_taken(self) -> None:
        if self._position < self._elements.size:
            raise FormatError(self._mismatch(""))

    def _mismatch(self, bound: str) -> str:
        needed = f"the layers have {bound}{self._position:,} parameters"
        return f"{needed}, but {COEFFICIENTS} has {self._elements.size:,}"
