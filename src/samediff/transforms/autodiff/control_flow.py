"""Derivative rules of branches and loops. Each computes most of its region again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, INT64, working_type
from samediff.core.errors import CapacityFailure
from samediff.ir.regions import inputs_of, labelled, made_from, of_kind, result, substituted
from samediff.ir.value import Label, Labelled, Primitive, Region, Value
from samediff.primitives.control_flow import (
    COND,
    COUNT,
    INDEX,
    SCAN,
    TEST,
    WHILE,
    branch,
    counted_loop,
    history_of,
    scan_result,
)
from samediff.shapes import shape_env
from samediff.transforms.autodiff.weight_gradients import split_products, summed_over_iterations


class Gradients(Protocol):
    def __call__(
        self, seeds: Sequence[tuple[Value, Value]], wrt: Sequence[Value]
    ) -> list[Value]: ...


def _pull_back(
    gradients: Gradients,
    region: Region,
    arguments: Labelled,
    seeds: Labelled,
    wanted: Collection[Label],
    known: Labelled,
) -> Labelled:
    """`known` has those results of the region that need not be computed again."""
    marked = arguments | {label: p.identity(arguments[label]) for label in wanted}
    results = region.inline(marked)
    pairs = [(results[label], seed) for label, seed in seeds.items()]
    shares = dict(zip(wanted, gradients(pairs, [marked[label] for label in wanted]), strict=True))
    return (
        substituted(shares, {results[label]: x for label, x in known.items()}) if known else shares
    )


def _cond_rule(
    gradients: Gradients, made: Value, seeds: Labelled, wanted: Collection[Label]
) -> Labelled:
    inputs = inputs_of(made)

    def side(region: Region) -> Callable[[], Labelled]:
        return lambda: _pull_back(gradients, region, inputs, seeds, wanted, {})

    then, otherwise = map(side, made.regions)
    return branch(inputs[TEST], then, otherwise)


def _float_sources(region: Region) -> dict[Label, set[Label]]:
    """For each result, the parameters that a gradient of it may reach."""
    labels = {x: label for label, x in region.parameters.items()}
    sources = {}
    for label, value in region.results.items():
        seen: set[Value] = set()
        pending = [value]
        while pending:
            x = pending.pop()
            if x not in seen and x.dtype in FLOATS and x.primitive is not p.STOP_GRADIENT:
                seen.add(x)
                pending.extend(x.inputs)
        sources[label] = {labels[x] for x in seen if x in labels}
    return sources


def _on_the_path(
    region: Region, seeded: Collection[Label], wanted: Collection[Label]
) -> set[Label]:
    """The inputs that depend on a wanted one and reach a seeded result, over any iterations.

    Others must be left out: pulling a zero back through an infinite slope would give NaN.
    """
    sources = _float_sources(region)
    active, reaching = set(wanted), set(seeded)
    while more := {x for x in of_kind("carry", region.results) if sources[x] & active} - active:
        active |= more
    while more := {x for label in reaching for x in sources.get(label, ())} - reaching:
        reaching |= more
    return active & reaching


def _scan_rule(
    gradients: Gradients, made: Value, seeds: Labelled, wanted: Collection[Label]
) -> Labelled:
    """A scan the other way, which carries the gradients of the carries and sums those of outers."""
    inputs = inputs_of(made)
    (region,) = made.regions
    path = _on_the_path(region, seeds, wanted)
    moving = [label for label in inputs if label in path]
    # The new scan's labels for the gradients that it carries, the forward values and the seeds.
    carried = {x: ("carry", i) for i, x in enumerate(moving) if x[0] != "slice"}
    given = {x: scan_result(made, history_of(x)) for x in of_kind("carry", inputs)} | of_kind(
        "slice", inputs
    )
    products = {x: scan_result(made, x) for x in of_kind("product", region.results)}
    stacked_seeds = {label: seed for label, seed in seeds.items() if label[0] != "carry"}
    stacks = [*given.values(), *products.values(), *stacked_seeds.values()]
    slices = labelled("slice", stacks)
    length, reverse = made.attributes["length"], made.attributes["reverse"]
    # Otherwise some rows are undefined.
    visits_all = (count := inputs[COUNT].contents) is not None and count.item() == length
    # The outer value that each pair of stacked factors belongs to.
    owners: list[Label] = []

    def step(parameters: Labelled) -> Labelled:
        rows = (parameters[label] for label in slices)
        own, known, own_seeds = (
            {x: next(rows) for x in each} for each in (given, products, stacked_seeds)
        )
        own_seeds |= {x: parameters[new] for x, new in carried.items() if x[0] == "carry"}
        arguments = inputs | own | {INDEX: parameters[INDEX]}
        shares = _pull_back(gradients, region, arguments, own_seeds, moving, known)
        varying = made_from(list(parameters.values()), shares.values()) if visits_all else {}
        results = {}
        for x, share in shares.items():
            if x[0] != "outer":
                results[carried.get(x, ("row", x[1]))] = share
                continue
            terms, hoisted = split_products(share, varying)
            total = parameters[carried[x]]
            results[carried[x]] = sum((p.cast(term, total.dtype) for term in terms), total)
            for product in hoisted:
                results |= {
                    ("left", len(owners)): product.left,
                    ("right", len(owners)): product.right,
                }
                owners.append(x)
        return results

    start = {
        new: seeds[x] if x in seeds else _nothing_yet(x, inputs[x]) for x, new in carried.items()
    }
    found = counted_loop(step, start | slices, inputs[COUNT], length, not reverse)
    for number, x in enumerate(owners):
        found[carried[x]] += summed_over_iterations(found["left", number], found["right", number])
    return {
        x: p.cast(found[carried.get(x, ("row", x[1]))], inputs[x].dtype)
        for x in moving
        if x in wanted
    }


def _nothing_yet(label: Label, x: Value) -> Value:
    """The sum over iterations for an outer half float is kept in float32."""
    return p.full(x.shape, 0, working_type(x.dtype) if label[0] == "outer" else x.dtype)


def _while_rule(
    gradients: Gradients, made: Value, seeds: Labelled, wanted: Collection[Label]
) -> Labelled:
    """Run the loop again as a scan of as many steps, and differentiate that.

    Its histories have a length that the runtime raises, and then starts over, when it is too small.
    """
    inputs = inputs_of(made)
    capacity = shape_env.current().new_capacity()
    count = result(made, COUNT, INT64, ())
    count = p.checked(count, count <= p.from_sizes(capacity.size), CapacityFailure.of(capacity))
    marked = inputs | {label: p.identity(inputs[label]) for label in wanted}
    _, region = made.regions
    finals = counted_loop(
        lambda parameters: region.inline(marked | parameters),
        of_kind("carry", marked),
        count,
        capacity.size,
        False,
    )
    pairs = [(finals[label], seed) for label, seed in seeds.items()]
    return dict(zip(wanted, gradients(pairs, [marked[label] for label in wanted]), strict=True))


Rule = Callable[[Gradients, Value, Labelled, Collection[Label]], Labelled]
RULES: Mapping[Primitive, Rule] = {COND: _cond_rule, SCAN: _scan_rule, WHILE: _while_rule}
