"""`cond`, `while_loop` and `scan`: one node each, holding sub-graphs.

Each calls its Python functions once, on Variables, to record what they compute. They may use
Variables from around them, and may nest. On arrays alone, they are compiled and run at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.contexts import holding
from samediff.core.dtypes import INT64
from samediff.core.errors import ArgumentError, ShapeError, UnsupportedError
from samediff.core.origin import current_origin
from samediff.graph.graph import Definition, Graph, StaticType
from samediff.graph_api.arity import check_takes
from samediff.graph_api.op import Op, recording, unnamed_constant
from samediff.graph_api.structures import leaves, rebuilt
from samediff.graph_api.subgraphs import Recorder, Subgraph
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.settings import Sizes, read_shape, read_size
from samediff.primitives import Value, control_flow
from samediff.primitives.unrolling import unrolled
from samediff.runtime.arrays import as_array, convert, frozen
from samediff.runtime.eager import EAGER_GRAPH
from samediff.runtime.function import evaluate
from samediff.shapes import guards, shape_env


def _node(function: Callable[..., Sequence[Value]]) -> Op[Any]:
    """`marked` lists the outer tensors that a gradient inside is taken with respect to."""
    return Op(Definition(function.__name__.lstrip("_"), function, differentiates_by="marked"))


@_node
def _cond(
    test: Value,
    then: Subgraph,
    otherwise: Subgraph,
    outer: Sequence[Value],
    marked: Sequence[Value],
) -> list[Value]:
    return control_flow.cond(test, lambda: then((), outer), lambda: otherwise((), outer))


@_node
def _while_loop(
    init: Sequence[Value],
    test: Subgraph,
    body: Subgraph,
    outer: Sequence[Value],
    marked: Sequence[Value],
) -> list[Value]:
    return control_flow.while_loop(lambda x: test(x, outer)[0], lambda x: body(x, outer), init)


@_node
def _scan(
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
        finals, ys = control_flow.scan(step, init, xs, length=steps, reverse=reverse)
    except control_flow.MISFITS:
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


@_node
def _unrolled_loop(
    init: Sequence[Value], body: Subgraph, outer: Sequence[Value], marked: Sequence[Value]
) -> list[Value]:
    return unrolled(lambda index, variables: body([index, *variables], outer), init)


class _Builder:
    """Adds one control node to `graph`, or to the graph of its inputs, or else runs it."""

    def __init__(self, graph: Graph | None, inputs: Any) -> None:
        found = (x.tensor.graph for x in leaves(inputs) if isinstance(x, Variable))
        home = graph or next(found, None) or recording.get()
        self._eager = home is None
        self._graph = home or Graph()
        if self._eager:
            self._graph.random_state = EAGER_GRAPH.random_state
        self._recorder = Recorder(self._graph)

    def variables(self, structure: Any, like: Sequence[Variable] = ()) -> list[Variable]:
        """The leaves as Variables. A Python number takes the dtype of its match in `like`."""
        dtypes = [x.dtype for x in like]
        return [
            self._variable(x, dtypes[i] if i < len(dtypes) else None)
            for i, x in enumerate(leaves(structure))
        ]

    def _variable(self, item: Any, dtype: Any) -> Variable:
        if isinstance(item, Variable):
            return item
        if isinstance(item, Value):
            raise UnsupportedError("control flow cannot be used inside the definition of an op")
        what = "a value in control flow"
        is_number = dtype is not None and type(item) in (bool, int, float)
        array = frozen(convert(item, dtype, what) if is_number else as_array(item, what))
        tensor = unnamed_constant(self._graph, array, current_origin())
        self._graph.register([tensor], None, "constant")
        return variable_of(tensor)

    def record(
        self, types: Sequence[StaticType], function: Callable[[list[Variable]], Sequence[Variable]]
    ) -> Subgraph:
        with holding(recording, self._graph):
            return self._recorder.record(types, function)

    def finish(
        self, op: Op[Any], *arguments: Any, name: str | Sequence[str] | None
    ) -> Sequence[Any]:
        recorder = self._recorder
        results: tuple[Variable, ...] = op(
            *arguments, recorder.outer, list(recorder.differentiated), name=name
        )
        return (
            evaluate(self._graph, {}, [x.tensor for x in results], None) if self._eager else results
        )


def _carried(variables: Sequence[Variable]) -> list[StaticType]:
    return [StaticType(x.dtype, x.tensor.type.shape) for x in variables]


def cond(
    predicate: Any,
    true_fn: Callable[[], Any],
    false_fn: Callable[[], Any],
    *,
    name: str | Sequence[str] | None = None,
) -> Any:
    """`true_fn() if predicate else false_fn()`. Only the branch that is taken runs.

    Both give a tensor, or a tuple, list or dict of them, with the same dtypes.
    """
    return add_cond(None, predicate, true_fn, false_fn, name)


def add_cond(
    graph: Graph | None,
    predicate: Any,
    true_fn: Callable[[], Any],
    false_fn: Callable[[], Any],
    name: Any,
) -> Any:
    for what, function in ("true_fn", true_fn), ("false_fn", false_fn):
        check_takes(function, f"cond: {what}", "no arguments", 0)
    builder = _Builder(graph, predicate)
    structures: list[Any] = []
    sides: list[list[Variable]] = []

    def record(function: Callable[[], Any]) -> Subgraph:
        def build(_: list[Variable]) -> list[Variable]:
            structures.append(function())
            sides.append(builder.variables(structures[-1], *sides))
            return sides[-1]

        return builder.record([], build)

    (test,) = builder.variables(
        predicate if isinstance(predicate, Variable) else as_array(predicate, "the predicate")
    )
    results = builder.finish(_cond, test, record(true_fn), record(false_fn), name=name)
    return rebuilt(structures[0], results)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    *,
    name: str | Sequence[str] | None = None,
) -> Any:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`; a lone tensor needs no list.

    The variables keep their dtypes and shapes. The number of iterations may depend on data.
    """
    return add_while_loop(None, cond, body, loop_vars, name)


def add_while_loop(
    graph: Graph | None,
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    name: Any,
) -> Any:
    builder = _Builder(graph, loop_vars)
    init = builder.variables(loop_vars)
    if not init:
        raise ArgumentError("while_loop needs at least one loop variable")
    packed = loop_vars if isinstance(loop_vars, list | tuple) else [loop_vars]
    meaning = f"an argument for each loop variable ({len(packed)})"
    for what, given in ("cond", cond), ("body", body):
        check_takes(given, f"while_loop: {what}", meaning, len(packed))

    def test(carries: list[Variable]) -> list[Variable]:
        found = builder.variables(cond(*rebuilt(packed, carries)))
        if len(found) != 1:
            raise ArgumentError(f"while_loop: cond must give one bool, got {len(found)} values")
        return found

    def step(carries: list[Variable]) -> list[Variable]:
        return builder.variables(body(*rebuilt(packed, carries)), init)

    subgraphs = [builder.record(_carried(init), function) for function in (test, step)]
    return rebuilt(loop_vars, builder.finish(_while_loop, init, *subgraphs, name=name))


def add_unrolled_loop(
    init: Sequence[Variable],
    types: Sequence[StaticType],
    body: Callable[[list[Variable]], Sequence[Variable]],
) -> Sequence[Variable]:
    """A loop whose variables may change shape within `types`, compiled for each trip count.

    `init` is whether to begin, and the variables. From the iteration's number and the variables,
    `body` gives whether to go on, the variables, and any rows. Returns the variables and the rows.
    """
    builder = _Builder(None, init)
    subgraph = builder.record([StaticType(INT64, ()), *types], body)
    return builder.finish(_unrolled_loop, init, subgraph, name=None)


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: Any = None,
    reverse: bool = False,
    name: str | Sequence[str] | None = None,
) -> tuple[Any, Any]:
    """`carry, y = body(carry, x)` for each x along the first axis of `xs`, or `length` times.

    Returns the last carry and the ys, stacked. Each of them may be a tensor, None, or a tuple,
    list or dict of tensors. In reverse the last x comes first, and each y stays beside its x.
    """
    return add_scan(None, body, init, xs, length, reverse, name)


def add_scan(
    graph: Graph | None,
    body: Callable[[Any, Any], Any],
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool,
    name: Any,
) -> tuple[Any, Any]:
    check_takes(body, "scan: body", "(carry, x)", 2)
    builder = _Builder(graph, (init, xs, length))
    first, scanned = builder.variables(init), builder.variables(xs)
    if not first and not scanned:
        raise ArgumentError("scan needs a carry or something to go along")
    if any(x.ndim == 0 for x in scanned):
        raise ShapeError("scan cannot go along a scalar")
    shapes = [x.tensor.type.shape for x in scanned]
    slices = [
        StaticType(x.dtype, shape and shape[1:]) for x, shape in zip(scanned, shapes, strict=True)
    ]
    ys: list[Any] = []

    def step(parameters: list[Variable]) -> list[Variable]:
        returned = body(rebuilt(init, parameters), rebuilt(xs, parameters[len(first) :]))
        if (
            not isinstance(returned, tuple | list)
            or len(returned) != 2
            or len(leaves(returned[0])) != len(first)
        ):
            raise ArgumentError(
                "scan: body must return (carry, y), with a carry like the initial one"
            )
        ys.append(returned[1])
        return builder.variables(returned, first)

    subgraph = builder.record([*_carried(first), *slices], step)
    results = builder.finish(_scan, first, scanned, length, bool(reverse), subgraph, name=name)
    return rebuilt(init, results), rebuilt(ys[0], results[len(first) :])
