"""Joins the results of several layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal

from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, shapes

Merge = Literal["add", "subtract", "multiply", "average", "maximum", "minimum", "concat"]

_PAIRWISE = {
    "add": arithmetic.add,
    "subtract": arithmetic.sub,
    "multiply": arithmetic.mul,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
}


def merge(inputs: Sequence[Variable], kind: Merge, axis: int = -1) -> Variable:
    """Combine the inputs element by element, or for "concat" along `axis`."""
    if kind == "concat":
        return shapes.concat(inputs, axis)
    if kind == "average":
        return merge(inputs, "add") / len(inputs)
    return functools.reduce(_PAIRWISE[kind], inputs)
