"""What a reader adds so that its model trains: labels, masks and sample weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import as_dtype
from samediff.core.origin import current_origin
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.shapes import identity


def add_labels(
    graph: Graph, name: str, dtype: Any, shape: Sequence[int | str | None] | None
) -> Variable:
    """Add a placeholder that only losses read, under exactly this name.

    `sd.labels` lists it, and `sd.inputs` does not. Its feed may lack or add a last axis of size 1.
    """
    tensor = graph.add_placeholder(name, as_dtype(dtype), shape, current_origin())
    tensor.is_label = True
    return variable_of(tensor).rename(name)


def optional_input(name: str, default: Variable) -> Variable:
    """Add a value that may be fed under exactly this name, and otherwise is `default`.

    A feed has the default's shape, or only its leading axes, and is then repeated along the rest.
    """
    result = identity(default).rename(name)
    result.tensor.is_default = True
    return result
