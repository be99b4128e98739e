"""Forward mode: pushes tangents from inputs to outputs, and stores nothing for a backward pass.

Most primitives state only a VJP rule. That is linear in its cotangent, so the JVP is its transpose.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext

from samediff import primitives as p
from samediff.core.dtypes import DIFFERENTIABLE
from samediff.core.errors import GradientError
from samediff.ir.regions import RESULT, inputs_of, instantiate, of_kind, values_between
from samediff.ir.value import Gradients, Label, Labelled, Region, Value, toposort
from samediff.primitives.control_flow import COND, INDEX, TEST, branch, iteration_count
from samediff.primitives.loops import labelled_scan
from samediff.primitives.quantization import QUANTIZE
from samediff.transforms.autodiff.control_flow import active_inputs, float_sources
from samediff.transforms.autodiff.reverse import gradients

Seeds = Sequence[tuple[Value, Value]]


def tangents(seeds: Seeds, outputs: Sequence[Value]) -> list[Value]:
    """The Jacobian-vector product: a tangent for each output. `seeds` pairs inputs with theirs."""
    order = list(values_between([x for x, _ in seeds], outputs))
    if any(map(_needs_reverse_mode, order)):
        dummies = [p.identity(p.zeros_like(x)) for x in outputs]
        cotangents = gradients(list(zip(outputs, dummies, strict=True)), [x for x, _ in seeds])
        return gradients([(x, t) for x, (_, t) in zip(cotangents, seeds, strict=True)], dummies)

    found: dict[Value, Value] = {}
    missing: dict[Value, GradientError] = {}

    def add(x: Value, tangent: Value | None) -> None:
        if tangent is not None:
            tangent = p.respell(tangent, x.shape)
            found[x] = found[x] + tangent if x in found else tangent

    for x, tangent in seeds:
        add(x, tangent)
    results: defaultdict[Value, list[Value]] = defaultdict(list)
    for x in (x for x in order if x.primitive is RESULT and x.dtype in DIFFERENTIABLE):
        results[x.inputs[0]].append(x)
    for value in sorted(order, key=lambda x: x.serial):
        given = [found.get(x) for x in value.inputs]
        if value.dtype not in DIFFERENTIABLE or all(x is None for x in given):
            continue
        with value.blame.backward.active() if value.blame else nullcontext():
            if value.regions:
                of_results = _control_tangents(value, given, results[value])
                for x in results[value]:
                    add(x, of_results.get(x.attributes["label"]))
            else:
                try:
                    add(value, _tangent(value, given))
                except GradientError as error:
                    # It matters only if it is read, as it is not under a custom VJP.
                    found[value] = p.identity(p.zeros_like(value))
                    missing[found[value]] = error
    wanted = [found[x] if x in found else p.zeros_like(x) for x in outputs]
    for x in toposort(wanted) if missing else ():
        if x in missing:
            raise missing[x]
    return wanted


def _needs_reverse_mode(value: Value) -> bool:
    """Only reverse mode follows quantised integers, and values whose shapes a loop changes."""
    return value.primitive is QUANTIZE or not {"resized", "ragged"}.isdisjoint(value.attributes)


def _tangent(value: Value, given: Gradients) -> Value | None:
    primitive, inputs, attributes = value.primitive, value.inputs, value.attributes
    if callable(primitive.jvp):
        return primitive.jvp(given, value, *inputs, **attributes)
    if primitive.jvp == "linear":
        operands = [
            (p.zeros_like(x) if x.dtype in DIFFERENTIABLE else x) if tangent is None else tangent
            for x, tangent in zip(inputs, given, strict=True)
        ]
        return value.with_inputs(operands)
    if primitive.vjp is None:
        raise GradientError(f"{primitive.name} has no derivative")
    active = {i: tangent for i, tangent in enumerate(given) if tangent is not None}
    if primitive.role == "elementwise" and all(x.dtype == value.dtype for x in active.values()):
        # Each partial derivative is a diagonal matrix, which is its own transpose.
        partials = (primitive.vjp(x, value, *inputs, **attributes)[i] for i, x in active.items())
        terms = [x for x in partials if x is not None]
        return sum(terms[1:], terms[0]) if terms else None
    dummy = p.identity(p.zeros_like(value))
    cotangents = primitive.vjp(dummy, value, *inputs, **attributes)
    pairs = [(x, tangent) for i, tangent in active.items() if (x := cotangents[i]) is not None]
    return gradients(pairs, [dummy])[0] if pairs else None


def _control_tangents(op: Value, given: Gradients, results: Sequence[Value]) -> Labelled:
    """The tangents of those results that depend on the given ones."""
    seeds = {k: x for k, x in zip(inputs_of(op), given, strict=True) if x is not None}
    wanted = list(dict.fromkeys(x.attributes["label"] for x in results))
    return (_cond_jvp if op.primitive is COND else _loop_jvp)(op, seeds, wanted)


def _reached(region: Region, wanted: Sequence[Label], active: Collection[Label]) -> list[Label]:
    sources = float_sources(region)
    return [label for label in wanted if not sources[label].isdisjoint(active)]


def _push_forward(
    region: Region, arguments: Labelled, seeds: Mapping[Label, Value], wanted: Sequence[Label]
) -> tuple[Labelled, Labelled]:
    """A region's results, and the tangents of the `wanted` ones."""
    marked = arguments | {label: p.identity(arguments[label]) for label in seeds}
    results = instantiate(region, marked)
    found = tangents([(marked[k], x) for k, x in seeds.items()], [results[k] for k in wanted])
    return results, dict(zip(wanted, found, strict=True))


def _cond_jvp(op: Value, seeds: Labelled, wanted: Sequence[Label]) -> Labelled:
    inputs = inputs_of(op)
    reached = {label for region in op.regions for label in _reached(region, wanted, seeds)}
    labels = {label: ("value", n) for n, label in enumerate(x for x in wanted if x in reached)}

    def side(region: Region) -> Callable[[], Labelled]:
        def build() -> Labelled:
            _, found = _push_forward(region, inputs, seeds, list(labels))
            return {labels[label]: x for label, x in found.items()}

        return build

    results = branch(inputs[TEST], *map(side, op.regions))
    return {label: results[new] for label, new in labels.items()}


def _loop_jvp(op: Value, seeds: Labelled, wanted: Sequence[Label]) -> Labelled:
    """A scan that carries each active carry's tangent beside it."""
    inputs, region = inputs_of(op), op.regions[-1]
    active = active_inputs(region, wanted, seeds)
    own = of_kind("carry", inputs) | of_kind("slice", inputs)
    offset = 1 + max((number for _, number in own), default=0)
    # The new scan's label for the tangent of each carry and slice, and of each stacked result.
    beside = {(kind, n): (kind, n + offset) for kind, n in own if (kind, n) in active}
    stacked = _reached(region, [x for x in wanted if x[0] != "carry"], active)
    given = {x: new for x, new in beside.items() if x[0] == "carry"}
    given |= {x: ("row", number) for number, x in enumerate(stacked)}
    captured = {label: x for label, x in seeds.items() if label in active and label not in own}

    def step(parameters: Labelled) -> Labelled:
        arguments = inputs | {label: parameters[label] for label in (*own, INDEX)}
        varying = {label: parameters[new] for label, new in beside.items()}
        results, found = _push_forward(region, arguments, captured | varying, list(given))
        return of_kind("carry", results) | {given[label]: x for label, x in found.items()}

    first = {new: seeds[x] if x in seeds else p.zeros_like(own[x]) for x, new in beside.items()}
    outputs = labelled_scan(
        step, own | first, iteration_count(op), op.attributes.get("reverse", False)
    )
    return {label: outputs[new] for label, new in given.items()}
