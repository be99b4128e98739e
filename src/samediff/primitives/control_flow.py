"""Branches and loops. Their functions are called once, on parameters, and may use outer values.

| Primitive | Inputs, besides "outer" | Regions | Results |
|---|---|---|---|
| cond | test | then, else | value |
| while | carry | test, step | carry, count |
| scan | count, carry, slice | step | carry, row, history, product |

A scan visits the first `count` of its `length` rows, and leaves the others undefined. A history
holds a carry as each iteration found it, which is what a gradient needs, and the products of each
iteration spare it computing them again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64, UINT64
from samediff.core.errors import (
    ArgumentError,
    DTypeError,
    OutOfRangeError,
    SameDiffError,
    ShapeError,
    UnsupportedError,
)
from samediff.ir.regions import (
    Tracer,
    control,
    control_primitive,
    labelled,
    made_from,
    of_kind,
    result,
)
from samediff.ir.value import Label, Labelled, Region, Value
from samediff.primitives.randomness import in_iteration, reserve_key
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size

COND, WHILE, SCAN = map(control_primitive, ("cond", "while", "scan"))
TEST, COUNT, INDEX = ("test", 0), ("count", 0), ("index", 0)
# What an op raises for sizes that it cannot take.
MISFITS = ShapeError, OutOfRangeError

Values = Sequence[Value]


def _truth(x: Value) -> Value:
    if x.dtype != BOOL:
        raise DTypeError(f"a condition must be bool, got {x.dtype}")
    if not guards.equal(x.size, 1, assume=True):
        raise ShapeError(f"a condition must have one element, got shape {show_shape(x.shape)}")
    return p.reshape(x, ())


def branch(
    test: Value, then: Callable[[], Labelled], otherwise: Callable[[], Labelled]
) -> Labelled:
    """A native branch. Both sides give the same labels and types."""
    tracer = Tracer()
    regions = [tracer.trace({}, lambda _: then()), tracer.trace({}, lambda _: otherwise())]
    return _branch_results(test, tracer, regions)


def _branch_results(test: Value, tracer: Tracer, regions: Sequence[Region]) -> Labelled:
    made = control(COND, {TEST: test, **tracer.outer}, regions)
    return {label: result(made, label, x.dtype, x.shape) for label, x in regions[0].results.items()}


def cond(test: Value, then: Callable[[], Values], otherwise: Callable[[], Values]) -> list[Value]:
    """Only the side that `test` chooses is computed."""
    test = _truth(test)
    if test.contents is not None and (shape_env.compiling_env() or shape_env.current().is_export):
        return list(then() if test.contents else otherwise())
    try:
        return _native_cond(test, then, otherwise)
    except SameDiffError as error:
        # The sides differ in shape, or one does not fit these sizes: compile the one that is taken.
        taken = _observed(lambda: test, error)
    return list(then() if taken else otherwise())


def _observed(test: Callable[[], Value], error: SameDiffError) -> bool:
    """The condition's value in this call, which becomes a guard. Failing that, raises `error`."""
    if (env := shape_env.compiling_env()) is None:
        raise error
    try:
        return bool(env.evaluator.specialise(test()))
    except UnsupportedError:
        raise error from None


def _native_cond(test: Value, *sides: Callable[[], Values]) -> list[Value]:
    tracer = Tracer()
    regions = [tracer.trace({}, lambda _, side=side: labelled("value", side())) for side in sides]  # type: ignore[misc]
    first, second = (list(region.results.values()) for region in regions)
    if len(first) != len(second):
        raise ArgumentError(f"the branches give {len(first)} and {len(second)} results")
    results = list(_branch_results(test, tracer, regions).values())
    env = shape_env.current()
    for a, b, made in zip(first, second, results, strict=True):
        if a.dtype != b.dtype:
            raise DTypeError(f"the branches give {a.dtype} and {b.dtype}")
        if env.hints is None:
            env.guessed |= a.ndim != b.ndim
            pairs = zip(a.shape, b.shape, strict=False)
            made.shape = tuple(m if m == n else sizes.unknown() for m, n in pairs)
        elif not guards.same_shape(a.shape, b.shape):
            shapes = f"{show_shape(a.shape)} and {show_shape(b.shape)}"
            raise ShapeError(f"the branches give shapes {shapes}")
    return results


def _following(carries: Labelled, values: Values) -> Labelled:
    """What an iteration hands to the next. Types cannot change on the way."""
    if len(values) != len(carries):
        raise ArgumentError(f"the loop has {len(carries)} variables, but got {len(values)} back")
    for number, (old, new) in enumerate(zip(carries.values(), values, strict=True)):
        if old.dtype != new.dtype:
            raise DTypeError(f"loop variable {number} changes from {old.dtype} to {new.dtype}")
        if not guards.same_shape(old.shape, new.shape):
            shapes = f"{show_shape(old.shape)} to {show_shape(new.shape)}"
            raise ShapeError(f"loop variable {number} changes its shape from {shapes}")
    pairs = zip(carries.items(), values, strict=True)
    return {label: p.reshape(new, old.shape) for (label, old), new in pairs}


def _trace_iteration(
    tracer: Tracer, inputs: Labelled, build: Callable[[Labelled], Labelled]
) -> Region:
    types = {
        label: (x.dtype, x.shape[1:] if label[0] == "slice" else x.shape)
        for label, x in inputs.items()
    }
    key = reserve_key()

    def keyed(parameters: Labelled) -> Labelled:
        with in_iteration(key, lambda: p.cast(parameters[INDEX], UINT64)):
            return build(parameters)

    return tracer.trace({INDEX: (INT64, ()), **types}, keyed)


def while_loop(
    test: Callable[[Values], Value], step: Callable[[Values], Values], init: Values
) -> list[Value]:
    """`while test(carries): carries = step(carries)`."""

    def tested(parameters: Labelled) -> Labelled:
        return {TEST: _truth(test(list(of_kind("carry", parameters).values())))}

    def stepped(parameters: Labelled) -> Labelled:
        carries = of_kind("carry", parameters)
        return _following(carries, step(list(carries.values())))

    tracer, inputs = Tracer(), labelled("carry", init)
    regions = [_trace_iteration(tracer, inputs, tested)]
    try:
        regions.append(_trace_iteration(tracer, inputs, stepped))
    except MISFITS as error:
        # The body does not fit these sizes, as with x[0] of an empty x, but it may never run.
        if _observed(lambda: _truth(test(init)), error):
            raise
        return list(init)
    made = control(WHILE, inputs | tracer.outer, regions)
    return [result(made, label, x.dtype, x.shape) for label, x in inputs.items()]


def counted_loop(
    step: Callable[[Labelled], Labelled],
    inputs: Labelled,
    count: Value,
    length: Size,
    reverse: bool,
) -> Labelled:
    """A scan over labelled carries and slices. `step` gives each carry, and any rows."""

    def with_histories(parameters: Labelled) -> Labelled:
        carries = of_kind("carry", parameters)
        return step(parameters) | {history_of(label): x for label, x in carries.items()}

    tracer = Tracer()
    region = _trace_iteration(tracer, inputs, with_histories)
    region = Region(region.parameters, region.results | labelled("product", _products(region)))
    made = control(
        SCAN, {COUNT: count} | inputs | tracer.outer, [region], length=length, reverse=reverse
    )
    return {label: scan_result(made, label) for label in region.results}


def _products(region: Region) -> list[Value]:
    """The matmuls that change with the iteration, each with whatever is only added to it."""
    moving = [x for label, x in region.parameters.items() if label[0] != "outer"]
    values = made_from(moving, region.results.values())
    reads = Counter(x for value in values for x in value.inputs)
    found: dict[Value, None] = {}
    for value in values:
        terms = [x for x in value.inputs if x in found and reads[x] == 1]
        if value.primitive is p.MATMUL:
            # Attention's scores are computed again, since keeping them takes quadratic memory.
            if value.inputs[1].ndim == 2 or not all(x in values for x in value.inputs):
                found[value] = None
        elif value.primitive is p.add.primitive and terms:
            found = {x: None for x in (*found, value) if x not in terms}
    return list(found)


def history_of(carry: Label) -> Label:
    return "history", carry[1]


def scan_result(made: Value, label: Label) -> Value:
    x = made.regions[0].results[label]
    stacked = () if label[0] == "carry" else (made.attributes["length"],)
    return result(made, label, x.dtype, stacked + x.shape)


def scan(
    body: Callable[[list[Value], list[Value]], tuple[Values, Values]],
    init: Values,
    xs: Values,
    *,
    length: Size | None = None,
    reverse: bool = False,
) -> tuple[list[Value], list[Value]]:
    """`carries, ys = body(carries, slices)` along the first axis of `xs`; the ys are stacked.

    In reverse, the last slices come first, and each y stays in the place of its slices.
    """
    if any(x.ndim == 0 for x in xs) or (length is None and not xs):
        raise ShapeError("a scan needs a length, or arrays with a first axis to go along")
    length = xs[0].shape[0] if length is None else length
    for x in xs:
        if not guards.equal(x.shape[0], length, assume=True):
            raise ShapeError(f"cannot scan {show_shape(x.shape)} for {guards.show(length)} steps")

    def step(parameters: Labelled) -> Labelled:
        carries, slices = of_kind("carry", parameters), of_kind("slice", parameters)
        following, ys = body(list(carries.values()), list(slices.values()))
        return _following(carries, following) | labelled("row", ys)

    slices = [p.reshape(x, (length, *x.shape[1:])) for x in xs]
    inputs = labelled("carry", init) | labelled("slice", slices)
    results = counted_loop(step, inputs, p.from_sizes(length), length, reverse)
    return list(of_kind("carry", results).values()), list(of_kind("row", results).values())
