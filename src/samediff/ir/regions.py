"""Regions: the closed primitive graphs that branches and loops hold.

Parameters, results and a control value's inputs go by labels rather than positions, so that what
is unused can be dropped without renumbering the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from samediff.core.dtypes import FLOAT64, DType
from samediff.ir.value import (
    Label,
    Labelled,
    Primitive,
    Region,
    Value,
    next_serial,
    replay,
    toposort,
)
from samediff.primitives.sources import PARAMETER, parameter
from samediff.shapes.sizes import Shape


def labelled(kind: str, values: Iterable[Value]) -> Labelled:
    return {(kind, number): value for number, value in enumerate(values)}


def of_kind(kind: str, values: Mapping[Label, Value]) -> Labelled:
    return {label: value for label, value in values.items() if label[0] == kind}


def made_from(sources: Sequence[Value], results: Iterable[Value]) -> dict[Value, None]:
    """The sources, and all between them and the results, inputs before their users."""
    found = dict.fromkeys(sources)
    for value in toposort(results, since=min((x.serial for x in sources), default=0)):
        if any(x in found for x in value.inputs):
            found[value] = None
    return found


def substituted(results: Labelled, replaced: Mapping[Value, Value]) -> Labelled:
    """The results, computed from other values in place of some of those behind them."""
    return replay(results, list(made_from(list(replaced), results.values())), dict(replaced))


class Tracer:
    """Traces the regions of one control value. What they close over becomes its "outer" inputs."""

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
        own = set(parameters.values())
        # What was made inside stays inside, so a branch not taken can neither cost nor fail.
        made = toposort(results.values(), since=start)
        inside = [x for x in made if x.primitive is not PARAMETER or x in own]
        # But a result of an outer loop, as a derivative rule may ask for, stays with that loop.
        inside = [x for x in inside if x.primitive is not RESULT or x.inputs[0].serial >= start]
        replaced = {x: x for x in own}
        known = set(inside)
        for x in (*(x for value in inside for x in value.inputs), *results.values()):
            is_literal = x.primitive.role == "source" and x.primitive is not PARAMETER
            if x not in known and x not in replaced and not is_literal:
                label = self._labels.setdefault(x, ("outer", len(self._labels)))
                replaced[x] = parameters[label] = parameter(x.dtype, x.shape)
        return Region(parameters, replay(results, inside, replaced))


def _interpreted(*arrays: Any, **attributes: Any) -> NoReturn:
    raise AssertionError("control flow is run by the back ends")


def control_primitive(name: str) -> Primitive:
    """Its derivative rule is in `autodiff`, since that differentiates its regions."""
    return Primitive(name, "control", _interpreted, None)


# One result of a control value, which has no elements of its own.
RESULT = control_primitive("result")


def control(
    primitive: Primitive, inputs: Labelled, regions: Sequence[Region], **more: Any
) -> Value:
    attributes = {"labels": tuple(inputs), "regions": tuple(regions), **more}
    # Typed as a float, so that gradients are followed through it.
    return Value(primitive, tuple(inputs.values()), FLOAT64, (), attributes)


def inputs_of(control: Value) -> Labelled:
    return dict(zip(control.attributes["labels"], control.inputs, strict=True))


def result(control: Value, label: Label, dtype: DType, shape: Shape) -> Value:
    return Value(RESULT, (control,), dtype, shape, {"label": label})
