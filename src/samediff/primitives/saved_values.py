"""What a loop's backward pass reads from stacks, rather than compute again.

Of a carry that is updated in place, a step saves the parts that it reads, so the backward pass
needs no copy of the whole for each iteration. A branch or an inner loop that reads such a carry
gives its parts as "saved" results too. The step saves those with the inner op's other results, and
so need not run that op again. Whatever no backward pass reads is dropped as dead.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.ir.regions import RESULT, inputs_of, of_kind, result, values_between, with_results
from samediff.ir.size_statements import STATEMENT, without_statements
from samediff.ir.value import Gradients, Label, Labelled, Region, Value, toposort
from samediff.primitives.control_flow import COND, COUNT, WHILE, iteration_count
from samediff.primitives.in_place import estimated_size, parts_read, unchanged_carries, versions
from samediff.primitives.shape_values import sizes_from_data
from samediff.primitives.stacking import Stack, local_axes, with_ragged_shapes
from samediff.shapes import shape_env

_COSTLY = {"cholesky", "dft", "inverse", "solve", "triangular_solve"}


@dataclass(frozen=True)
class _RuleOfResult:
    pull_back: Callable[[Value, Value], Value]

    def __call__(self, grad: Value, out: Value, x: Value) -> Gradients:
        return (self.pull_back(grad, out),)


def saved_result(result: Value, x: Value, pull_back: Callable[[Value, Value], Value]) -> Value:
    """`result`, which gives x the cotangent `pull_back(grad, result)`, and which a loop saves."""
    return p.custom_vjp(result, [x], _RuleOfResult(pull_back))


def with_saved_values(step: Region) -> Region:
    for label, carry in of_kind("carry", step.parameters).items():
        if versions(step, [label]).get(step.results[label]):
            limit = math.inf if local_axes(carry, step) else estimated_size(carry)
            step = _with_saved_parts(step, [label], limit)
    return _saving(step, _costly_values(step))


def _saving(region: Region, values: Iterable[Value]) -> Region:
    saved = of_kind("saved", region.results)
    new = [x for x in dict.fromkeys(values) if x not in saved.values()]
    labelled = {("saved", number): x for number, x in enumerate(new, len(saved))}
    results = without_statements(region.results) | labelled | of_kind(STATEMENT, region.results)
    return Region(region.parameters, results)


def _with_saved_parts(region: Region, labels: Collection[Label], limit: float) -> Region:
    """Saves what is read of these parameters, at any depth, if it is smaller than `limit`."""
    wholes = versions(region, labels)
    order = toposort(region.results.values())
    readers = [x for x in order if x.regions and any(each in wholes for each in x.inputs)]
    parts = parts_read(region, wholes)
    if sum(map(estimated_size, parts)) >= limit:
        return region

    def rebuilt() -> Labelled:
        # All is copied, since the order of the values tells which reads precede an update.
        copies: dict[Value, Value] = {}
        given: list[Value] = []
        for x in order:
            copy = copies[x] = x.with_inputs([copies[y] for y in x.inputs]) if x.inputs else x
            if x in readers:
                taken = [label for label, each in inputs_of(x).items() if each in wholes]
                copies[x] = _giving_parts(copy, taken, limit)
                given += _tape(copies[x])
            elif x.primitive is RESULT and x.inputs[0] in readers and x not in wholes:
                given.append(copy)
        parts[:] = [*(copies[x] for x in parts), *(x for x in given if estimated_size(x) < limit)]
        results = {label: copies[x] for label, x in region.results.items()}
        # As results for now, so that the sizes which they use stay bound.
        return results | {("part", number): x for number, x in enumerate(parts)}

    if readers:
        traced = with_results(region, rebuilt)
        kept = {label: x for label, x in traced.results.items() if label[0] != "part"}
        region = Region(region.parameters, kept)
    # A file format may not be able to stack rows of different shapes.
    if shape_env.current().is_export and any(local_axes(x, region) for x in parts):
        return region
    return _saving(region, parts)


def _giving_parts(control: Value, labels: Collection[Label], limit: float) -> Value:
    """The branch or loop, with "saved" results for what it reads of these inputs."""
    if control.primitive is COND:
        return _branch_giving_parts(control, labels, limit)
    step, ragged = with_ragged_shapes(_with_saved_parts(control.regions[-1], labels, limit))
    loop = control.with_regions([*control.regions[:-1], step])
    loop.attributes = {**loop.attributes, **({"ragged": ragged} if ragged else {})}
    return loop


def _branch_giving_parts(control: Value, labels: Collection[Label], limit: float) -> Value:
    sides = [_with_saved_parts(side, labels, limit) for side in control.regions]
    known = of_kind("saved", control.regions[0].results)
    results = [
        {k: x for k, x in side.results.items() if k[0] != "saved" or k in known} for side in sides
    ]
    resized = list(control.attributes.get("resized", ()))
    new = (
        (side, x)
        for side in sides
        for k, x in of_kind("saved", side.results).items()
        if k not in known
    )
    for number, (owner, x) in enumerate(new, len(known)):
        # Both sides must have the same results, so the other gives zeros.
        axes = local_axes(x, owner)
        zeros = p.full([0 if axis in axes else n for axis, n in enumerate(x.shape)], 0, x.dtype)
        resized += [("saved", number)] * bool(axes)
        for side, own in zip(sides, results, strict=True):
            given = own["saved", number] = x if side is owner else zeros
            if axes:
                own["saved_shape", number] = p.from_sizes(list(given.shape))
    branch = control.with_regions(
        Region(side.parameters, without_statements(own) | of_kind(STATEMENT, side.results))
        for side, own in zip(sides, results, strict=True)
    )
    branch.attributes = {**branch.attributes, **({"resized": tuple(resized)} if resized else {})}
    return branch


def _tape(control: Value) -> list[Value]:
    """The results that exist for the backward pass of a branch or loop."""
    if control.primitive is COND:
        shapes = of_kind("saved_shape", control.regions[0].results).items()
        found = [result(control, label, INT64, x.shape) for label, x in shapes]
        return [*found, *saved_by_branch(control).values()]
    kinds = "residual", "saved", "residual_shape", "saved_shape", "row_shape"
    labels = [label for label in control.regions[-1].results if label[0] in kinds]
    length = iteration_count(control)
    count = [result(control, COUNT, INT64, ())] if control.primitive is WHILE else []
    return [*count, *(Stack(control, label, length).contents() for label in labels)]


def saved_by_branch(branch: Value) -> Labelled:
    """A branch's "saved" results. Where its sides differ in a size, it gives the shape too."""
    then, otherwise = (side.results for side in branch.regions)
    found = {}
    for label, x in of_kind("saved", then).items():
        shape = x.shape
        if (of_shape := ("saved_shape", label[1])) in then:
            given = sizes_from_data(result(branch, of_shape, INT64, (x.ndim,)))
            each = zip(shape, otherwise[label].shape, given, strict=True)
            shape = tuple(a if a == b else size for a, b, size in each)
        found[label] = result(branch, label, x.dtype, shape)
    return found


def _costly_values(region: Region) -> list[Value]:
    """Those that vary by iteration: matmuls with any bias, solves, FFTs and `saved_result`s."""
    fixed = {*of_kind("outer", region.parameters), *unchanged_carries(region)}
    varying = [x for label, x in region.parameters.items() if label not in fixed]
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
        elif value.primitive.name in _COSTLY or isinstance(
            value.attributes.get("rule"), _RuleOfResult
        ):
            found[value] = None
    return [x for x in found if not local_axes(x, region)]
