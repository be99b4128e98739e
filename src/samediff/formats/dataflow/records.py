"""The nodes of a flat dataflow graph, and the results of converting them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from samediff.core.dtypes import DType
from samediff.graph_api.variable import Variable
from samediff.ops.checks import checked

# A node's name, and the position of one of its outputs.
Port: TypeAlias = tuple[str, int]
Role: TypeAlias = Literal[
    "identity", "switch", "merge", "enter", "exit", "next_iteration", "loop_cond"
]


@dataclass(frozen=True, eq=False)
class FlowNode:
    name: str
    op_type: str
    inputs: Sequence[Port] = ()
    # The nodes that must run first.
    controls: Sequence[str] = ()
    # The node's part in control flow. Such a node never reaches the importer's converter.
    role: Role | None = None
    # The loop that an "enter" node leads into.
    frame: str = ""
    # The output types, for a stub. The last is repeated as needed; the default is float32.
    dtypes: Sequence[DType] = ()
    # The node as the file stores it.
    source: Any = None


@dataclass(frozen=True, eq=False)
class Opaque:
    """A value that can be passed along but not computed with, such as a string or a handle."""

    description: str

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Outcome:
    """Converted values (Variables, `TensorList`s or `Opaque`s) and their pending assertions.

    Each of `checks` is a bool tensor that is true, or raises an error when it is computed.
    """

    values: Sequence[Any] = ()
    checks: Sequence[Variable] = ()


def all_of(checks: Sequence[Variable]) -> Variable:
    return functools.reduce(operator.and_, checks)


def with_checks(x: Variable, checks: Sequence[Variable]) -> Variable:
    """x with a data dependency on the checks, so that computing x runs them."""
    return checked(x, all_of(checks)) if checks else x
