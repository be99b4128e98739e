"""`cond`, `while_loop` and `scan`: one node each, holding sub-graphs.

Each calls its Python functions on Variables, to record what they compute: once, unless a carry
changes shape (`carries.py`). Those functions may use Variables from the enclosing scope, and may
contain further control flow. Given only arrays, the branch or loop is compiled and run at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samediff.core.contexts import scoped_value
from samediff.core.dtypes import DIFFERENTIABLE, INT64
from samediff.core.errors import ArgumentError, ShapeError, UnsupportedError
from samediff.core.origin import current_origin
from samediff.graph.graph import Graph, StaticType
from samediff.graph_api import control_ops
from samediff.graph_api.arity import check_signature
from samediff.graph_api.carries import Recording, record_loop
from samediff.graph_api.op import Op, recording, unnamed_constant
from samediff.graph_api.structures import leaves, unflatten
from samediff.graph_api.subgraphs import Recorder, Subgraph
from samediff.graph_api.variable import LazyInt, Variable, variable_of
from samediff.graph_api.weak_variables import WeakVariable
from samediff.primitives import Value
from samediff.runtime.arrays import as_array, convert, frozen
from samediff.runtime.eager import EAGER_GRAPH
from samediff.runtime.function import evaluate


def as_variable(graph: Graph, item: Any, dtype: Any = None) -> Variable:
    """The item as a Variable of the graph. A Python number takes `dtype`, if that is given."""
    if isinstance(item, LazyInt):
        item = item.variable() if dtype is None or dtype == INT64 else int(item)
    if isinstance(item, WeakVariable) and dtype in DIFFERENTIABLE:
        return item.operand_beside([np.zeros((), dtype)])
    if isinstance(item, Variable):
        return variable_of(item.tensor)
    if isinstance(item, Value):
        raise UnsupportedError("control flow cannot be used inside the definition of an op")
    what = "an argument or a result"
    is_number = dtype is not None and type(item) in (bool, int, float, complex)
    array = frozen(convert(item, dtype, what) if is_number else as_array(item, what))
    tensor = unnamed_constant(graph, array, current_origin())
    graph.register([tensor], None, "constant")
    return variable_of(tensor)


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
            as_variable(self._graph, x, dtypes[i] if i < len(dtypes) else None)
            for i, x in enumerate(leaves(structure))
        ]

    def record(
        self, types: Sequence[StaticType], function: Callable[[list[Variable]], Sequence[Variable]]
    ) -> Subgraph:
        with scoped_value(recording, self._graph):
            return self._recorder.record(types, function)

    def record_loop(
        self,
        init: Sequence[Variable],
        types: Sequence[StaticType] | None,
        record: Callable[[Sequence[StaticType]], tuple[Sequence[Subgraph], Any]],
    ) -> Recording:
        """Record a loop with these types for its carries, or else with the ones that it needs."""

        def attempt(carries: Sequence[StaticType]) -> Recording:
            self._recorder = Recorder(self._graph)
            return Recording(self._recorder, *record(carries))

        if types is not None:
            return attempt(types)
        found = record_loop(self._graph, carry_types(init), attempt)
        self._recorder = found.recorder
        return found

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


def carry_types(variables: Sequence[Variable]) -> list[StaticType]:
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
    results = builder.finish(control_ops.cond, test, record(true_fn), record(false_fn), name=name)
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
            dtypes and ranks. If a size changes, both are called again, and see that size as None.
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
    types: Sequence[StaticType] | None = None,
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

    def record(carries: Sequence[StaticType]) -> tuple[list[Subgraph], None]:
        return [builder.record(carries, function) for function in (test, step)], None

    bodies = builder.record_loop(init, types, record).bodies
    return unflatten(loop_vars, builder.finish(control_ops.while_loop, init, *bodies, name=name))


def add_while_loop_with_rows(
    init: Sequence[Variable],
    types: Sequence[StaticType],
    body: Callable[[list[Variable]], Sequence[Variable]],
) -> Sequence[Variable]:
    """Add a while loop that stacks outputs. Its variables may change shape within `types`.

    `init` holds the initial condition and then the variables. From the iteration number and the
    variables, `body` returns the next condition, the variables, and any outputs to be stacked. The
    results are the final variables and the stacked outputs.
    """
    builder = _Builder(None, init)
    subgraph = builder.record([StaticType(INT64, ()), *types], body)
    return builder.finish(control_ops.while_loop_with_rows, init, subgraph, name=None)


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
        body: A function of `(carry, x)`, which returns the next carry and an output y. If a size of
            the carry changes, it is called again, and sees that size as None.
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
    types: Sequence[StaticType] | None = None,
) -> tuple[Any, Any]:
    check_signature(body, "scan: body", "(carry, x)", 2)
    builder = _Builder(graph, (init, xs, length))
    first, scanned = builder.variables(init), builder.variables(xs)
    if not first and not scanned:
        raise ArgumentError("scan needs a carry or something to go along")
    if any(x.ndim == 0 for x in scanned):
        raise ShapeError("scan cannot go along a scalar")
    slices = _row_types(scanned)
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

    def record(carries: Sequence[StaticType]) -> tuple[list[Subgraph], Any]:
        return [builder.record([*carries, *slices], step)], ys.pop()

    found = builder.record_loop(first, types, record)
    arguments = first, scanned, length, bool(reverse), *found.bodies
    results = builder.finish(control_ops.scan, *arguments, name=name)
    return unflatten(init, results), unflatten(found.returned, results[len(first) :])


def _row_types(stacks: Sequence[Variable]) -> list[StaticType]:
    return [replace(x, shape=x.shape and x.shape[1:]) for x in carry_types(stacks)]


def add_vmap(graph: Graph, body: Callable[[list[Variable]], Any], xs: Sequence[Variable]) -> Any:
    """What `body` returns for the rows of `xs`, stacked."""
    builder, returned = _Builder(graph, xs), []

    def example(rows: list[Variable]) -> list[Variable]:
        returned.append(body(rows))
        return builder.variables(returned)

    subgraph = builder.record(_row_types(xs), example)
    if not subgraph.results:
        return returned[0]
    return unflatten(returned[0], builder.finish(control_ops.vmap, xs, subgraph, name=None))
