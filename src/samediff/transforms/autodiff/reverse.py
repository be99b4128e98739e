"""Reverse mode. Rules build ordinary primitives, so a gradient can be differentiated again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import nullcontext

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, DType
from samediff.core.errors import GradientError
from samediff.ir.regions import RESULT, inputs_of
from samediff.ir.value import Labelled, Value, toposort
from samediff.transforms.autodiff.control_flow import RULES


def gradients(
    seeds: Sequence[tuple[Value, Value]],
    wrt: Sequence[Value],
    *,
    through: Collection[DType] = FLOATS,
) -> list[Value]:
    """The gradient of the sum of target * seed, over (target, fixed seed) pairs, for each of `wrt`.

    Gradients flow only through values whose dtype is in `through`.
    """
    active = set(wrt)
    path = []
    for value in toposort(
        (target for target, _ in seeds), since=min((x.serial for x in wrt), default=0)
    ):
        if value.dtype in through and any(x in active for x in value.inputs):
            active.add(value)
            path.append(value)

    found: dict[Value, Value] = {}
    for target, seed in seeds:
        _accumulate(found, target, seed)
    # The gradients of each branch's or loop's results, which are pulled back together.
    of_results: dict[Value, Labelled] = {}
    for value in reversed(path):
        with value.blame.backward.active() if value.blame else nullcontext():
            if value in of_results:
                _pull_back_control(value, of_results[value], found, active)
            elif value in found and value.primitive is RESULT:
                seeds_of = of_results.setdefault(value.inputs[0], {})
                label, share = value.attributes["label"], found[value]
                seeds_of[label] = seeds_of[label] + share if label in seeds_of else share
            elif value in found:
                _pull_back(value, found, active)
    return [found[x] if x in found else p.zeros_like(x) for x in wrt]


def _pull_back_control(
    value: Value, seeds: Labelled, found: dict[Value, Value], active: set[Value]
) -> None:
    inputs = inputs_of(value)
    wanted = [label for label, x in inputs.items() if x in active and x.dtype in FLOATS]
    for label, share in RULES[value.primitive](gradients, value, seeds, wanted).items():
        _accumulate(found, inputs[label], share)


def _pull_back(value: Value, found: dict[Value, Value], active: set[Value]) -> None:
    rule = value.primitive.vjp
    if rule is None:
        raise GradientError(f"{value.primitive.name} has no derivative")
    shares = rule(found[value], value, *value.inputs, **value.attributes)
    for x, share in zip(value.inputs, shares, strict=True):
        if share is not None and x in active:
            _accumulate(found, x, share)


def _accumulate(found: dict[Value, Value], x: Value, share: Value) -> None:
    # Sizes that a guard found equal may still be spelled differently.
    share = p.reshape(share, x.shape)
    found[x] = found[x] + share if x in found else share


def underivable_primitive(outputs: Sequence[Value]) -> str | None:
    """The name of a primitive without a rule that a gradient of `outputs` would have to cross."""
    seen = set(outputs)
    pending = [x for x in outputs if x.dtype in FLOATS]
    while pending:
        value = pending.pop()
        inputs = [x for x in value.inputs if x.dtype in FLOATS]
        if inputs and value.primitive.vjp is None and value.primitive.role != "control":
            return value.primitive.name
        if value.primitive in (p.STOP_GRADIENT, p.CUSTOM_VJP):
            inputs = inputs[1:]
        pending.extend(x for x in inputs if x not in seen)
        seen.update(inputs)
    return None
