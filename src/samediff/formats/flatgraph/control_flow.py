"""Writes branches and loops as switches, merges and frames."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from samediff.core.dtypes import BOOL, INT64, DType
from samediff.formats.flatgraph.emitter import Emitter, Frame, Ref
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

Refs = Sequence[Ref]


def _switch(out: Emitter, x: Ref, test: Ref) -> list[Ref]:
    # ND4J tells a switch's outputs apart by the names of its inputs.
    x = out.op("identity", [x], x.dtype) if x is test else x
    return out.ops("switch", [x, test], [x.dtype] * 2)


def _as_scalar(out: Emitter, test: Ref) -> Ref:
    return test if test.shape == () else out.reshape(test, ())


def branch(
    out: Emitter, test: Ref, then: Callable[[], Refs], otherwise: Callable[[], Refs]
) -> list[Ref]:
    test, sides = _as_scalar(out, test), []
    for truth, side in enumerate((otherwise, then)):

        def capture(x: Ref, truth: int = truth) -> Ref:
            return _switch(out, x, test)[truth]

        with out.inside(Frame(out.frame, capture)):
            sides.append([out.in_frame(x) for x in side()])
    pairs = zip(*sides, strict=True)
    return [out.op("merge", pair, pair[0].dtype, crosses_frames=True) for pair in pairs]


def loop(
    out: Emitter, init: Refs, test: Callable[[Refs], Ref], step: Callable[[Refs], Refs]
) -> list[Ref]:
    """Writes a while loop, in which each outer value is a variable that does not change.

    ND4J has constant `enter` nodes, but finds their values only in the first iteration for a
    switch, an inner loop, or an op that reads nothing else.
    """
    number = next(out.frame_numbers)
    fields = {"frameName": f"{out.owner}/frame_{number}", "isConstant": False}

    def variable(x: Ref) -> Ref:
        # ND4J would look the value up under its name without the ":1".
        x = out.op("identity", [x], x.dtype) if ":" in (x.name or "") else x
        entered = out.op("enter", [x], x.dtype, ints=[number], properties=fields)
        return out.op("merge", [entered], x.dtype, crosses_frames=True)

    def repeat(merge: Ref, x: Ref) -> None:
        assert merge.producer is not None
        merge.producer.inputs.append(out.op("next_iteration", [x], x.dtype, crosses_frames=True))

    invariants: dict[Ref, Ref] = {}

    def invariant(x: Ref) -> Ref:
        if x not in invariants:
            invariants[x] = variable(x)
        return invariants[x]

    merged, header = list(map(variable, init)), Frame(out.frame, invariant)
    with out.inside(header):
        for x in merged:
            x.frame = header
        goes_on = out.op("loop_cond", [_as_scalar(out, test(merged))], BOOL)

    @functools.cache
    def switched(merge: Ref) -> list[Ref]:
        return out.ops("switch", [merge, goes_on], [merge.dtype] * 2, crosses_frames=True)

    body = Frame(out.frame, lambda x: switched(invariant(x))[1])
    with out.inside(body):
        carries = [switched(x)[1] for x in merged]
        for merge, x in zip(merged, step(carries), strict=True):
            repeat(merge, out.in_frame(x))
    for merge in invariants.values():
        repeat(merge, switched(merge)[1])
    return [out.op("exit", [switched(x)[0]], x.dtype, crosses_frames=True) for x in merged]


def scan(
    out: Emitter,
    count: Ref,
    init: Refs,
    rows: Sequence[tuple[Ref, Sequence[Size | Ref]]],
    step: Callable[[Ref, Refs], Refs],
    *,
    reverse: bool,
) -> list[Ref]:
    """Writes a scan as a loop, and gives the final carries and then the stacked outputs.

    `step(position, carries)` gives the next carries, and then one row of each stacked output.
    `rows` has, for each stacked output, a zero of its dtype and its full shape.
    """
    one = out.constant(1)
    empty = [out.op("fill", [out.vector(shape), zero], zero.dtype) for zero, shape in rows]

    def counted(state: Refs) -> Refs:
        done, *rest = state
        updated = out.op("add", [done, one], INT64)
        position = out.op("subtract", [count, updated], INT64) if reverse else done
        results = step(position, rest[: len(init)])
        index = out.reshape(position, (1, 1))
        following = [updated, *results[: len(init)]]
        for x, row in zip(rest[len(init) :], results[len(init) :], strict=True):
            block = out.op("expand_dims", [row], x.dtype, ints=[0])
            following.append(out.op("scatter_nd_update", [x, index, block], x.dtype))
        return following

    start = [out.constant(0), *init, *empty]
    return loop(out, start, lambda state: out.op("less", [state[0], count], BOOL), counted)[1:]


class Growing:
    """A stacked result whose length is not known before its loop, as a variable of that loop.

    It starts with a row of zeros, since ND4J's ops lose the shape of an empty array.
    """

    def __init__(self, out: Emitter, dtype: DType, element: Shape, is_ragged: bool) -> None:
        self._out = out
        self._row: Shape = () if is_ragged else element
        self._block = (sizes.product(element),) if is_ragged else (1, *element)
        self.first = out.op("fill", [out.vector([1, *self._row]), out.constant(0, dtype)], dtype)

    def appended(self, stack: Ref, element: Ref) -> Ref:
        return self._out.concat([stack, self._out.reshape(element, self._block)], 0)

    def finished(self, stack: Ref) -> Ref:
        out = self._out
        rows = out.op("size_at", [stack], INT64, ints=[0])
        length = out.op("subtract", [rows, out.constant(1)], INT64)
        length.shape = ()
        block = out.vector([1, *[0] * len(self._row)]), out.vector([length, *self._row])
        return out.op("slice", [stack, *block], stack.dtype)
