"""Chooses the values whose buffers hold the outputs of a program or a region."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable

from samediff import primitives as p
from samediff.compiler.fusion.roots import is_program_input
from samediff.ir.program import Program
from samediff.ir.regions import RESULT, inputs_of
from samediff.ir.value import Value
from samediff.primitives.views import under_reshapes


def with_own_buffers(outputs: Iterable[Value], others: Iterable[Value] = ()) -> list[Value]:
    """Values with the outputs' elements: none is given, repeated or among the `others`."""
    results: list[Value] = []
    taken = {_identity(under_reshapes(x)) for x in others}
    for value in map(under_reshapes, outputs):
        is_shared = is_program_input(value) or _identity(value) in taken
        results.append(p.identity(value) if is_shared else value)
        taken.add(_identity(value))
    return results


def _identity(value: Value) -> object:
    # One result of a loop may appear twice, with its sizes spelled differently.
    return (value.inputs, value.attributes["label"]) if value.primitive is RESULT else value


def donation_pairs(program: Program) -> dict[int, Value]:
    """The donated feed that each of some results comes back in, by the result's position.

    That is the feed which it updates, or else the first one left of its dtype and shape.
    """
    left = dict.fromkeys(program.feeds[position] for position in program.donated)
    pairs: dict[int, Value] = {}
    for position, x in enumerate(program.results if left else ()):
        if (feed := _updated(x)) in left and feed.size == x.size:
            pairs[position] = feed
            del left[feed]
    alike: defaultdict[object, deque[Value]] = defaultdict(deque)
    for feed in left:
        alike[feed.dtype, feed.shape].append(feed)
    for position, x in enumerate(program.results if left else ()):
        if position not in pairs and (feeds := alike[x.dtype, x.shape]):
            pairs[position] = feeds.popleft()
    return pairs


def _updated(value: Value) -> Value | None:
    """The start of the chain of updates and loops that ends in this value, if there is one."""
    start = None
    while True:
        value = under_reshapes(value)
        if value.primitive.overwrites is not None:
            value = value.inputs[value.primitive.overwrites]
        elif value.primitive is RESULT and value.attributes["label"][0] == "carry":
            value = inputs_of(value.inputs[0])[value.attributes["label"]]
        else:
            return start
        start = under_reshapes(value)
