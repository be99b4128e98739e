"""While loops and scans. See `control_flow.py` for their inputs and results.

A carry may change its size along an *open* axis. Each such size is then one more carry, an int64
that the regions bind to a symbol, and the loop lists the carry as `resized`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import INT64, UINT64
from samediff.core.errors import ArgumentError, DTypeError, ShapeError
from samediff.ir.regions import Tracer, control, inputs_of, labelled, of_kind, result
from samediff.ir.value import Label, Labelled, Primitive, Region, Value, toposort
from samediff.primitives.control_flow import (
    COUNT,
    INDEX,
    SCAN,
    SIZE_ERRORS,
    TEST,
    WHILE,
    Values,
    as_predicate,
    iteration_count,
    may_differ,
    specialise_predicate,
)
from samediff.primitives.randomness import in_iteration, reserve_key
from samediff.primitives.saved_values import with_saved_values
from samediff.primitives.shape_values import sizes_from_data
from samediff.primitives.stacking import Stack, with_ragged_shapes
from samediff.shapes import guards
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Size

# A carry, and one of its axes.
CarryAxis: TypeAlias = tuple[Label, int]
Body: TypeAlias = Callable[[Labelled], Labelled]


class _ResizedError(Exception):
    """More axes change than the trace allowed for, so it must be made again."""


@dataclass
class _LoopTracer:
    inputs: Labelled
    open_axes: Collection[CarryAxis]
    # The carry that holds each size that changes.
    extents: dict[CarryAxis, Label] = field(default_factory=dict)
    tracer: Tracer = field(default_factory=Tracer)

    def region(self, body: Body, key: Any) -> Region:
        types = {
            label: (x.dtype, x.shape[1:] if label[0] == "slice" else x.shape)
            for label, x in self._with_extents(self.inputs).items()
        }

        def keyed_body(parameters: Labelled) -> Labelled:
            for (label, axis), extent in self.extents.items():
                shape = list(parameters[label].shape)
                (shape[axis],) = sizes_from_data(parameters[extent])
                parameters[label] = p.parameter(parameters[label].dtype, tuple(shape))
            with in_iteration(key, lambda: p.cast(parameters[INDEX], UINT64)):
                return body(dict(parameters))

        return self.tracer.trace({INDEX: (INT64, ()), **types}, keyed_body)

    def own(self, parameters: Labelled) -> Labelled:
        return {label: x for label, x in parameters.items() if label not in self.extents.values()}

    def step(self, body: Body, key: Any) -> Region:
        """The step, which also gives what the backward pass needs."""

        def with_residuals(parameters: Labelled) -> Labelled:
            results, carries = body(self.own(parameters)), of_kind("carry", parameters)
            results |= self._next_carries(self.own(carries), results)
            return results | {residual_label(label): x for label, x in carries.items()}

        while True:
            try:
                region = self.region(with_residuals, key)
            except _ResizedError:
                self.tracer = Tracer()
            else:
                return with_saved_values(region)

    def control(self, primitive: Primitive, regions: Sequence[Region], **attributes: Any) -> Value:
        step, ragged = with_ragged_shapes(regions[-1])
        if ragged:
            attributes["ragged"] = ragged
        if self.extents:
            attributes["resized"] = tuple(dict.fromkeys(label for label, _ in self.extents))
            attributes["extents"] = tuple(self.extents.items())
        inputs = self._with_extents(self.inputs) | self.tracer.outer
        # An unread slice, such as a stack of whole carries, must not attract a gradient.
        read = set(toposort(step.results.values()))
        unread = {label for label, x in of_kind("slice", step.parameters).items() if x not in read}
        inputs = {label: x for label, x in inputs.items() if label not in unread}
        step = Region({k: x for k, x in step.parameters.items() if k not in unread}, step.results)
        if "length" in attributes:
            inputs = {COUNT: p.from_sizes(attributes["length"])} | inputs
        return control(primitive, inputs, [*regions[:-1], step], **attributes)

    def _with_extents(self, carries: Labelled) -> Labelled:
        pairs = self.extents.items()
        return carries | {extent: p.from_sizes(carries[x].shape[i]) for (x, i), extent in pairs}

    def _next_carries(self, carries: Labelled, results: Labelled) -> Labelled:
        changed: list[CarryAxis] = []
        for label, old in carries.items():
            new = results[label]
            if old.dtype != new.dtype:
                raise DTypeError(
                    f"loop variable {label[1]} changes from {old.dtype} to {new.dtype}"
                )
            fits = old.ndim == new.ndim
            for axis in range(old.ndim if fits else 0):
                if (label, axis) not in self.open_axes:
                    fits &= guards.equal(old.shape[axis], new.shape[axis], assume=True)
                elif (label, axis) not in self.extents:
                    changed += [(label, axis)] * may_differ(old.shape[axis], new.shape[axis])
            if not fits:
                shapes = f"{show_shape(old.shape)} to {show_shape(new.shape)}"
                raise ShapeError(f"loop variable {label[1]} changes its shape from {shapes}")
        if changed:
            first = 1 + max(x[1] for x in (*carries, *self.extents.values()))
            self.extents |= {each: ("carry", n) for n, each in enumerate(changed, first)}
            raise _ResizedError
        respelled = {}
        for label, old in carries.items():
            pairs = enumerate(zip(old.shape, results[label].shape, strict=True))
            shape = [new if (label, axis) in self.extents else kept for axis, (kept, new) in pairs]
            respelled[label] = p.respell(results[label], shape)
        return self._with_extents(respelled)


def residual_label(carry: Label) -> Label:
    return "residual", carry[1]


def resized_axes(loop: Value) -> dict[CarryAxis, Label]:
    return dict(loop.attributes.get("extents", ()))


def final_carry(loop: Value, label: Label) -> Value:
    first, extents = inputs_of(loop)[label], resized_axes(loop)
    shape = list(first.shape)
    for axis in (axis for each, axis in extents if each == label):
        (shape[axis],) = sizes_from_data(result(loop, extents[label, axis], INT64, ()))
    return result(loop, label, first.dtype, tuple(shape))


def _results(loop: Value, labels: Collection[Label]) -> Labelled:
    """Final carries and stacked rows."""
    length = iteration_count(loop) if any(x[0] != "carry" for x in labels) else 0
    return {
        x: final_carry(loop, x) if x[0] == "carry" else Stack(loop, x, length).rows()
        for x in labels
    }


def _labelled_step(carries: Labelled, updated: Values, rows: Values) -> Labelled:
    if len(updated) != len(carries):
        raise ArgumentError(f"the loop has {len(carries)} variables, but got {len(updated)} back")
    return labelled("carry", updated) | labelled("row", rows)


def _as_labels(axes: Collection[tuple[int, int]]) -> set[CarryAxis]:
    return {(("carry", number), axis) for number, axis in axes}


def while_loop(
    test: Callable[[Values], Value],
    step: Callable[[Values], Values],
    init: Values,
    *,
    open_axes: Collection[tuple[int, int]] = (),
    with_rows: bool = False,
) -> list[Value]:
    """`while test(carries): carries = step(carries)`.

    `open_axes` lists the (carry number, axis) pairs whose size may change. If `with_rows`, the step
    may give more values after the carries, which are stacked and follow the final carries.
    """
    loop = _LoopTracer(labelled("carry", init), _as_labels(open_axes))
    test_key, step_key = reserve_key(), reserve_key()

    def carries_in(parameters: Labelled) -> list[Value]:
        return [parameters[label] for label in loop.inputs]

    def step_body(parameters: Labelled) -> Labelled:
        values = step(carries_in(parameters))
        count = len(init) if with_rows else len(values)
        return _labelled_step(loop.inputs, values[:count], values[count:])

    try:
        body = loop.step(step_body, step_key)
    except SIZE_ERRORS as error:
        # The body is invalid for these sizes, like x[0] of an empty x, but it may never run.
        if with_rows or specialise_predicate(lambda: as_predicate(test(init)), error):
            raise
        return list(init)
    header = loop.region(lambda x: {TEST: as_predicate(test(carries_in(x)))}, test_key)
    labels = [*loop.inputs, *of_kind("row", body.results)]
    return list(_results(loop.control(WHILE, [header, body]), labels).values())


def labelled_scan(
    step: Body, inputs: Labelled, length: Size, reverse: bool, open_axes: Collection[CarryAxis] = ()
) -> Labelled:
    """A scan over labelled carries and slices. `step` returns the next carries, and any rows."""
    loop = _LoopTracer(inputs, open_axes)
    labels: list[Label] = []

    def recorded_step(parameters: Labelled) -> Labelled:
        results = step(parameters)
        labels[:] = results
        return results

    region = loop.step(recorded_step, reserve_key())
    return _results(loop.control(SCAN, [region], length=length, reverse=reverse), labels)


def scan(
    body: Callable[[list[Value], list[Value]], tuple[Values, Values]],
    init: Values,
    xs: Values,
    *,
    length: Size | None = None,
    reverse: bool = False,
    open_axes: Collection[tuple[int, int]] = (),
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
        return _labelled_step(carries, *body(list(carries.values()), list(slices.values())))

    slices = [p.respell(x, (length, *x.shape[1:])) for x in xs]
    inputs = labelled("carry", init) | labelled("slice", slices)
    results = labelled_scan(step, inputs, length, reverse, _as_labels(open_axes))
    return list(of_kind("carry", results).values()), list(of_kind("row", results).values())
