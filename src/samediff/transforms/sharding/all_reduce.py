"""Gathers a program's sums over the workers into as few rounds as their order allows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NoReturn

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, INT64, STORAGE_ONLY, Array, DType, name_of, working_type
from samediff.core.errors import UnsupportedError
from samediff.ir.value import Unlisted, Value, toposort
from samediff.shapes.sizes import Size

# Takes a round's number and this worker's vectors, and gives their sums over all workers.
AllReduce = Callable[[int, Sequence[Array]], Sequence[Array]]


def _unscheduled(term: Array) -> NoReturn:
    raise AssertionError("a total is replaced by its round")


_TOTAL = Unlisted("total", "other", _unscheduled, None)


def total(term: Value) -> Value:
    """The sum of all workers' terms."""
    if term.dtype in STORAGE_ONLY:
        raise UnsupportedError(f"workers cannot exchange {name_of(term.dtype)} values")
    return Value(_TOTAL, (term,), term.dtype, term.shape, {})


def scheduled(outputs: Sequence[Value], all_reduce: AllReduce, anchor: Value) -> list[Value]:
    """The outputs, with host steps for their totals. Each round depends on the one before it.

    The steps also read `anchor`, a feed, so that none is taken for a constant.
    """

    def run(_: Array, *vectors: Array, number: int, part: int) -> Array:
        return all_reduce(number, vectors)[part]

    exchange = Unlisted("all_reduce", "other", run, None)
    order = toposort(outputs)
    rounds = _rounds(order, set(outputs))
    made: dict[Value, Value] = {}
    for number in range(max(rounds.values(), default=0) + 1):
        due = [x for x in order if rounds[x] == number]
        groups: dict[DType, list[Value]] = {}
        for x in (x for x in due if x.primitive is _TOTAL):
            groups.setdefault(working_type(x.dtype) if x.dtype in FLOATS else INT64, []).append(x)
        vectors = [
            p.concat([p.reshape(p.cast(made[x.inputs[0]], dtype), (x.size,)) for x in group], 0)
            for dtype, group in groups.items()
        ]
        for part, (vector, group) in enumerate(zip(vectors, groups.values(), strict=True)):
            attributes = {"number": number, "part": part}
            sums = Value(exchange, (anchor, *vectors), vector.dtype, vector.shape, attributes)
            start: Size = 0
            for x in group:
                made[x] = p.cast(p.reshape(p.narrow(sums, 0, start, x.size), x.shape), x.dtype)
                start = start + x.size
        for x in (x for x in due if x.primitive is not _TOTAL):
            made[x] = x.with_inputs([made[each] for each in x.inputs]) if number else x
    return [made[x] for x in outputs]


def _rounds(order: Sequence[Value], outputs: Collection[Value]) -> dict[Value, int]:
    """How many rounds each value waits for. A total that is only returned joins the last."""
    rounds: dict[Value, int] = {}
    for x in order:
        rounds[x] = max((rounds[each] for each in x.inputs), default=0) + (x.primitive is _TOTAL)
    read = {each for x in order for each in x.inputs}
    final = [x for x in outputs if x.primitive is _TOTAL and x not in read]
    return rounds | dict.fromkeys(final, max(rounds.values(), default=0))
