"""One example's term of a derivative that was computed for a whole batch.

A derivative is linear in its seed, so it is a sum with one term for each row of that. As long as
primitives keep the rows apart, row i of a value is its term i, and the batch's value serves all:

    dy = seed * slope            kept as it is
    dw = transpose(x) @ dy       term i is outer(x[i], dy[i])

Only where rows mix, as in batch normalisation, is a term computed from a masked whole batch.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import DIFFERENTIABLE, INT64
from samediff.ir.regions import RESULT, control, inputs_of, values_between
from samediff.ir.size_statements import without_statements
from samediff.ir.value import Label, Region, Value
from samediff.primitives.control_flow import COND, WHILE
from samediff.primitives.shape_values import changes_in_a_loop
from samediff.shapes import guards, shape_env
from samediff.shapes.sizes import Size
from samediff.transforms.batching.axes import RowAxis, after_reshape, batch_axis

# How a value that depends on the seed holds its terms: in its rows, or summed.
Form: TypeAlias = RowAxis | Literal["summed"]


def example_terms(outputs: Iterable[Value], seed: Value, index: Value) -> list[Value]:
    """The outputs as they would be if the seed were zero but for its row `index`."""
    outputs = list(outputs)
    terms = _Terms(seed.shape[0], index, {seed: RowAxis(0)}, outputs, is_nested=False)
    return list(map(terms.of, outputs))


def _joined(a: Form | None, b: Form | None) -> Form | None:
    """What does not depend on the seed is zero, and so fits any form."""
    return a or b if a is None or b is None or a == b else "summed"


class _Terms:
    def __init__(
        self,
        count: Size,
        index: Value,
        given: Mapping[Value, Form],
        outputs: Iterable[Value],
        *,
        is_nested: bool,
    ) -> None:
        self._count, self._index, self._is_nested = count, index, is_nested
        self.forms = dict(given)
        self._terms = {x: x for x, form in given.items() if form == "summed"}
        # The forms of the results of each branch or loop that was rewritten.
        self._results: dict[Value, dict[Label, Form | None]] = {}
        for value in values_between(list(given), outputs):
            if any(x in self.forms for x in value.inputs) and value not in given:
                with value.blame.active() if value.blame else nullcontext():
                    found = self._follow(value)
                if isinstance(found, Value):
                    self.forms[value], self._terms[value] = "summed", found
                elif found:
                    self.forms[value] = found

    def of(self, x: Value) -> Value:
        """The example's term of x."""
        if x not in self._terms and isinstance(rows := self.forms.get(x), RowAxis):
            self._terms[x] = p.select(p.equal(self._owners(x, rows), self._index), x, 0)
        return self._terms.get(x, x)

    def _owners(self, x: Value, rows: RowAxis) -> Value:
        """The example that each position along the axis belongs to."""
        outer = x.shape[rows.axis] // (self._count * rows.inner)
        owners = p.broadcast_to(
            p.positions_along(self._count, 1, 3), (outer, self._count, rows.inner)
        )
        return p.respell(owners, [n if i == rows.axis else 1 for i, n in enumerate(x.shape)])

    def _own_rows(self, x: Value, rows: RowAxis) -> Value:
        before, after = x.shape[: rows.axis], x.shape[rows.axis + 1 :]
        outer = x.shape[rows.axis] // (self._count * rows.inner)
        unmerged = p.respell(x, (*before, outer, self._count, rows.inner, *after))
        own = p.gather(unmerged, self._index, rows.axis + 1)
        return p.respell(own, (*before, outer * rows.inner, *after))

    def _follow(self, value: Value) -> RowAxis | Value | None:
        """Where the value has its rows, or else its term. None if the seed does not reach it."""
        found: RowAxis | Value | None = None
        if value.primitive is RESULT and value.inputs[0] in self._results:
            form = self._results[value.inputs[0]].get(value.attributes["label"])
            if form != "summed":
                return form
        elif value.regions:
            found = self._through_control(value)
        elif value.primitive is p.CUSTOM_VJP and not self.forms.keys().isdisjoint(value.inputs[:1]):
            form = self.forms[value.inputs[0]]
            found = form if isinstance(form, RowAxis) else None
        elif value.dtype in DIFFERENTIABLE:
            found = self._by_rows(value)
        return value.with_inputs([self.of(x) for x in value.inputs]) if found is None else found

    def _by_rows(self, value: Value) -> RowAxis | Value | None:
        """As `_follow`, but None if the value mixes the rows."""
        forms = [self.forms.get(x) for x in value.inputs]
        by_rows = [(i, x) for i, x in enumerate(forms) if isinstance(x, RowAxis)]
        if not by_rows:
            return None
        position, rows = by_rows[-1]
        if value.primitive is p.RESHAPE:
            return after_reshape(value.inputs[0].shape, rows, value.shape, self._count)
        if (axes := batch_axis(value, position, rows.axis)) is None:
            return None
        places = [None if axis is None else RowAxis(axis, rows.inner) for axis in axes.inputs]
        if any(form not in (None, at) for form, at in zip(forms, places, strict=True) if at):
            return None
        shared = {form for form, at in zip(forms, places, strict=True) if form and not at}
        if axes.result is not None:
            return None if shared else RowAxis(axes.result, rows.inner)
        if value.primitive is p.SCATTER_ADD and places[1]:
            found = self._scattered_rows(value, places[1], shared)
            if found is not None:
                return found
        pairs = zip(value.inputs, places, strict=True)
        own = [self.of(x) if at is None else self._own_rows(x, at) for x, at in pairs]
        if value.primitive is not p.REDUCE:
            return value.with_inputs(own)
        is_sum = value.attributes["kind"] == "sum"
        return p.reduce("sum", own[0], value.attributes["axes"]) if is_sum else None

    def _scattered_rows(
        self, scatter: Value, of_indices: RowAxis, of_base: set[Form]
    ) -> RowAxis | None:
        """The gradient of `scores[arange(n), labels]` keeps rows apart, as its indices show."""
        indices, axis = scatter.inputs[1], scatter.attributes["axis"]
        if self._is_nested or shape_env.compiling_env() is None or changes_in_a_loop(indices):
            return None
        rows = RowAxis(axis, scatter.shape[axis] // self._count)
        if rows.inner * self._count != scatter.shape[axis] or not of_base <= {rows}:
            return None
        offsets = indices - self._owners(indices, of_indices) * p.from_sizes(rows.inner)
        strays = (offsets < 0) | (offsets >= p.from_sizes(rows.inner))
        count = p.size_from_data(p.reduce("sum", p.cast(strays, INT64), range(strays.ndim)))
        return rows if guards.equal(count, 0) else None

    def _through_control(self, op: Value) -> Value | None:
        """The branch or scan that gives the terms of its summed results."""
        if op.primitive is WHILE or not {"resized", "ragged"}.isdisjoint(op.attributes):
            return None
        inputs, index = inputs_of(op), p.parameter(INT64, ())
        given = {k: _in_step(k, self.forms[x]) for k, x in inputs.items() if x in self.forms}
        while True:
            inside = [self._enter(region, given, index) for region in op.regions]
            forms: dict[Label, Form | None] = {k: x for k, x in given.items() if k[0] == "carry"}
            for region, terms in zip(op.regions, inside, strict=True):
                for label, x in without_statements(region.results).items():
                    forms[label] = _joined(forms.get(label), terms.forms.get(x))
            carries = {k: x for k, x in forms.items() if k[0] == "carry" and x}
            if carries.items() <= given.items():
                break
            given |= carries
        of_index = "outer", 1 + max((n for kind, n in inputs if kind == "outer"), default=0)
        regions = [
            Region(
                region.parameters | {of_index: index},
                {
                    k: terms.of(x) if forms.get(k) == "summed" else x
                    for k, x in region.results.items()
                },
            )
            for region, terms in zip(op.regions, inside, strict=True)
        ]
        self._results[op] = {k: _of_result(op, k, form) for k, form in forms.items()}
        inputs = {k: self.of(x) if given.get(k) == "summed" else x for k, x in inputs.items()}
        extra = {k: x for k, x in op.attributes.items() if k not in ("labels", "regions")}
        return control(op.primitive, inputs | {of_index: self._index}, regions, **extra)

    def _enter(self, region: Region, given: Mapping[Label, Form], index: Value) -> _Terms:
        forms = {x: given[label] for label, x in region.parameters.items() if label in given}
        return _Terms(self._count, index, forms, region.results.values(), is_nested=True)


def _in_step(label: Label, form: Form) -> Form:
    """A loop that goes along the rows sees them one at a time."""
    if label[0] != "slice" or form == "summed":
        return form
    return form._replace(axis=form.axis - 1) if form.axis else "summed"


def _of_result(op: Value, label: Label, form: Form | None) -> Form | None:
    is_stacked = op.primitive is not COND and label[0] != "carry"
    return form._replace(axis=form.axis + 1) if is_stacked and isinstance(form, RowAxis) else form
