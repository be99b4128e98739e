"""Writes branches and loops as switches, merges and frames."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.core.dtypes import BOOL, INT64
from samediff.formats.flatgraph.emitter import Emitter, Frame, Ref
from samediff.shapes.sizes import Size

Refs = Sequence[Ref]


def _switch(out: Emitter, x: Ref, test: Ref) -> list[Ref]:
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
    number = next(out.frame_numbers)
    name = f"{out.owner}/frame_{number}"

    def enter(x: Ref, is_constant: bool = True) -> Ref:
        fields = {"frameName": name, "isConstant": is_constant}
        return out.op("enter", [x], x.dtype, ints=[number], properties=fields)

    frame, entered = Frame(out.frame, enter), [enter(x, False) for x in init]
    with out.inside(frame):
        merged = [out.op("merge", [x], x.dtype, crosses_frames=True) for x in entered]
        goes_on = out.op("loop_cond", [_as_scalar(out, test(merged))], BOOL)
        switched = [_switch(out, x, goes_on) for x in merged]
        carries = [out.op("identity", [x], x.dtype) for _, x in switched]
        for merge, x in zip(merged, step(carries), strict=True):
            # Without this dependency, a loop-invariant value would start one iteration too many.
            updated = out.op("next_iteration", [x], x.dtype, control_input=carries[0])
            assert merge.producer is not None
            merge.producer.inputs.append(updated)
    return [out.op("exit", [x], x.dtype, crosses_frames=True) for x, _ in switched]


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
        index = out.reshape(position, (1,))
        following = [updated, *results[: len(init)]]
        for x, row in zip(rest[len(init) :], results[len(init) :], strict=True):
            block = out.op("expand_dims", [row], x.dtype, ints=[0])
            following.append(out.op("scatter_upd", [x, index, block], x.dtype))
        return following

    start = [out.constant(0), *init, *empty]
    return loop(out, start, lambda state: out.op("less", [state[0], count], BOOL), counted)[1:]
