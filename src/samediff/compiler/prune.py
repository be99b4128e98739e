"""Drops the results of branches and loops that nothing uses, and all that only those need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from samediff.primitives.loops import COUNT, TEST
from samediff.primitives.regions import RESULT, Label, Region, inputs_of
from samediff.primitives.value import Renew, Value, rebuild, values_behind


def prune(outputs: Sequence[Value]) -> list[Value]:
    order = values_behind(outputs)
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

    def remake(value: Value, renew: Renew) -> Value:
        kept = pruned.get(value, value)
        return kept.with_inputs(renew(kept.inputs))

    return rebuild((x for x in order if x in live), outputs, remake)


def _with_results(control: Value, used: set[Label]) -> Value:
    needed = used | {TEST}
    while True:
        regions = [_region_with(region, needed) for region in control.attributes["regions"]]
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


def _region_with(region: Region, needed: set[Label]) -> Region:
    labels = [label for label in region.results if label in needed]
    results = prune([region.results[label] for label in labels])
    read = set(values_behind(results))
    parameters = {label: x for label, x in region.parameters.items() if x in read}
    return Region(parameters, dict(zip(labels, results, strict=True)))
