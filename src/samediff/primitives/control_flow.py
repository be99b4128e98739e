"""Branches and loops. Their functions are traced once, on parameters, and may capture values.

| Primitive | Inputs, besides the captured "outer" | Regions | Results |
|---|---|---|---|
| cond | test | then, else | value |
| while | carry | test, step | carry, count |
| scan | count, carry, slice | step | carry, row, residual, matmul |

A scan runs `count` iterations. A "slice" input gives each iteration one entry of its first axis.
Every result but a carry is stacked to `length` rows, and the rows past `count` are undefined. Two
kinds exist for the backward pass: a "residual" is a carry as it was at the start of each iteration,
and a "matmul" is a product that is saved so as not to be recomputed.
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
    of_kind,
    result,
    values_between,
)
from samediff.ir.value import Label, Labelled, Region, Value
from samediff.primitives.randomness import in_iteration, reserve_key
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size

COND, WHILE, SCAN = map(control_primitive, ("cond", "while", "scan"))
TEST, COUNT, INDEX = ("test", 0), ("count", 0), ("index", 0)
# What an op raises for input sizes that are invalid.
SIZE_ERRORS = ShapeError, OutOfRangeError

Values = Sequence[Value]


def _as_predicate(x: Value) -> Value:
    if x.dtype != BOOL:
        raise DTypeError(f"a condition must be bool, got {x.dtype}")
    if not guards.equal(x.size, 1, assume=True):
        raise ShapeError(f"a condition must have one element, got shape {show_shape(x.shape)}")
    return p.reshape(x, ())


def branch(
    test: Value, then: Callable[[], Labelled], otherwise: Callable[[], Labelled]
) -> Labelled:
    """A `cond` primitive. Both sides must return the same labels and types."""
    tracer = Tracer()
    regions = [tracer.trace({}, lambda _: then()), tracer.trace({}, lambda _: otherwise())]
    return _branch_results(test, tracer, regions)


def _branch_results(test: Value, tracer: Tracer, regions: Sequence[Region]) -> Labelled:
    op = control(COND, {TEST: test, **tracer.outer}, regions)
    return {label: result(op, label, x.dtype, x.shape) for label, x in regions[0].results.items()}


def cond(test: Value, then: Callable[[], Values], otherwise: Callable[[], Values]) -> list[Value]:
    """Only the side that `test` chooses is computed."""
    test = _as_predicate(test)
    if test.known_value is not None and (
        shape_env.compiling_env() or shape_env.current().is_export
    ):
        return list(then() if test.known_value else otherwise())
    try:
        return _native_cond(test, then, otherwise)
    except SameDiffError as error:
        # The sides differ in shape, or one is invalid for these sizes: compile only the taken one.
        taken = _specialise_predicate(lambda: test, error)
    return list(then() if taken else otherwise())


def _specialise_predicate(test: Callable[[], Value], error: SameDiffError) -> bool:
    """Specialise on the condition's value in this call. If that is impossible, raise `error`."""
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
    for a, b, output in zip(first, second, results, strict=True):
        if a.dtype != b.dtype:
            raise DTypeError(f"the branches give {a.dtype} and {b.dtype}")
        if env.hints is None:
            env.guessed |= a.ndim != b.ndim
            pairs = zip(a.shape, b.shape, strict=False)
            output.shape = tuple(m if m == n else sizes.unknown() for m, n in pairs)
        elif not guards.same_shape(a.shape, b.shape):
            shapes = f"{show_shape(a.shape)} and {show_shape(b.shape)}"
            raise ShapeError(f"the branches give shapes {shapes}")
    return results


def _next_carries(carries: Labelled, values: Values) -> Labelled:
    """The carries for the next iteration, which must have the same types as this one's."""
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

    def keyed_body(parameters: Labelled) -> Labelled:
        with in_iteration(key, lambda: p.cast(parameters[INDEX], UINT64)):
            return build(parameters)

    return tracer.trace({INDEX: (INT64, ()), **types}, keyed_body)


def while_loop(
    test: Callable[[Values], Value], step: Callable[[Values], Values], init: Values
) -> list[Value]:
    """`while test(carries): carries = step(carries)`."""

    def test_body(parameters: Labelled) -> Labelled:
        return {TEST: _as_predicate(test(list(of_kind("carry", parameters).values())))}

    def step_body(parameters: Labelled) -> Labelled:
        carries = of_kind("carry", parameters)
        return _next_carries(carries, step(list(carries.values())))

    tracer, inputs = Tracer(), labelled("carry", init)
    regions = [_trace_iteration(tracer, inputs, test_body)]
    try:
        regions.append(_trace_iteration(tracer, inputs, step_body))
    except SIZE_ERRORS as error:
        # The body is invalid for these sizes, like x[0] of an empty x, but it may never run.
        if _specialise_predicate(lambda: _as_predicate(test(init)), error):
            raise
        return list(init)
    op = control(WHILE, inputs | tracer.outer, regions)
    return [result(op, label, x.dtype, x.shape) for label, x in inputs.items()]


def labelled_scan(
    step: Callable[[Labelled], Labelled],
    inputs: Labelled,
    count: Value,
    length: Size,
    reverse: bool,
) -> Labelled:
    """A scan over labelled carries and slices. `step` returns the next carries, and any rows."""

    def with_residuals(parameters: Labelled) -> Labelled:
        carries = of_kind("carry", parameters)
        return step(parameters) | {residual_label(label): x for label, x in carries.items()}

    tracer = Tracer()
    region = _trace_iteration(tracer, inputs, with_residuals)
    region = Region(region.parameters, region.results | labelled("matmul", _saved_matmuls(region)))
    op = control(
        SCAN, {COUNT: count} | inputs | tracer.outer, [region], length=length, reverse=reverse
    )
    return {label: scan_result(op, label) for label in region.results}


def _saved_matmuls(region: Region) -> list[Value]:
    """The matmuls to save: those that vary by iteration, each with any bias added to it."""
    varying = [x for label, x in region.parameters.items() if label[0] != "outer"]
    values = values_between(varying, region.results.values())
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


def residual_label(carry: Label) -> Label:
    return "residual", carry[1]


def scan_result(op: Value, label: Label) -> Value:
    """One result of a scan. All but the carries are stacked over the iterations."""
    x = op.regions[0].results[label]
    stacked = () if label[0] == "carry" else (op.attributes["length"],)
    return result(op, label, x.dtype, stacked + x.shape)


def scan(
    body: Callable[[list[Value], list[Value]], tuple[Values, Values]],
    init: Values,
    xs: Values,
    *,
    length: Size | None = None,
    reverse: bool = False,
) -> tuple[list[Value], list[Value]]:
    """`carries, ys = body(carries, slices)` along the first axis of `xs`; the ys are stacked.

    In reverse, the last slices come first, and each y keeps the index of its slices.
    """
    if any(x.ndim == 0 for x in xs) or (length is None and not xs):
        raise ShapeError("a scan needs a length, or arrays with a first axis to go along")
    length = xs[0].shape[0] if length is None else length
    for x in xs:
        if not guards.equal(x.shape[0], length, assume=True):
            raise ShapeError(f"cannot scan {show_shape(x.shape)} for {guards.show(length)} steps")

    def step(parameters: Labelled) -> Labelled:
        carries, slices = of_kind("carry", parameters), of_kind("slice", parameters)
        updated, ys = body(list(carries.values()), list(slices.values()))
        return _next_carries(carries, updated) | labelled("row", ys)

    slices = [p.reshape(x, (length, *x.shape[1:])) for x in xs]
    inputs = labelled("carry", init) | labelled("slice", slices)
    results = labelled_scan(step, inputs, p.from_sizes(length), length, reverse)
    return list(of_kind("carry", results).values()), list(of_kind("row", results).values())
