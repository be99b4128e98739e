"""Branches, and what loops share with them. Each function is traced once, and may capture values.

| Primitive | Inputs, besides the captured "outer" | Regions | Results |
|---|---|---|---|
| cond | test | then, else | value, extent, saved |
| while | carry | test, step | carry, count, row, residual, saved |
| scan | count, carry, slice | step | carry, row, residual, saved |

A "slice" input gives each iteration one entry of its first axis. Every result of a step but a carry
is stacked (`stacking.py`). Two kinds exist for the backward pass: a "residual" is a carry as it was
at the start of each iteration, and a "saved" value is one that is not to be recomputed.

Where the sides of a branch differ in a size, that is an "extent", which is bound to a symbol
outside. The branch lists such a value as `resized`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOATS, INT64
from samediff.core.errors import (
    ArgumentError,
    DTypeError,
    OutOfRangeError,
    SameDiffError,
    ShapeError,
    UnsupportedError,
)
from samediff.ir.regions import Tracer, control, control_primitive, labelled, result
from samediff.ir.size_statements import symbols_of, without_statements
from samediff.ir.value import Labelled, Region, Value, is_foldable, toposort
from samediff.primitives.shape_values import changes_in_a_loop, sizes_from_data, symbolic_value
from samediff.primitives.stacking import local_axes
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size

COND, WHILE, SCAN = map(control_primitive, ("cond", "while", "scan"))
TEST, COUNT, INDEX = ("test", 0), ("count", 0), ("index", 0)
# What an op raises for input sizes that are invalid.
SIZE_ERRORS = ShapeError, OutOfRangeError

Values = Sequence[Value]


def as_predicate(x: Value) -> Value:
    if x.dtype != BOOL:
        raise DTypeError(f"a condition must be bool, got {x.dtype}")
    if not guards.equal(x.size, 1, assume=True):
        raise ShapeError(f"a condition must have one element, got shape {show_shape(x.shape)}")
    return p.reshape(x, ())


def iteration_count(loop: Value) -> Size:
    if loop.primitive is WHILE:
        return sizes_from_data(result(loop, COUNT, INT64, ()))[0]
    length: Size = loop.attributes["length"]
    return length


def may_differ(a: Size, b: Size) -> bool:
    """Whether two sizes may differ. A guard on one from data could fail in any call."""
    if a == b:
        return False
    is_open = shape_env.current().hints is None or sizes.when_known(a, b) != "before"
    return is_open or not guards.equal(a, b, assume=True)


def branch(
    test: Value, then: Callable[[], Labelled], otherwise: Callable[[], Labelled]
) -> Labelled:
    """A `cond` primitive. Both sides must return the same labels and types."""
    tracer = Tracer()
    regions = [tracer.trace({}, lambda _: then()), tracer.trace({}, lambda _: otherwise())]
    op = control(COND, {TEST: test, **tracer.outer}, regions)
    results = without_statements(regions[0].results)
    return {label: result(op, label, x.dtype, x.shape) for label, x in results.items()}


def cond(test: Value, then: Callable[[], Values], otherwise: Callable[[], Values]) -> list[Value]:
    """Only the side that `test` chooses is computed."""
    test = as_predicate(test)
    # A test that only a speculation decides keeps both sides, or a gradient might skip the check.
    env = shape_env.compiling_env()
    is_certain = not (env and env.has_speculated and env.loop_variables)
    if test.known_value is not None and is_certain and not shape_env.current().is_inferring:
        return list(then() if test.known_value else otherwise())
    try:
        return _native_cond(test, then, otherwise)
    except SameDiffError as error:
        # The sides differ in shape, or one is invalid for these sizes: compile only the taken one.
        if test.known_value is not None and shape_env.current().is_inferring:
            # Other ranks may decide the test the other way, so the results' ranks stay open.
            taken, shape_env.current().guessed = bool(test.known_value), True
        else:
            taken = specialise_predicate(lambda: test, error)
    return list(then() if taken else otherwise())


def specialise_predicate(test: Callable[[], Value], error: SameDiffError) -> bool:
    """Specialise on the condition's value in this call. If that is impossible, raise `error`."""
    if (env := shape_env.compiling_env()) is None or changes_in_a_loop(predicate := test()):
        raise error
    try:
        env.element_reads += 1
        found = symbolic_value(predicate) if _is_known_before(predicate) else None
        return bool(env.evaluator.specialise(predicate) if found is None else found)
    except UnsupportedError:
        raise error from None


def _is_known_before(test: Value) -> bool:
    """Whether a condition follows from sizes and small integer feeds, so that it rarely changes."""
    if shape_env.compiling_env() is None or changes_in_a_loop(test):
        return False
    ancestors = toposort([test])
    is_small = all(is_foldable(x.shape) and x.dtype not in FLOATS for x in ancestors)
    return is_small and all(symbol.known == "before" for symbol in symbols_of(ancestors))


def _native_cond(test: Value, *sides: Callable[[], Values]) -> list[Value]:
    tracer, env = Tracer(), shape_env.current()
    regions = [tracer.trace({}, lambda _, side=side: labelled("value", side())) for side in sides]  # type: ignore[misc]
    first, second = (without_statements(region.results) for region in regions)
    if len(first) != len(second):
        raise ArgumentError(f"the branches give {len(first)} and {len(second)} results")
    differing = []
    for (label, a), b in zip(first.items(), second.values(), strict=True):
        if a.dtype != b.dtype:
            raise DTypeError(f"the branches give {a.dtype} and {b.dtype}")
        if env.hints is None:
            if a.ndim != b.ndim and test.known_value is not None:
                raise ShapeError(f"the branches give ranks {a.ndim} and {b.ndim}")
            env.guessed |= a.ndim != b.ndim
            axes = [i for i, (m, n) in enumerate(zip(a.shape, b.shape, strict=False)) if m != n]
        else:
            pairs = enumerate(zip(a.shape, b.shape, strict=False))
            axes = [i for i, (m, n) in pairs if may_differ(m, n)]
            if a.ndim != b.ndim or (axes and _is_known_before(test)):
                shapes = f"{show_shape(a.shape)} and {show_shape(b.shape)}"
                raise ShapeError(f"the branches give shapes {shapes}")
        differing += [(label, axis) for axis in sorted({*axes, *local_axes(a, regions[0])})]
    extents = {each: ("extent", number) for number, each in enumerate(differing)}
    attributes: dict[str, Any] = {}
    if extents:
        attributes["resized"] = tuple(dict.fromkeys(label for label, _ in extents))
        regions = [_with_extents(region, extents) for region in regions]
    op, results = control(COND, {TEST: test, **tracer.outer}, regions, **attributes), []
    for label, x in first.items():
        shape = list(x.shape)
        for axis in (axis for each, axis in extents if each == label):
            (shape[axis],) = sizes_from_data(result(op, extents[label, axis], INT64, ()))
        results.append(result(op, label, x.dtype, tuple(shape)))
    return results


def _with_extents(region: Region, extents: dict[tuple[Any, int], tuple[str, int]]) -> Region:
    found = {
        extent: p.from_sizes(region.results[label].shape[axis])
        for (label, axis), extent in extents.items()
    }
    return Region(region.parameters, region.results | found)
