"""Branches, loops, calls and resource variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.dataflow import Opaque, Outcome, branch, loop
from samediff.formats.tflite.node import LiteNode, converts
from samediff.graph_api.variable import Variable


def _call(node: LiteNode, option: str, arguments: Sequence[Any]) -> Outcome:
    return Outcome(node.context.call(node.take(option), arguments))


def _scalar(condition: Any) -> Variable:
    if not isinstance(condition, Variable):
        raise FormatError(f"a condition cannot be {condition}")
    return condition if condition.ndim == 0 else condition.reshape(())


@converts("IF")
def _if(node: LiteNode) -> list[Any]:
    with node.context.resources.in_region():
        outcome = branch(
            node.context.stubs,
            _scalar(node.value(0)),
            lambda: _call(node, "then_subgraph", node.values[1:]),
            lambda: _call(node, "else_subgraph", node.values[1:]),
        )
    return list(outcome.values)


@converts("WHILE")
def _while(node: LiteNode) -> list[Any]:
    def keep_going(values: list[Any]) -> Outcome:
        return Outcome(list(map(_scalar, _call(node, "cond_subgraph", values).values)))

    def body(values: list[Any]) -> Outcome:
        return _call(node, "body_subgraph", values)

    with node.context.resources.in_region():
        return list(loop(node.context.stubs, keep_going, body, node.values).values)


@converts("STABLEHLO_COMPOSITE")
def _composite(node: LiteNode) -> list[Any]:
    """The decomposition was made for the attributes, so they add nothing to it."""
    node.ignore("name", "attributes", "attributes_format", "version", *node.custom_attributes)
    return list(_call(node, "decomposition_subgraph", node.values).values)


@converts("CALL_ONCE")
def _initialise(node: LiteNode) -> list[Any]:
    with node.context.resources.initialising():
        return list(_call(node, "init_subgraph", []).values)


@converts("VAR_HANDLE")
def _handle(node: LiteNode) -> Opaque:
    return node.context.resources.handle(node.take("container", ""), node.take("shared_name", ""))


def _resource(node: LiteNode) -> Opaque:
    if not isinstance(handle := node.value(0), Opaque):
        raise FormatError("its first input must be the handle of a variable")
    return handle


@converts("READ_VARIABLE")
def _read(node: LiteNode) -> Variable:
    return node.context.resources.read(_resource(node))


@converts("ASSIGN_VARIABLE")
def _assign(node: LiteNode) -> list[Any]:
    node.context.resources.assign(_resource(node), node.input(1))
    return []
