"""VJP rules of branches and loops. Each recomputes most of its region in the backward pass.

A rule's `totals` are the cotangents so far of some captured values, and its results include them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from samediff import primitives as p
from samediff.core.dtypes import DIFFERENTIABLE, INTEGERS, working_type
from samediff.ir.regions import (
    RESULT,
    inputs_of,
    instantiate,
    labelled,
    of_kind,
    substitute,
    values_between,
)
from samediff.ir.size_statements import STATEMENT, symbols_of
from samediff.ir.value import Label, Labelled, Primitive, Region, Value, next_serial, toposort
from samediff.primitives.control_flow import COND, INDEX, SCAN, TEST, WHILE, branch, iteration_count
from samediff.primitives.in_place import unchanged_carries
from samediff.primitives.loops import final_carry, labelled_scan, residual_label, resized_axes
from samediff.primitives.quantization import QUANTIZE
from samediff.primitives.saved_values import saved_by_branch
from samediff.primitives.stacking import Stack
from samediff.shapes import shape_env
from samediff.shapes.sizes import Symbol, symbols_in
from samediff.transforms.autodiff.accumulation import add_to_running_sum, indexed_further_in
from samediff.transforms.autodiff.weight_gradients import (
    split_products,
    summed_factor,
    summed_over_iterations,
)

# The type of `reverse.gradients`, which is passed in so that the rules can recurse.
GradientFunction = Callable[[Sequence[tuple[Value, Value]], Sequence[Value]], list[Value]]


def _pull_back(
    gradients: GradientFunction,
    region: Region,
    arguments: Labelled,
    cotangents: Labelled,
    wanted: Collection[Label],
    totals: Labelled,
    saved: Labelled,
) -> Labelled:
    """The cotangents of a region's `wanted` arguments. `saved` results are not recomputed."""
    statements = shape_env.current().statements
    first, start = len(statements), next_serial()
    marked = arguments | {label: p.identity(arguments[label]) for label in wanted}
    results = instantiate(region, marked)
    pairs = [(marked[label], total) for label, total in totals.items()]
    pairs += [(results[label], cotangent) for label, cotangent in cotangents.items()]
    found = dict(zip(wanted, gradients(pairs, [marked[label] for label in wanted]), strict=True))
    # A size statement that still read the recomputed value would keep all of its operands alive.
    own = labelled(STATEMENT, statements[first:])
    known = {_identity(results[label]): x for label, x in saved.items()}
    values = toposort((found | own).values(), since=start)
    replaced = {x: p.respell(known[key], x.shape) for x in values if (key := _identity(x)) in known}
    # Without the marks, a second derivative sees which captured values are indexed.
    replaced |= {marked[label]: arguments[label] for label in wanted}
    found = substitute(found | own, replaced)
    statements[first:] = [found.pop(label) for label in own]
    return found


def _identity(x: Value) -> Hashable:
    """The same for all the values that read one result of a branch or loop."""
    return (x.inputs[0], x.attributes["label"]) if x.primitive is RESULT else x


def _cond_vjp(
    gradients: GradientFunction,
    op: Value,
    cotangents: Labelled,
    wanted: Collection[Label],
    totals: Labelled,
) -> Labelled:
    inputs, saved = inputs_of(op), saved_by_branch(op)

    def side(region: Region) -> Callable[[], Labelled]:
        return lambda: _pull_back(gradients, region, inputs, cotangents, wanted, totals, saved)

    then, otherwise = map(side, op.regions)
    return branch(inputs[TEST], then, otherwise)


def float_sources(region: Region) -> dict[Label, set[Label]]:
    """For each result, the parameters that a gradient of it may reach."""
    labels = {x: label for label, x in region.parameters.items()}
    has_quantised = any(x.primitive is QUANTIZE for x in toposort(region.results.values()))
    through = DIFFERENTIABLE | INTEGERS if has_quantised else DIFFERENTIABLE
    sources = {}
    for label, value in region.results.items():
        seen: set[Value] = set()
        pending = [value]
        while pending:
            x = pending.pop()
            if x not in seen and x.dtype in through and x.primitive is not p.STOP_GRADIENT:
                seen.add(x)
                pending.extend(x.inputs)
        sources[label] = {labels[x] for x in seen if x in labels}
    return sources


def active_inputs(
    region: Region, differentiated: Collection[Label], wanted: Collection[Label]
) -> set[Label]:
    """The inputs on a path, over any iterations, from a wanted input to a differentiated result.

    Others must be left out: a zero cotangent times an infinite partial derivative would give NaN.
    """
    sources = float_sources(region)
    active, reaching = set(wanted), set(differentiated)
    while more := {x for x in of_kind("carry", region.results) if sources[x] & active} - active:
        active |= more
    while more := {x for label in reaching for x in sources.get(label, ())} - reaching:
        reaching |= more
    return active & reaching


def _loop_vjp(
    gradients: GradientFunction,
    op: Value,
    cotangents: Labelled,
    wanted: Collection[Label],
    totals: Labelled,
) -> Labelled:
    """A reversed scan that carries the carries' cotangents, and sums those of captured values."""
    inputs = inputs_of(op)
    region, length = op.regions[-1], iteration_count(op)
    path = active_inputs(region, cotangents, wanted)
    active = [label for label in inputs if label in path]
    # The backward scan carries the cotangents of carries and captured values. Its slices are the
    # forward inputs of each iteration, the saved values, and the cotangents of stacked results.
    carry_labels = {x: ("carry", i) for i, x in enumerate(active) if x[0] != "slice"}
    # A carry that the loop does not change counts as captured.
    captured = {*of_kind("outer", inputs), *unchanged_carries(region)}
    carries = [x for x in of_kind("carry", inputs) if x not in captured]
    primals = {x: Stack(op, residual_label(x), length).scanned() for x in carries}
    primals |= {label: ([x], next) for label, x in of_kind("slice", inputs).items()}
    kept = {x: Stack(op, x, length).scanned() for x in of_kind("saved", region.results)}
    stacked = {
        label: Stack(op, label, length).scanned(x)
        for label, x in cotangents.items()
        if label[0] != "carry"
    }
    groups = primals, kept, stacked
    slices = labelled("slice", (x for group in groups for own, _ in group.values() for x in own))
    outer_symbols = symbols_of(op.inputs)
    # The sums that the step's own branches and loops continue.
    tables = indexed_further_in(region)
    continued = [x for x in active if x in captured and region.parameters.get(x) in tables]
    # The captured value that each pair of stacked factors belongs to.
    owners: list[Label] = []
    biases: list[Label] = []

    def step(parameters: Labelled) -> Labelled:
        owners.clear()
        biases.clear()
        rows = (parameters[label] for label in slices)
        step_primals, saved, step_cotangents = (
            {label: read(rows) for label, (_, read) in group.items()} for group in groups
        )
        step_cotangents |= {x: parameters[new] for x, new in carry_labels.items() if x in carries}
        arguments = inputs | step_primals | {INDEX: parameters[INDEX]}
        sums = {x: parameters[carry_labels[x]] for x in continued}
        input_cotangents = _pull_back(
            gradients, region, arguments, step_cotangents, active, sums, saved
        )
        sources = list(parameters.values())
        between = values_between(sources, input_cotangents.values())
        varying = {x for x in between if _keeps_its_shape(x, outer_symbols)}
        split = {x: split_products(input_cotangents[x], varying) for x in active if x in captured}
        products = [product for _, hoisted in split.values() for product in hoisted]
        results = {}
        for x, cotangent in input_cotangents.items():
            if x not in captured:
                results[carry_labels.get(x, ("row", x[1]))] = cotangent
                continue
            terms, hoisted = split[x]
            if x not in continued and (factor := summed_factor(cotangent, products)) is not None:
                terms, results["bias", len(biases)] = [], factor
                biases.append(x)
            total = terms.pop() if x in continued else parameters[carry_labels[x]]
            results[carry_labels[x]] = functools.reduce(add_to_running_sum, terms, total)
            for left, right in hoisted:
                results |= {("left", len(owners)): left, ("right", len(owners)): right}
                owners.append(x)
        return results

    init = {
        new: _first_cotangent(op, x, cotangents | totals, x in captured)
        for x, new in carry_labels.items()
    }
    open_axes = {(carry_labels[x], axis) for x, axis in resized_axes(op) if x in carry_labels}
    reverse = not op.attributes.get("reverse", False)
    outputs = labelled_scan(step, init | slices, length, reverse, open_axes)
    for number, x in enumerate(owners):
        left, right = outputs["left", number], outputs["right", number]
        outputs[carry_labels[x]] += summed_over_iterations(left, right)
    for number, x in enumerate(biases):
        total = p.reduce("sum", outputs["bias", number], [0, 1])
        outputs[carry_labels[x]] += p.respell(total, outputs[carry_labels[x]].shape)
    return {
        x: p.cast(outputs[carry_labels.get(x, ("row", x[1]))], inputs[x].dtype)
        for x in active
        if x in wanted
    }


def _keeps_its_shape(x: Value, outer_symbols: set[Symbol]) -> bool:
    """Whether a value in a loop has only sizes that are known outside it."""
    own = (symbol for size in x.shape for symbol in symbols_in(size))
    return all(symbol.known == "before" or symbol in outer_symbols for symbol in own)


def _first_cotangent(op: Value, label: Label, cotangents: Labelled, is_captured: bool) -> Value:
    """What the backward scan starts from. A captured half float's sum is kept in float32."""
    x = inputs_of(op)[label]
    dtype = working_type(x.dtype) if is_captured else x.dtype
    if label in cotangents:
        return p.cast(cotangents[label], dtype)
    return p.full((x if is_captured else final_carry(op, label)).shape, 0, dtype)


Rule = Callable[[GradientFunction, Value, Labelled, Collection[Label], Labelled], Labelled]
CONTROL_VJPS: Mapping[Primitive, Rule] = {COND: _cond_vjp, SCAN: _loop_vjp, WHILE: _loop_vjp}
