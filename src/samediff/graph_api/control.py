"""`cond`, `while_loop` and `scan`: one node each, holding sub-graphs.

Each calls its Python functions once, on Variables, to record what they compute. Those functions may
use Variables from the enclosing scope, and may contain further control flow. Given only arrays, the
branch or loop is compiled and run at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import INT64
from samediff.core.errors import ArgumentError, ShapeError, UnsupportedError
from samediff.core.origin import current_origin
from samediff.graph.graph import Definition, Graph, StaticType, Tensor
from samediff.graph_api.arity import check_signature
from samediff.graph_api.op import Op, recording, unnamed_constant
from samediff.graph_api.settings import Sizes, read_shape, read_size
from samediff.graph_api.structures import leaves, unflatten
from samediff.graph_api.subgraphs import Recorder, Subgraph
from samediff.graph_api.variable import Variable, variable_of
from samediff.primitives import Value, control_flow, loops
from samediff.runtime.arrays import as_array, convert, frozen
from samediff.runtime.eager import EAGER_GRAPH
from samediff.runtime.function import evaluate
from samediff.shapes import guards, shape_env


def _control_op(function: Callable[..., Sequence[Value]]) -> Op[Any]:
    """An unregistered op. Its `marked` lists the captures by which a body differentiates."""
    return Op(Definition(function.__name__.lstrip("_"), function, differentiates_by="marked"))


def _open_axes(parameters: Sequence[Tensor], init: Sequence[Value]) -> set[tuple[int, int]]:
    """The axes of a loop's variables that may change: those whose sizes its body did not know."""
    return {
        (number, axis)
        for number, (parameter, x) in enumerate(zip(parameters, init, strict=False))
        for axis, size in enumerate(parameter.type.shape or [None] * x.ndim)
        if not isinstance(size, int)
    }


@_control_op
def _cond(
    test: Value,
    then: Subgraph,
    otherwise: Subgraph,
    outer: Sequence[Value],
    marked: Sequence[Value],
) -> list[Value]:
    return control_flow.cond(test, lambda: then((), outer), lambda: otherwise((), outer))


@_control_op
def _while_loop(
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
def _unrolled_loop(
    init: Sequence[Value], body: Subgraph, outer: Sequence[Value], marked: Sequence[Value]
) -> list[Value]:
    """A while loop with rows. `init` starts with a condition, and `body` takes a counter first."""

    def step(state: Sequence[Value]) -> list[Value]:
        index, _, *variables = state
        keep_going, *rest = body([index, *variables], outer)
        return [index + 1, p.reshape(keep_going, ()), *rest]

    start = [p.constant(0, INT64), p.reshape(init[0], ()), *init[1:]]
    axes = {(number + 2, axis) for number, axis in _open_axes(body.parameters[1:], init[1:])}
    return loops.while_loop(lambda x: x[1], step, start, open_axes=axes, with_rows=True)[2:]


class _Builder:
    """Adds one control node to `graph` or to its inputs' graph; with neither, runs it eagerly."""

    def __init__(self, graph: Graph | None, inputs: Any) -> None:
        found = (x.tensor.graph for x in leaves(inputs) if isinstance(x, Variable))
        owner = graph or next(found, None) or recording.get()
        self._eager = owner is None
        self._graph = owner or Graph()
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
        with scoped_value(recording, self._graph):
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


def _carry_types(variables: Sequence[Variable]) -> list[StaticType]:
    return [StaticType(x.dtype, x.tensor.type.shape) for x in variables]


def cond(
    predicate: Any,
    true_fn: Callable[[], Any],
    false_fn: Callable[[], Any],
    *,
    name: str | Sequence[str] | None = None,
) -> Any:
    """Compute `true_fn() if predicate else false_fn()`. Only the branch that is taken runs.

    Args:
        predicate: One bool, as a Variable or an array.
        true_fn: A function of no arguments, which returns a tensor, or a tuple, list or dict of
            tensors. It may use Variables from the enclosing scope.
        false_fn: Like `true_fn`, returning the same structure and dtypes.
        name: The name of the result, or a name for each result.

    Returns:
        The results of the branch that is taken, in the structure that `true_fn` returns.

    Examples:
        >>> x = samediff.SameDiff().placeholder("x", "float64", ())
        >>> y = samediff.cond(x > 0, lambda: x * 2, lambda: -x)
        >>> float(y.eval({"x": -3.0}))
        3.0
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
        check_signature(function, f"cond: {what}", "no arguments", 0)
    builder = _Builder(graph, predicate)
    structures: list[Any] = []
    branches: list[list[Variable]] = []

    def record(function: Callable[[], Any]) -> Subgraph:
        def build(_: list[Variable]) -> list[Variable]:
            structures.append(function())
            branches.append(builder.variables(structures[-1], *branches))
            return branches[-1]

        return builder.record([], build)

    (test,) = builder.variables(
        predicate if isinstance(predicate, Variable) else as_array(predicate, "the predicate")
    )
    results = builder.finish(_cond, test, record(true_fn), record(false_fn), name=name)
    return unflatten(structures[0], results)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    *,
    name: str | Sequence[str] | None = None,
) -> Any:
    """Compute `while cond(*loop_vars): loop_vars = body(*loop_vars)`.

    The number of iterations may depend on data.

    Args:
        cond: A function of the loop variables, which returns one bool.
        body: A function of the loop variables, which returns their next values, with the same
            dtypes and shapes.
        loop_vars: The initial values: one tensor, or a list or tuple with an item for each argument
            of `cond` and `body`. An item may be a nested structure or a `TensorArray`.
        name: The name of the result, or a name for each result.

    Returns:
        The final values, in the structure of `loop_vars`.

    Examples:
        >>> int(samediff.while_loop(lambda n: n < 100, lambda n: n * 2, 1))
        128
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
        check_signature(given, f"while_loop: {what}", meaning, len(packed))

    def test(carries: list[Variable]) -> list[Variable]:
        found = builder.variables(cond(*unflatten(packed, carries)))
        if len(found) != 1:
            raise ArgumentError(f"while_loop: cond must give one bool, got {len(found)} values")
        return found

    def step(carries: list[Variable]) -> list[Variable]:
        return builder.variables(body(*unflatten(packed, carries)), init)

    subgraphs = [builder.record(_carry_types(init), function) for function in (test, step)]
    return unflatten(loop_vars, builder.finish(_while_loop, init, *subgraphs, name=name))


def add_unrolled_loop(
    init: Sequence[Variable],
    types: Sequence[StaticType],
    body: Callable[[list[Variable]], Sequence[Variable]],
) -> Sequence[Variable]:
    """Add a loop whose variables may change shape within `types`. It is compiled per trip count.

    `init` holds the initial condition and then the variables. From the iteration number and the
    variables, `body` returns the next condition, the variables, and any outputs to be stacked. The
    results are the final variables and the stacked outputs.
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
    """Compute `carry, y = body(carry, x)` for each x along the first axis of `xs`.

    The carry, x and y may each be a tensor, None, or a tuple, list or dict of tensors.

    Args:
        body: A function of `(carry, x)`, which returns the next carry and an output y.
        init: The initial carry.
        xs: The tensors to loop over, which have the same first size.
        length: The number of iterations. It is needed only without `xs`.
        reverse: Whether to start from the last x. Each y still has the position of its x.
        name: A name for each result.

    Returns:
        The last carry, and the ys stacked along a new first axis.

    Examples:
        >>> total, running = samediff.scan(lambda c, x: (c + x, c + x), 0, np.array([1, 2, 3]))
        >>> running
        array([1, 3, 6])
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
    check_signature(body, "scan: body", "(carry, x)", 2)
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
        returned = body(unflatten(init, parameters), unflatten(xs, parameters[len(first) :]))
        is_pair = isinstance(returned, tuple | list) and len(returned) == 2
        if not is_pair or len(leaves(returned[0])) != len(first):
            raise ArgumentError(
                "scan: body must return (carry, y), with a carry like the initial one"
            )
        ys.append(returned[1])
        return builder.variables(returned, first)

    subgraph = builder.record([*_carry_types(first), *slices], step)
    results = builder.finish(_scan, first, scanned, length, bool(reverse), subgraph, name=name)
    return unflatten(init, results), unflatten(ys[0], results[len(first) :])
