"""Branches, loops and `vmap`, as ops of the user's graph. Files hold their names and parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.core.errors import ShapeError
from samediff.graph.graph import Definition, Tensor
from samediff.graph_api.op import Op
from samediff.graph_api.settings import Sizes, read_shape, read_size
from samediff.graph_api.subgraphs import Subgraph
from samediff.primitives import Value, control_flow, loops
from samediff.shapes import guards, shape_env
from samediff.transforms.batching import mapping


def _control_op(function: Callable[..., Sequence[Value]]) -> Op[Any]:
    """An unregistered op. Its `marked` lists the captures by which a body differentiates."""
    return Op(Definition(function.__name__, function, differentiates_by="marked"))


def _open_axes(parameters: Sequence[Tensor], init: Sequence[Value]) -> set[tuple[int, int]]:
    """The axes of a loop's variables that may change: those whose sizes its body did not know."""
    return {
        (number, axis)
        for number, (parameter, x) in enumerate(zip(parameters, init, strict=False))
        for axis, size in enumerate(parameter.type.shape or [None] * x.ndim)
        if not isinstance(size, int)
    }


@_control_op
def cond(
    test: Value,
    then: Subgraph,
    otherwise: Subgraph,
    outer: Sequence[Value],
    marked: Sequence[Value],
) -> list[Value]:
    return control_flow.cond(test, lambda: then((), outer), lambda: otherwise((), outer))


@_control_op
def while_loop(
    init: Sequence[Value],
    test: Subgraph,
    body: Subgraph,
    outer: Sequence[Value],
    marked: Sequence[Value],
) -> list[Value]:
    return loops.while_loop(
        lambda x: test(x, outer)[0],
        lambda x: body(x, outer),
        init,
        open_axes=_open_axes(body.parameters, init),
    )


@_control_op
def scan(
    init: Sequence[Value],
    xs: Sequence[Value],
    length: Sizes | None,
    reverse: bool,
    body: Subgraph,
    outer: Sequence[Value],
    marked: Sequence[Value],
) -> list[Value]:
    def step(carries: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        results = body([*carries, *slices], outer)
        return results[: len(carries)], results[len(carries) :]

    steps = None if length is None else read_shape([read_size(length, "the length")])[0]
    try:
        finals, ys = loops.scan(
            step,
            init,
            xs,
            length=steps,
            reverse=reverse,
            open_axes=_open_axes(body.parameters, init),
        )
    except control_flow.SIZE_ERRORS:
        counts = [*(x.shape[0] for x in xs if x.ndim), *([] if steps is None else [steps])]
        is_compiling = shape_env.current().hints is not None
        if not (is_compiling and counts and all(guards.at_most(n, 0) for n in counts)):
            raise
        # The body does not fit these sizes, as with x[0] of an empty x, but it never runs.
        shapes = [*(x.shape for x in init), *(x.shape[1:] for x in xs)]
        rows = body.result_shapes(shapes, [x.shape for x in outer])[len(init) :]
        pairs = zip(rows, body.results[len(init) :], strict=True)
        return [*init, *(p.full((0, *shape), 0, y.type.dtype) for shape, y in pairs)]
    return [*finals, *ys]


@_control_op
def vmap(
    xs: Sequence[Value], body: Subgraph, outer: Sequence[Value], marked: Sequence[Value]
) -> list[Value]:
    if not xs or any(x.ndim == 0 for x in xs):
        raise ShapeError("there must be arrays with a first axis to map over")
    counts = [x.shape[0] for x in xs]
    if not all(guards.equal(count, counts[0], assume=True) for count in counts):
        listed = " and ".join(dict.fromkeys(map(guards.show, counts)))
        raise ShapeError(f"the mapped axes must have one size, got {listed}")
    return mapping.vmap(lambda _, rows: body(rows, outer), xs, counts[0])


@_control_op
def while_loop_with_rows(
    init: Sequence[Value], body: Subgraph, outer: Sequence[Value], marked: Sequence[Value]
) -> list[Value]:
    """`init` starts with a condition, and `body` takes a counter first."""

    def step(state: Sequence[Value]) -> list[Value]:
        index, _, *variables = state
        keep_going, *rest = body([index, *variables], outer)
        return [index + 1, p.reshape(keep_going, ()), *rest]

    start = [p.constant(0, INT64), p.reshape(init[0], ()), *init[1:]]
    axes = {(number + 2, axis) for number, axis in _open_axes(body.parameters[1:], init[1:])}
    return loops.while_loop(lambda x: x[1], step, start, open_axes=axes, with_rows=True)[2:]
