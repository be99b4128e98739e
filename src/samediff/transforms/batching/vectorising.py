"""Rewrites a region for one example into one for `count` examples at once.

    y = tanh(x @ w)    with x of (k,) becomes the same with x of (count, k)

A value is *mapped* if it differs among the examples. It then has them along a new first axis.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from samediff import primitives as p
from samediff.ir.batching import with_batch_axis
from samediff.ir.regions import RESULT, inputs_of, of_kind, values_between, with_results
from samediff.ir.size_statements import STATEMENT, is_statement
from samediff.ir.value import Label, Labelled, Region, Value
from samediff.primitives.control_flow import COND, TEST
from samediff.primitives.loops import scan
from samediff.shapes.sizes import Size
from samediff.transforms.batching import divergence


class SizesDifferError(Exception):
    """A size depends on an example's data, so only a loop can go through the examples."""


@dataclass(frozen=True)
class Vectorised:
    region: Region
    # The labels of the results that are mapped.
    mapped: frozenset[Label]

    def with_mapped(self, labels: Collection[Label], count: Size) -> Region:
        """The region, in which these results are mapped too."""
        results = self.region.results
        spread = {
            x: p.repeated(results[x], count)
            for x in results
            if x in labels and x not in self.mapped
        }
        return Region(self.region.parameters, results | spread)


class Vectoriser:
    """`custom_vjp(value, count, mapped, *operands)` vectorises a value that has its own VJP."""

    def __init__(self, count: Size, custom_vjp: Callable[..., Value]) -> None:
        self._count, self._custom_vjp = count, custom_vjp

    def region(self, region: Region, mapped: Collection[Label]) -> Vectorised:
        """The region, given which of its parameters are mapped."""
        old = region.parameters
        own = {
            k: p.parameter(x.dtype, (self._count, *x.shape)) for k, x in old.items() if k in mapped
        }
        new = {old[label]: x for label, x in own.items()}
        is_mapped = set(new)
        order = [x for x in values_between(list(new), region.results.values()) if x.inputs]
        readers: defaultdict[Value, list[Value]] = defaultdict(list)
        for x in (x for x in order if x.primitive is RESULT):
            readers[x.inputs[0]].append(x)

        def build() -> Labelled:
            for value in (x for x in order if x.primitive is not RESULT):
                operands = [new.get(x, x) for x in value.inputs]
                flags = [x in is_mapped for x in value.inputs]
                with value.blame.active() if value.blame else nullcontext():
                    for x, (made, has_axis) in self._apply(
                        value, operands, flags, readers[value]
                    ).items():
                        new[x] = made
                        is_mapped.update([x] * has_axis)
            return {label: new.get(x, x) for label, x in region.results.items()}

        built = with_results(Region(old | own, {}), build)
        return Vectorised(built, frozenset(k for k, x in region.results.items() if x in is_mapped))

    def _apply(
        self, value: Value, operands: list[Value], mapped: list[bool], results: Sequence[Value]
    ) -> dict[Value, tuple[Value, bool]]:
        """What the value becomes, or each of its `results`, and whether that is mapped."""
        if not any(mapped):
            copy = value.with_inputs(operands)
            return {x: (x.with_inputs([copy]), False) for x in results} or {value: (copy, False)}
        if is_statement(value) or not {"resized", "ragged"}.isdisjoint(value.attributes):
            raise SizesDifferError
        if value.regions:
            return self._control(value, operands, mapped, results)
        count, rule = self._count, value.primitive.batching
        found = None
        if value.primitive is p.CUSTOM_VJP:
            found = self._custom_vjp(value, count, mapped, *operands)
        elif rule and rule.vectorise:
            found = rule.vectorise(value, count, mapped, *operands)
        elif rule:
            pairs = zip(operands, mapped, strict=True)
            found = with_batch_axis(
                value, count, *(x if own else p.repeated(x, count) for x, own in pairs)
            )
        if found is None:
            (found,) = self._in_a_loop(value, operands, mapped, ())
        found = p.respell(found, (count, *value.shape))
        found.tensor = found.tensor or value.tensor
        return {value: (found, True)}

    def _in_a_loop(
        self, value: Value, operands: list[Value], mapped: list[bool], results: Sequence[Value]
    ) -> list[Value]:
        def step(_: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            each = iter(rows)
            copy = value.with_inputs(
                [next(each) if own else x for x, own in zip(operands, mapped, strict=True)]
            )
            return [], [x.with_inputs([copy]) for x in results] or [copy]

        scanned = [x for x, own in zip(operands, mapped, strict=True) if own]
        return scan(step, [], scanned, length=self._count)[1]

    def _control(
        self, op: Value, operands: list[Value], flags: list[bool], results: Sequence[Value]
    ) -> dict[Value, tuple[Value, bool]]:
        inputs = dict(zip(inputs_of(op), operands, strict=True))
        given = {label for label, own in zip(inputs, flags, strict=True) if own}
        # A carry is mapped from the start if any iteration makes it so.
        mapped = set(given)
        while True:
            regions = [self.region(x, mapped) for x in op.regions]
            of_results = {label for x in regions for label in x.mapped}
            diverges = TEST in mapped | of_results
            carries = {x for x in of_kind("carry", inputs) if diverges or x in of_results}
            if carries <= mapped:
                break
            mapped |= carries
        inputs |= {
            label: p.repeated(inputs[label], self._count)
            for label in inputs
            if label in mapped - given
        }
        if not diverges:
            return self._in_lockstep(op, inputs, mapped, regions, results)
        labels = list(dict.fromkeys(x.attributes["label"] for x in results))
        bodies = [
            x.with_mapped(
                x.region.results.keys() - of_kind(STATEMENT, x.region.results), self._count
            )
            for x in regions
        ]
        if op.primitive is COND:
            found = divergence.both_sides(bodies, inputs, mapped, labels)
        elif any(kind != "carry" for kind, _ in labels):
            raise SizesDifferError
        elif divergence.indexes(op):
            rows = self._in_a_loop(op, operands, flags, results)
            return {x: (each, True) for x, each in zip(results, rows, strict=True)}
        else:
            found = divergence.until_all_end(bodies, inputs, mapped)
        return {
            x: (p.respell(found[x.attributes["label"]], (self._count, *x.shape)), True)
            for x in results
        }

    def _in_lockstep(
        self,
        op: Value,
        inputs: Labelled,
        mapped: Collection[Label],
        regions: Sequence[Vectorised],
        results: Sequence[Value],
    ) -> dict[Value, tuple[Value, bool]]:
        """A branch or loop that takes the same course for all examples."""
        of_results = {label for x in regions for label in x.mapped}
        of_results |= {label for label in mapped if label[0] == "carry"}
        slices = {
            k: p.move_axis(x, 0, 1) for k, x in of_kind("slice", inputs).items() if k in mapped
        }
        bodies = [x.with_mapped(of_results, self._count) for x in regions]
        new = op.with_regions(bodies, list((inputs | slices).values()))
        found = {}
        for x in results:
            copy, label = x.with_inputs([new]), x.attributes["label"]
            if label in of_results:
                axis = int(op.primitive is not COND and label[0] != "carry")
                copy.shape = (*x.shape[:axis], self._count, *x.shape[axis:])
                copy = p.move_axis(copy, axis, 0)
            found[x] = copy, label in of_results
        return found
