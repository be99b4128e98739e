"""Dead result elimination: drops the unused results of branches and loops, and their operands.

    a, b = scan(lambda a, b: (a + 1, b * 2))    becomes    a = scan(lambda a: a + 1)
    return a

Other dead values need no pass, since a graph is only what its outputs reach.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from samediff.ir.regions import RESULT, inputs_of, of_kind, with_statements
from samediff.ir.size_statements import CHECK_SIZES, STATEMENT, is_statement, symbols_of
from samediff.ir.traversal import Remap, rebuild
from samediff.ir.value import Label, Region, Value, toposort
from samediff.primitives.control_flow import COUNT, TEST


def eliminate_dead_results(outputs: Sequence[Value]) -> list[Value]:
    """The same results, with the size statements that they still need."""
    results = [x for x in outputs if not is_statement(x)]
    if len(results) == len(outputs):
        return _pruned(outputs)
    # A symbol is needed only if a live value uses it, and its operand may make more values live.
    needed = [x for x in outputs if x.primitive is CHECK_SIZES]
    while True:
        pruned = _pruned([*results, *needed])
        used = symbols_of(toposort(pruned))
        statements = filter(is_statement, outputs)
        more = [x for x in statements if x in needed or x.attributes["symbol"] in used]
        if len(more) == len(needed):
            return pruned
        needed = more


def _pruned(outputs: Sequence[Value]) -> list[Value]:
    order = toposort(outputs)
    if not any(value.primitive is RESULT for value in order):
        return list(outputs)
    # Backwards, since pruning one loop frees results of earlier ones.
    live = set(outputs)
    used: defaultdict[Value, set[Label]] = defaultdict(set)
    pruned: dict[Value, Value] = {}
    for value in reversed(order):
        if value in live:
            if value.primitive is RESULT:
                used[value.inputs[0]].add(value.attributes["label"])
            elif value in used:
                pruned[value] = _with_results(value, used[value])
            live.update(pruned.get(value, value).inputs)

    def remake(value: Value, remap: Remap) -> Value:
        kept = pruned.get(value, value)
        return kept.with_inputs(remap(kept.inputs))

    return rebuild((x for x in order if x in live), outputs, remake)


def _with_results(control: Value, used: set[Label]) -> Value:
    """The branch or loop with only the `used` results, and the carries that those depend on."""
    needed = used | {TEST}
    while True:
        regions = [_region_with_results(region, needed) for region in control.regions]
        read = {label for region in regions for label in region.parameters}
        carried = {label for label in read if label[0] == "carry"}
        if carried <= needed:
            break
        needed |= carried
    wanted = read | {label for label in needed if label[0] == "carry"} | {TEST, COUNT}
    inputs = {label: x for label, x in inputs_of(control).items() if label in wanted}
    pruned = control.with_inputs(list(inputs.values()))
    pruned.attributes = {**control.attributes, "labels": tuple(inputs), "regions": tuple(regions)}
    return pruned


def _region_with_results(region: Region, needed: set[Label]) -> Region:
    labels = [label for label in region.results if label in needed]
    statements = of_kind(STATEMENT, region.results).values()
    outputs = eliminate_dead_results([*(region.results[label] for label in labels), *statements])
    read = set(toposort(outputs))
    parameters = {label: x for label, x in region.parameters.items() if x in read}
    return Region(parameters, with_statements(labels, outputs))
