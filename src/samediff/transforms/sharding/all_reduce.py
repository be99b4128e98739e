"""Groups a program's all-reduces into as few buckets as their dependencies allow.

    all_reduce(a), all_reduce(b)    becomes    split(all_reduce(concat(a, b)))

Each bucket is one exchange between the workers, of one flat vector for each dtype.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, INT64, STORAGE_ONLY, Array, DType, name_of, working_type
from samediff.core.errors import UnsupportedError
from samediff.ir.size_statements import phases
from samediff.ir.value import UnregisteredPrimitive, Value

# Takes a bucket's number and this worker's vectors, and gives their sums over all workers.
AllReduce = Callable[[int, Sequence[Array]], Sequence[Array]]


def _unbucketed(partial: Array) -> NoReturn:
    raise AssertionError("an all-reduce is replaced by its bucket")


_ALL_REDUCE = UnregisteredPrimitive("unbucketed_all_reduce", "other", _unbucketed, None)


def all_reduce(partial: Value) -> Value:
    """The sum of `partial` over all workers. `bucket_all_reduces` makes it executable."""
    if partial.dtype in STORAGE_ONLY:
        raise UnsupportedError(f"workers cannot exchange {name_of(partial.dtype)} values")
    return Value(_ALL_REDUCE, (partial,), partial.dtype, partial.shape, {})


def bucket_all_reduces(
    outputs: Sequence[Value], communicate: AllReduce, anchor: Value
) -> list[Value]:
    """The outputs, with their all-reduces grouped into host steps. Buckets run in order.

    The steps also read `anchor`, a feed, so that none is mistaken for a constant.
    """

    def run(_: Array, *vectors: Array, number: int, part: int) -> Array:
        return communicate(number, vectors)[part]

    exchange = UnregisteredPrimitive("all_reduce", "other", run, None)
    buckets = _bucket_numbers(outputs)
    rebuilt: dict[Value, Value] = {}
    for number in range(max(buckets.values(), default=0) + 1):
        ready = [x for x in buckets if buckets[x] == number]
        groups: dict[DType, list[Value]] = {}
        for x in (x for x in ready if x.primitive is _ALL_REDUCE):
            groups.setdefault(working_type(x.dtype) if x.dtype in FLOATS else INT64, []).append(x)
        vectors = [
            p.concat([p.reshape(p.cast(rebuilt[x.inputs[0]], dtype), (x.size,)) for x in group], 0)
            for dtype, group in groups.items()
        ]
        for part, (vector, group) in enumerate(zip(vectors, groups.values(), strict=True)):
            attributes = {"number": number, "part": part}
            sums = Value(exchange, (anchor, *vectors), vector.dtype, vector.shape, attributes)
            for x, total in zip(group, p.split(sums, 0, [x.size for x in group]), strict=True):
                rebuilt[x] = p.cast(p.reshape(total, x.shape), x.dtype)
        for x in (x for x in ready if x.primitive is not _ALL_REDUCE):
            rebuilt[x] = x.with_inputs([rebuilt[each] for each in x.inputs]) if number else x
    return [rebuilt[x] for x in outputs]


def _bucket_numbers(outputs: Sequence[Value]) -> dict[Value, int]:
    """How many buckets each value waits for. An all-reduce that is only returned joins the last."""
    buckets: dict[Value, int] = {}
    # What follows a size statement may rely on it, so it cannot join a bucket that this awaits.
    earliest = 0
    for phase in phases(outputs):
        for x in phase:
            awaited = max((buckets[each] for each in x.inputs), default=0)
            buckets[x] = max(awaited, earliest) + 1 if x.primitive is _ALL_REDUCE else awaited
        earliest = max([earliest, *(buckets[x] for x in phase[-1:])])
    read = {each for x in buckets for each in x.inputs}
    final = [x for x in outputs if x.primitive is _ALL_REDUCE and x not in read]
    return buckets | dict.fromkeys(final, max(buckets.values(), default=0))
