"""Traces an op once for equal settings and input types, and copies its primitives for a repeat."""

from __future__ import annotations

import gc
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FunctionType, ModuleType
from typing import NamedTuple

from samediff.graph.graph import Node
from samediff.ir.value import PARAMETER, Blame, Value, next_serial, toposort
from samediff.shapes.shape_env import CompileEnv
from samediff.tracing.call_keys import call_key, contents_key

Results = Value | tuple[Value, ...]


class _Use(NamedTuple):
    inputs: Sequence[Value]
    results: Results
    first_serial: int


class Repeats:
    """Decomposes the nodes of one program or region.

    The guards of an op's first use cover its repeats, whose sizes are the same. An op is traced
    anew if it reads the elements of an input as sizes, adds a size statement or draws at random.
    """

    def __init__(
        self, env: CompileEnv, decompose: Callable[[Node, Sequence[Value]], Results]
    ) -> None:
        self._env, self._decompose = env, decompose
        self._uses: dict[Hashable, _Use] = {}
        # Found at the first repeat, since many ops have none.
        self._values: dict[Hashable, list[Value] | None] = {}

    def __call__(self, node: Node, inputs: Sequence[Value]) -> Results:
        if (call := call_key(node.definition, node.arguments, node.origin)) is None:
            return self._decompose(node, inputs)
        # An op reads the parts that a complex input was made from, and not the input itself.
        if any(x.dtype.kind == "c" for x in inputs):
            return self._decompose(node, inputs)
        # The positions tell `x * x` from `x * y`.
        positions = {x: number for number, x in enumerate(inputs)}
        key = call, *[(_type_key(x), positions[x]) for x in inputs]
        if use := self._uses.get(key):
            if key not in self._values:
                self._values[key] = _own_values(use)
            if (values := self._values[key]) is not None:
                return _copy(use, values, inputs, Blame(node.definition.name, node.origin, node))
            return self._decompose(node, inputs)
        env, first = self._env, next_serial()
        before = len(env.statements), env.element_reads
        results = self._decompose(node, inputs)
        if before == (len(env.statements), env.element_reads):
            self._uses[key] = _Use(inputs, results, first)
        return results


def _type_key(x: Value) -> Hashable:
    known = x.known_value
    return x.dtype, x.shape, x.weak, None if known is None else (contents_key(known),)


def _own_values(use: _Use) -> list[Value] | None:
    """The values that the use made, if they depend on nothing but its inputs."""
    results = use.results if isinstance(use.results, tuple) else (use.results,)
    values = toposort(results, since=use.first_serial)
    if not {*use.inputs, *values}.issuperset([*results, *(y for x in values for y in x.inputs)]):
        return None
    if any(x.primitive is PARAMETER or x.primitive.role == "control" for x in values):
        return None
    return None if _reach_a_value(y for x in values for y in x.attributes.values()) else values


def _reach_a_value(attributes: Iterable[object]) -> bool:
    """A derivative rule may have captured values of the use that it was made for."""
    pending, seen = list(attributes), set()
    while pending:
        item = pending.pop()
        if isinstance(item, Value):
            return True
        if id(item) in seen or isinstance(item, int | str | type | ModuleType):
            continue
        seen.add(id(item))
        if isinstance(item, FunctionType):
            pending += item.__closure__, item.__defaults__, item.__kwdefaults__
        else:
            pending += gc.get_referents(item)
    return False


def _copy(use: _Use, values: Sequence[Value], inputs: Sequence[Value], blame: Blame) -> Results:
    copies = dict(zip(use.inputs, inputs, strict=True))
    for x in values:
        operands = tuple([copies[y] for y in x.inputs])
        copy = copies[x] = Value(x.primitive, operands, x.dtype, x.shape, x.attributes, weak=x.weak)
        copy.blame = blame.backward if x.blame and x.blame.forward else blame
    if isinstance(use.results, tuple):
        return tuple([copies[x] for x in use.results])
    return copies[use.results]
