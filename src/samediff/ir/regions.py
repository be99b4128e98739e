"""Builds regions, the closed primitive graphs that are the bodies of branches and loops.

A branch or loop is one *control value*, which holds its regions. Each of its outputs is a `result`
value that reads it. Parameters, results and the control value's inputs are identified by labels
rather than positions, so unused ones can be dropped without renumbering the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from samediff.core.dtypes import FLOAT64, DType
from samediff.ir.value import (
    PARAMETER,
    Label,
    Labelled,
    Primitive,
    Region,
    Value,
    next_serial,
    parameter,
    replay,
    toposort,
)
from samediff.shapes.sizes import Shape


def labelled(kind: str, values: Iterable[Value]) -> Labelled:
    return {(kind, number): value for number, value in enumerate(values)}


def of_kind(kind: str, values: Mapping[Label, Value]) -> Labelled:
    return {label: value for label, value in values.items() if label[0] == kind}


def values_between(sources: Sequence[Value], results: Iterable[Value]) -> dict[Value, None]:
    """The sources, and the values on any path from them to the results, in topological order."""
    found = dict.fromkeys(sources)
    for value in toposort(results, since=min((x.serial for x in sources), default=0)):
        if any(x in found for x in value.inputs):
            found[value] = None
    return found


def substitute(results: Labelled, replaced: Mapping[Value, Value]) -> Labelled:
    """The results, rebuilt with each key of `replaced` swapped for its value."""
    return replay(results, list(values_between(list(replaced), results.values())), dict(replaced))


class Tracer:
    """Traces the regions of one control value. Captured values become its "outer" inputs."""

    def __init__(self) -> None:
        self._labels: dict[Value, Label] = {}

    @property
    def outer(self) -> Labelled:
        return {label: value for value, label in self._labels.items()}

    def trace(
        self, types: Mapping[Label, tuple[DType, Shape]], build: Callable[[Labelled], Labelled]
    ) -> Region:
        start = next_serial()
        parameters = {label: parameter(*each) for label, each in types.items()}
        results = build(dict(parameters))
        own_parameters = set(parameters.values())
        # Values created by `build` stay in the region, so a branch not taken costs nothing and
        # cannot fail.
        created = toposort(results.values(), since=start)
        inside = [x for x in created if x.primitive is not PARAMETER or x in own_parameters]
        # The exception is a new result of an outer loop, which a VJP rule may create.
        inside = [x for x in inside if x.primitive is not RESULT or x.inputs[0].serial >= start]
        replaced = {x: x for x in own_parameters}
        known = set(inside)
        for x in (*(x for value in inside for x in value.inputs), *results.values()):
            is_literal = x.primitive.role == "source" and x.primitive is not PARAMETER
            if x not in known and x not in replaced and not is_literal:
                label = self._labels.setdefault(x, ("outer", len(self._labels)))
                replaced[x] = parameters[label] = parameter(x.dtype, x.shape)
        return Region(parameters, replay(results, inside, replaced))


def _no_reference(*arrays: Any, **attributes: Any) -> NoReturn:
    raise AssertionError("control flow is run by the back ends")


def control_primitive(name: str) -> Primitive:
    """A primitive with regions. Its VJP rule, if any, is in `transforms/autodiff`."""
    return Primitive(name, "control", _no_reference, None)


# One result of a control value, which has no elements of its own.
RESULT = control_primitive("result")


def control(
    primitive: Primitive, inputs: Labelled, regions: Sequence[Region], **extra: Any
) -> Value:
    """A control value, with its labelled inputs and its regions."""
    attributes = {"labels": tuple(inputs), "regions": tuple(regions), **extra}
    # Typed as a float, so that autodiff treats it as differentiable.
    return Value(primitive, tuple(inputs.values()), FLOAT64, (), attributes)


def inputs_of(control: Value) -> Labelled:
    return dict(zip(control.attributes["labels"], control.inputs, strict=True))


def result(control: Value, label: Label, dtype: DType, shape: Shape) -> Value:
    return Value(RESULT, (control,), dtype, shape, {"label": label})
