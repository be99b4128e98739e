"""The built-in ops, by the names that they have in a file."""

from __future__ import annotations

import inspect
from typing import Any

from samediff.formats import host_ops
from samediff.graph.graph import Definition
from samediff.graph_api import control_ops, derivatives
from samediff.graph_api.registry import list_ops

_STRUCTURAL = (
    control_ops.cond.definition,
    control_ops.while_loop.definition,
    control_ops.scan.definition,
    control_ops.while_loop_with_rows.definition,
    control_ops.vmap.definition,
    derivatives.GRADIENT,
    derivatives.JVP,
    derivatives.JACOBIAN,
    derivatives.HESSIAN,
    derivatives.PER_EXAMPLE,
)
# The names that earlier releases saved.
_RENAMED = {"unrolled_loop": control_ops.while_loop_with_rows.definition}


def builtin_definitions() -> dict[str, Definition]:
    """Every built-in op by name and by alias, so that a renamed op can still be loaded."""
    catalogue = {name: op.definition for op in list_ops() for name in (op.name, *op.aliases)}
    return catalogue | _RENAMED | {x.name: x for x in (*_STRUCTURAL, *host_ops.DEFINITIONS)}


def defaults_of(definition: Definition) -> dict[str, Any]:
    """The default value of each of an op's parameters that has one."""
    parameters = inspect.signature(definition.function).parameters
    return {name: x.default for name, x in parameters.items() if x.default is not x.empty}
