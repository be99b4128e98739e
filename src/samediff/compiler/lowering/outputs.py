"""Chooses the values whose buffers hold the outputs of a program or a region."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

from samediff import primitives as p
from samediff.compiler.fusion.roots import is_program_input
from samediff.ir.program import Program
from samediff.ir.regions import RESULT
from samediff.ir.value import Value


def without_reshapes(value: Value) -> Value:
    while value.primitive is p.RESHAPE:
        (value,) = value.inputs
    return value


def with_own_buffers(outputs: Iterable[Value], others: Iterable[Value] = ()) -> list[Value]:
    """Values with the outputs' elements: none is given, repeated or among the `others`."""
    results: list[Value] = []
    taken = {_identity(without_reshapes(x)) for x in others}
    for value in map(without_reshapes, outputs):
        is_shared = is_program_input(value) or _identity(value) in taken
        results.append(p.identity(value) if is_shared else value)
        taken.add(_identity(value))
    return results


def _identity(value: Value) -> object:
    # One result of a loop may appear twice, with its sizes spelled differently.
    return (value.inputs, value.attributes["label"]) if value.primitive is RESULT else value


def donation_pairs(program: Program) -> dict[int, int]:
    """Pair the positions of results with those of donated feeds of the same type, in order."""
    feeds: defaultdict[object, deque[int]] = defaultdict(deque)
    for position in program.donated:
        feeds[program.feeds[position].dtype, program.feeds[position].shape].append(position)
    return {
        position: alike.popleft()
        for position, x in enumerate(program.results)
        if (alike := feeds[x.dtype, x.shape])
    }
