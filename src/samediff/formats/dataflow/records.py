"""The nodes of a flat dataflow graph, and what converting one gives."""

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
    # A node with a role is never given to the importer's converter.
    role: Role | None = None
    # The loop that an "enter" node leads into.
    frame: str = ""
    # Those of the outputs, for a stand-in. The last serves for any more, and float32 for none.
    dtypes: Sequence[DType] = ()
    # The importer's own record.
    source: Any = None


@dataclass(frozen=True, eq=False)
class Opaque:
    """A value that can be handed on, but that no op computes with, such as a string."""

    description: str

    def __str__(self) -> str:
        return self.description


@dataclass(frozen=True)
class Outcome:
    """Values, each a Variable, a `TensorList` or an `Opaque`, and the checks that go with them.

    A check is a bool that is true, or raises when it is computed.
    """

    values: Sequence[Any] = ()
    checks: Sequence[Variable] = ()


def all_of(checks: Sequence[Variable]) -> Variable:
    return functools.reduce(operator.and_, checks)


def after(x: Variable, checks: Sequence[Variable]) -> Variable:
    """x, made to depend on the checks."""
    return checked(x, all_of(checks)) if checks else x
