"""Reverse mode. Rules build ordinary primitives, so a gradient can be differentiated again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import nullcontext

from samediff import primitives as p
from samediff.core.dtypes import DIFFERENTIABLE, FLOAT32, DType
from samediff.core.errors import GradientError
from samediff.ir.regions import RESULT, inputs_of
from samediff.ir.value import Gradients, Labelled, Value, toposort
from samediff.shapes import shape_env
from samediff.transforms.autodiff.accumulation import accumulate, indexed_captures
from samediff.transforms.autodiff.control_flow import CONTROL_VJPS
from samediff.transforms.autodiff.reads_of_views import as_direct_read
from samediff.transforms.autodiff.straight_through import (
    in_floats,
    is_quantised,
    refuse_in_control_flow,
)


def gradients(
    seeds: Sequence[tuple[Value, Value]],
    wrt: Sequence[Value],
    *,
    through: Collection[DType] = DIFFERENTIABLE,
) -> list[Value]:
    """The vector-Jacobian product: one cotangent for each of `wrt`.

    `seeds` pairs each output with its cotangent. The result is the gradient of the sum of
    output * cotangent, with the cotangents held fixed. Gradients flow only through values whose
    dtype is in `through`.
    """
    active, quantised = set(wrt), set[Value]()
    path = []
    earliest = min((x.serial for x in wrt), default=0)
    for value in toposort((output for output, _ in seeds), since=earliest):
        if value.dtype not in through and is_quantised(value, active, quantised):
            quantised.add(value)
        if (value.dtype in through or value in quantised) and any(
            x in active for x in value.inputs
        ):
            active.add(value)
            path.append(value)

    cotangents: dict[Value, Value] = {}
    for output, cotangent in seeds:
        _accumulate(cotangents, output, cotangent)
    # The cotangents of each branch's or loop's results, which are pulled back together.
    result_cotangents: dict[Value, Labelled] = {}
    stops = set(wrt)
    for value in reversed(path):
        with value.blame.backward.active() if value.blame else nullcontext():
            if value in result_cotangents:
                refuse_in_control_flow(value, quantised)
                _pull_back_control(value, result_cotangents[value], cotangents, active)
            elif value in cotangents and value.primitive is RESULT:
                by_label = result_cotangents.setdefault(value.inputs[0], {})
                label, cotangent = value.attributes["label"], cotangents[value]
                if label in by_label:
                    cotangent = accumulate(
                        by_label[label], p.respell(cotangent, by_label[label].shape)
                    )
                by_label[label] = cotangent
            elif value in cotangents:
                _pull_back(value, cotangents, active, stops, quantised)
    return [cotangents[x] if x in cotangents else p.zeros_like(x) for x in wrt]


def _pull_back_control(
    value: Value, of_results: Labelled, cotangents: dict[Value, Value], active: set[Value]
) -> None:
    inputs = inputs_of(value)
    wanted = [label for label, x in inputs.items() if x in active and x.dtype in DIFFERENTIABLE]
    totals: Labelled = {}
    for label in indexed_captures(value) if shape_env.current().loop_variables else ():
        if label in wanted and inputs[label] in cotangents:
            totals[label] = cotangents.pop(inputs[label])
    found = CONTROL_VJPS[value.primitive](gradients, value, of_results, wanted, totals)
    for label, cotangent in (totals | found).items():
        _accumulate(cotangents, inputs[label], cotangent)


def _input_cotangents(value: Value, cotangent: Value) -> Gradients:
    rule = value.primitive.vjp
    if rule is None:
        raise GradientError(f"{value.primitive.name} has no derivative")
    return rule(cotangent, value, *value.inputs, **value.attributes)


def _pull_back(
    value: Value,
    cotangents: dict[Value, Value],
    active: set[Value],
    wrt: set[Value],
    quantised: set[Value],
) -> None:
    operands, grad = value.inputs, cotangents[value]
    if not quantised.isdisjoint(operands):
        value = in_floats(value)
    elif shape_env.current().loop_variables and (direct := as_direct_read(value, wrt)):
        base, value = direct
        operands = base, value.inputs[1]
    for x, cotangent in zip(operands, _input_cotangents(value, grad), strict=True):
        if cotangent is not None and x in active:
            _accumulate(cotangents, x, p.cast(cotangent, FLOAT32) if x in quantised else cotangent)


def _accumulate(cotangents: dict[Value, Value], x: Value, cotangent: Value) -> None:
    # Sizes that are equal when the program runs may still be spelled differently.
    cotangent = p.respell(cotangent, x.shape)
    cotangents[x] = accumulate(cotangents[x], cotangent) if x in cotangents else cotangent


def underivable_primitive(outputs: Sequence[Value]) -> str | None:
    """The name of a primitive with no VJP rule that a gradient of `outputs` would reach, if any."""
    seen = set(outputs)
    pending = [x for x in outputs if x.dtype in DIFFERENTIABLE]
    while pending:
        value = pending.pop()
        inputs = [x for x in value.inputs if x.dtype in DIFFERENTIABLE]
        if inputs and value.primitive.vjp is None and value.primitive.role != "control":
            return value.primitive.name
        if value.primitive in (p.STOP_GRADIENT, p.CUSTOM_VJP):
            inputs = inputs[1:]
        pending.extend(x for x in inputs if x not in seen)
        seen.update(inputs)
    return None
