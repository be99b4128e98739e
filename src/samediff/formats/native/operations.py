"""The package's own ops, by the names that they have in a file."""

from __future__ import annotations

import inspect
from typing import Any

from samediff.formats import host_ops
from samediff.graph.graph import Definition
from samediff.graph_api.registry import list_ops
from samediff.ops import control, derivatives

_STRUCTURAL = (
    control._cond.definition,
    control._while_loop.definition,
    control._scan.definition,
    control._unrolled_loop.definition,
    derivatives.GRADIENT,
    derivatives.JVP,
    derivatives.JACOBIAN,
    derivatives.HESSIAN,
    derivatives.PER_EXAMPLE,
)


def own_definitions() -> dict[str, Definition]:
    """Aliases count, so an op that is renamed still opens if it keeps its old name as one."""
    catalogue = {name: op.definition for op in list_ops() for name in (op.name, *op.aliases)}
    return catalogue | {
        definition.name: definition for definition in (*_STRUCTURAL, *host_ops.DEFINITIONS)
    }


def defaults_of(definition: Definition) -> dict[str, Any]:
    parameters = inspect.signature(definition.function).parameters
    return {name: x.default for name, x in parameters.items() if x.default is not x.empty}
