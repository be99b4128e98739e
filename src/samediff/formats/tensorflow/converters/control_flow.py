"""Calls, branches and loops that are made of functions, and assertions."""

from __future__ import annotations

import functools
from typing import Any

from samediff.core.dtypes import BOOL
from samediff.core.errors import FormatError
from samediff.formats.dataflow import Opaque, Outcome, branch, choose, loop
from samediff.formats.tensorflow.node import TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import shapes
from samediff.ops.checks import checked

# Functions that were traced for a gradient return their intermediate values in these.
_OPTIONAL = Opaque("an optional value")


def _outputs(node: TensorFlowNode, outcome: Outcome) -> tuple[Any, ...]:
    node.ignore("output_shapes", "parallel_iterations", "config", "config_proto", "executor_type")
    node.checks += outcome.checks
    return tuple(outcome.values)


def _truth(x: Any) -> Variable:
    """A scalar is true unless it is 0, and any other tensor unless it is empty."""
    if not isinstance(x, Variable):
        raise FormatError(f"a condition cannot be {x}")
    if x.ndim == 0:
        return x if x.dtype == BOOL else x != 0
    is_filled = shapes.size_of(x) > 0
    return is_filled if x.ndim else is_filled & ((shapes.rank(x) > 0) | (x != 0).all())


@converts("PartitionedCall", "StatefulPartitionedCall")
def _call(node: TensorFlowNode) -> tuple[Any, ...]:
    return _outputs(node, node.context.call(node.function("f"), node.values))


@converts("If", "StatelessIf")
def _if(node: TensorFlowNode) -> tuple[Any, ...]:
    then, otherwise = (
        functools.partial(node.context.call, node.function(name), node.values[1:])
        for name in ("then_branch", "else_branch")
    )
    return _outputs(node, branch(node.context.stubs, _truth(node.input(0)), then, otherwise))


@converts("Case", "StatelessCase")
def _case(node: TensorFlowNode) -> tuple[Any, ...]:
    names = [x.name for x in node.attributes["branches"].list.func]
    if not names:
        raise FormatError("it has no branches")
    node.ignore("branches")
    sides = [functools.partial(node.context.call, name, node.values[1:]) for name in names]
    return _outputs(node, choose(node.context.stubs, node.input(0), sides))


@converts("While", "StatelessWhile")
def _while(node: TensorFlowNode) -> tuple[Any, ...]:
    test, body = (
        functools.partial(node.context.call, node.function(name)) for name in ("cond", "body")
    )

    def keep_going(values: list[Any]) -> Outcome:
        outcome = test(values)
        return Outcome(list(map(_truth, outcome.values)), outcome.checks)

    return _outputs(node, loop(node.context.stubs, keep_going, body, node.values))


@converts("Assert")
def _assert(node: TensorFlowNode) -> tuple[Any, ...]:
    node.ignore("summarize")
    holds = node.constant(True)
    node.checks.append(checked(holds, node.input(0), f"the assertion {node.name!r} failed"))
    return ()


@converts("Print", "PrintV2")
def _print(node: TensorFlowNode) -> tuple[Any, ...]:
    node.ignore(*node.attributes)
    return (node.value(0),) if node.op_type == "Print" else ()


@converts("OptionalFromValue", "OptionalNone")
def _optional(node: TensorFlowNode) -> Opaque:
    return _OPTIONAL
