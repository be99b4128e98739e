"""Rewrites the primitives for a whole batch into those for one worker's share of it.

It runs after differentiation, and sizes keep their meaning: a mean still divides by the whole
batch, and a random draw still depends on its position in it. So the results are one process's.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import FLOATS
from samediff.ir.regions import RESULT, inputs_of
from samediff.ir.value import Label, Labelled, Region, Value, toposort
from samediff.primitives.control_flow import SCAN
from samediff.shapes.sizes import Shape
from samediff.transforms.sharding.all_reduce import total
from samediff.transforms.sharding.rules import Rows, Share, course_of, linear_inputs

_MARKERS = (p.IDENTITY, p.STOP_GRADIENT, p.CUSTOM_VJP)

Form: TypeAlias = Rows | Literal["whole", "term"]


@dataclass
class Placed:
    """What a worker has of a value without asking the others. It may have several of these."""

    whole: Value | None = None
    # Its own rows, and where they lie.
    own: Value | None = None
    rows: Rows | None = None
    # Its term of a sum over the workers.
    term: Value | None = None
    # For a branch or a loop that is split: how each of its results is held.
    results: dict[Label, Form] = field(default_factory=dict)

    @classmethod
    def of(cls, x: Value, form: Form) -> Placed:
        if isinstance(form, Rows):
            return cls(own=x, rows=form)
        return cls(term=x) if form == "term" else cls(whole=x)


class _NeedsOthersError(Exception):
    """Workers cannot exchange values within a branch or a loop."""


class Splitter:
    def __init__(self, share: Share, placed: dict[Value, Placed], *, nested: bool = False) -> None:
        self.placed, self._share, self._nested = placed, share, nested
        self._exchanged: dict[Value, Value] = {}
        # The costly ops that each worker computes for the whole batch.
        self.repeated: set[str] = set()

    def place(self, outputs: Iterable[Value]) -> None:
        for value in toposort(outputs):
            if value not in self.placed:
                self.placed[value] = self._place(value)

    def whole(self, x: Value) -> Value:
        placed = self.placed[x]
        if placed.whole is not None:
            return placed.whole
        if self._nested:
            raise _NeedsOthersError
        if x not in self._exchanged:
            term = placed.term
            if term is None:
                assert placed.own is not None
                assert placed.rows is not None
                term = self._share.padded(placed.own, x.shape, placed.rows)
            self._exchanged[x] = total(term)
        return self._exchanged[x]

    def _own(self, x: Value, rows: Rows) -> Value:
        placed = self.placed[x]
        if placed.own is not None and placed.rows == rows:
            return placed.own
        return self._share.cut(self.whole(x), rows)

    def _term(self, x: Value) -> Value:
        """What all workers have, such as a penalty on the weights, is counted by the first."""
        term = self.placed[x].term
        if term is not None:
            return term
        return p.select(p.equal(p.from_sizes(self._share.rank), 0), self.whole(x), 0)

    def _place(self, value: Value) -> Placed:
        if value.primitive in _MARKERS:
            return self.placed[value.inputs[0]]
        if value.primitive is RESULT and self.placed[value.inputs[0]].results:
            return self._result(value)
        inputs = [self.placed[x] for x in value.inputs]
        if value.regions:
            placed = self._control(value) if any(x.whole is None for x in inputs) else None
        else:
            placed = self._linear(value) or self._by_rows(value)
        if placed is None:
            return self._in_full(value)
        wholes = [x.whole for x in inputs if x.whole is not None]
        if len(wholes) == len(inputs):
            placed.whole = _remade(value, wholes)
        return placed

    def _in_full(self, value: Value) -> Placed:
        inputs = [self.placed[x] for x in value.inputs]
        is_costly = value.primitive.role in ("control", "other") and value.primitive is not p.GATHER
        if is_costly and value.blame and any(x.rows and x.whole is None for x in inputs):
            self.repeated.add(value.blame.name)
        wholes = [self.whole(x) for x in value.inputs]
        whole, rows = _remade(value, wholes), self._share.likely_rows(value.shape)
        if rows is None:
            return Placed(whole)
        if value.primitive is p.BROADCAST and wholes[0].shape[rows.axis] == 1:
            return Placed(whole, _remade(value, wholes, self._share.shape(value.shape, rows)), rows)
        return Placed(whole, self._share.cut(whole, rows), rows)

    def _linear(self, value: Value) -> Placed | None:
        """Puts off a sum over the workers, so that most of a step's are made at once."""
        inputs = [self.placed[x] for x in value.inputs]
        summed = {i for i, x in enumerate(inputs) if x.term is not None}
        is_known = all(value.inputs[i] in self._exchanged for i in summed)
        if is_known or self._share.likely_rows(value.shape):
            return None
        if any(x.term is None and x.whole is None for x in inputs):
            return None
        if any(x.dtype not in FLOATS for x in (value, *(value.inputs[i] for i in summed))):
            return None
        for linear in linear_inputs(value):
            if summed <= set(linear):
                parts = (self._term if i in linear else self.whole for i in range(len(inputs)))
                terms = [part(x) for part, x in zip(parts, value.inputs, strict=True)]
                return Placed(term=_remade(value, terms))
        return None

    def _by_rows(self, value: Value) -> Placed | None:
        # An input that the worker has in full can be cut to fit the others.
        inputs = sorted(enumerate(value.inputs), key=lambda x: self.placed[x[1]].whole is not None)
        for position, x in inputs:
            rows = self.placed[x].rows
            if rows is not None and (placed := self._following(value, position, rows)):
                return placed
        return None

    def _following(self, value: Value, position: int, rows: Rows) -> Placed | None:
        result: Rows | None
        if value.primitive is p.RESHAPE:
            result = self._share.reshaped(value.inputs[0].shape, rows, value.shape)
            if result is None:
                return None
            inputs = [self._own(value.inputs[0], rows)]
        else:
            course = course_of(value, position, rows.axis)
            if course is None:
                return None
            result = None if course.result is None else rows._replace(axis=course.result)
            # What a scatter adds its rows to must be counted once.
            other = self._term if result is None else self.whole
            inputs = [
                other(x) if axis is None else self._own(x, rows._replace(axis=axis))
                for x, axis in zip(value.inputs, course.inputs, strict=True)
            ]
        if result is not None:
            own = _remade(value, inputs, self._share.shape(value.shape, result))
            return Placed(own=own, rows=result)
        if value.attributes.get("kind", "sum") == "sum":
            return Placed(term=_remade(value, inputs))
        return Placed(self._extreme(value, _remade(value, inputs)))

    def _extreme(self, value: Value, own: Value) -> Value:
        """A maximum, minimum or product: each worker's goes into a slot of its own."""
        if (whole := self.placed[value.inputs[0]].whole) is not None:
            return _remade(value, [whole])
        if self._nested:
            raise _NeedsOthersError
        starts, shape = [self._share.rank, *[0] * own.ndim], (self._share.workers, *own.shape)
        slots = total(p.embed(p.reshape(own, (1, *own.shape)), starts, [1] * len(shape), shape))
        return p.reshape(p.reduce(value.attributes["kind"], slots, [0]), own.shape)

    def _control(self, value: Value) -> Placed | None:
        """A branch or a loop is split if its rows stay apart, and all workers take one path."""
        outer, regions = inputs_of(value), value.regions
        given: dict[Label, Form] = {
            label: self.placed[x].rows or self._share.likely_rows(x.shape) or "whole"
            for label, x in outer.items()
        }
        try:
            while True:
                entered = [self._enter(region, given) for region in regions]
                made = _result_forms(regions, [inner for inner, _ in entered])
                # A loop variable that starts out the same everywhere may come to be a sum.
                grown = [x for x in made if (given.get(x), made[x]) == ("whole", "term")]
                if not grown:
                    break
                given |= dict.fromkeys(grown, "term")
            made |= {label: form for label, form in given.items() if label in made}
            split = [
                Region(parameters, {k: inner._as(x, made[k]) for k, x in old.results.items()})
                for old, (inner, parameters) in zip(regions, entered, strict=True)
            ]
        except _NeedsOthersError:
            return None
        own = _remade(value, [self._as(x, given[label]) for label, x in outer.items()], ())
        own.attributes = {**value.attributes, "regions": tuple(split)}
        return Placed(own=own, results=made)

    def _enter(self, region: Region, given: dict[Label, Form]) -> tuple[Splitter, Labelled]:
        parameters, placed = {}, {}
        for label, x in region.parameters.items():
            form = given.get(label, "whole")
            if label[0] == "slice" and isinstance(form, Rows):
                if not form.axis:
                    raise _NeedsOthersError
                form = form._replace(axis=form.axis - 1)
            parameters[label] = p.parameter(x.dtype, self._shape(x, form))
            placed[x] = Placed.of(parameters[label], form)
        inner = Splitter(self._share, placed, nested=True)
        inner.place(region.results.values())
        return inner, parameters

    def _result(self, value: Value) -> Placed:
        control, label = self.placed[value.inputs[0]], value.attributes["label"]
        assert control.own is not None
        form = control.results.get(label, "whole")
        if control.own.primitive is SCAN and label[0] != "carry" and isinstance(form, Rows):
            form = form._replace(axis=form.axis + 1)
        return Placed.of(_remade(value, [control.own], self._shape(value, form)), form)

    def _as(self, x: Value, form: Form) -> Value:
        if isinstance(form, Rows):
            return self._own(x, form)
        return self._term(x) if form == "term" else self.whole(x)

    def _shape(self, x: Value, form: Form) -> Shape:
        return self._share.shape(x.shape, form) if isinstance(form, Rows) else x.shape


def _result_forms(regions: Sequence[Region], inside: Sequence[Splitter]) -> dict[Label, Form]:
    """One for each label, since both sides of a branch must give the same."""
    forms: dict[Label, Form] = {}
    for region, inner in zip(regions, inside, strict=True):
        for label, x in region.results.items():
            placed = inner.placed[x]
            if forms.get(label, "whole") == "whole":
                is_term = placed.whole is None and x.dtype in FLOATS
                forms[label] = placed.rows or ("term" if is_term else "whole")
    return forms


def _remade(value: Value, inputs: Sequence[Value], shape: Shape | None = None) -> Value:
    if shape is None and all(map(operator.is_, inputs, value.inputs)):
        return value
    made = value.with_inputs(inputs)
    if shape is not None:
        made.shape = shape
        if "shape" in made.attributes:
            made.attributes = {**made.attributes, "shape": shape}
    return made
