"""A step's first program: the forward and backward passes, and the checks. It writes no state."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from samediff import backends, primitives as p
from samediff.core.dtypes import INT32, Array
from samediff.graph.graph import Tensor
from samediff.graph_api.promotion import widen
from samediff.ops.reductions import grand_total
from samediff.primitives import Value
from samediff.primitives.scatters import scatter
from samediff.runtime.stateful import StatefulFunction
from samediff.runtime.variant import Feed
from samediff.shapes import shape_env, sizes
from samediff.tracing.decompose import decompose
from samediff.training.config import TrainingConfig
from samediff.training.finiteness import checked, fault_codes, greatest
from samediff.training.plan import Plan
from samediff.training.recipes import Recipe
from samediff.training.row_gradients import Lookups, RowGradient, lookups_in
from samediff.training.slots import StateRead
from samediff.training.state import StateLayout
from samediff.training.update_rule import UpdateRule
from samediff.training.updaters import LazyAdam, NoOp, Sgd
from samediff.training.writes import FRESH, IN_PLACE, ROWS, Writer, Writes, take
from samediff.transforms.autodiff import gradients

# A new array of fewer bytes costs less than the Python that it takes to overwrite the old one.
MIN_OVERWRITTEN_BYTES = 1 << 16
# To check an update before making it is to compute it twice. That makes an MLP's Adam step on 6 to
# 97 MiB of state 10 to 25% slower, and MiniLM's, on 260 MiB, no slower.
MIN_IN_PLACE_STATE_BYTES = 1 << 27


class Results(NamedTuple):
    writes: Writes
    losses: Sequence[Array]
    # For each regulariser, its score with a coefficient of 1.
    penalties: Sequence[Array]
    outputs: Sequence[Array]


class Gradient(NamedTuple):
    dense: Value
    # If given, only the rows that were looked up are updated.
    lookups: Lookups | None = None
    # The same by a mask: a column that tells the rows of the weight, seen as a matrix.
    is_looked_up: Value | None = None


class Passes(NamedTuple):
    """All that depends on the batch."""

    losses: list[Value]
    statistics: list[Value]
    gradients: list[Gradient]
    outputs: list[Value]


class _Update(NamedTuple):
    form: int
    results: list[Value]
    faults: Value


class StepProgram:
    """A step as a pure function: it takes the state, and returns what to write to it."""

    def __init__(
        self, plan: Plan, config: TrainingConfig, layout: StateLayout, backend: str | None
    ) -> None:
        self.plan, self.layout, self._config = plan, layout, config
        rule = self.rule = UpdateRule(config, [x.name for x in plan.weights], layout)
        ends = itertools.accumulate((1 + len(keys) for keys, _ in layout), initial=0)
        self._slots = list(itertools.starmap(range, itertools.pairwise(ends)))
        owners = [x for x, own in zip(plan.weights, self._slots, strict=True) for _ in own]
        state = [Feed(x.name, x.type.declared_shape) for x in (*owners, *plan.statistics)]
        feeds = self._feeds = [*state, Feed("the step's scalars", (self.rule.scalar_count,))]
        # All else that `_build` reads, for the disk cache. A subclass may read more.
        settings = config, rule.recipes, rule.norm_limits
        key = plan.losses, plan.outputs, plan.weights, plan.statistics, settings, layout
        self._key, self._backend = key if type(self) is StepProgram else None, backend
        self._functions: dict[tuple[Tensor, ...], tuple[StatefulFunction, StatefulFunction]] = {}
        self.select(())
        self._flush = StatefulFunction(plan.graph, [], [], backend, feeds, self._build_flush)
        # Only there is the state in this process's memory, and an update sure not to fail.
        self._overwrites = backends.resolve(backend or plan.graph.backend) == "cpu"
        self._writers: dict[bytes, Writer] = {}
        self.writer: Writer | None = None
        counts = len(plan.losses), len(rule.regularizers), len(plan.outputs)
        self._other_results = sum(counts) + 1
        ends = itertools.accumulate(counts, initial=-self._other_results)
        self._reported = list(itertools.starmap(slice, itertools.pairwise(ends)))

    def select(self, optional: tuple[Tensor, ...]) -> None:
        """Use the program that is fed these optional inputs, after the plan's placeholders."""
        if optional not in self._functions:
            plan, build = self.plan, functools.partial(self._build, optional)
            inputs = [*plan.inputs, *optional]
            make = functools.partial(
                StatefulFunction, plan.graph, inputs, plan.computed, self._backend, self._feeds
            )
            diagnosis = make(functools.partial(build, diagnose=True))
            self._functions[optional] = make(build, self._key), diagnosis
        self.function, self._diagnosis = self._functions[optional]

    def run(self, feeds: tuple[object, ...], state: StateRead, scalars: Array) -> Results:
        fed = *state.arrays, scalars
        results = self.function.run(feeds, fed, len(state.arrays), self._other_results)
        losses, penalties, outputs = self._reported
        writes = self._writes(results, state, scalars)
        return Results(writes, results[losses], results[penalties], results[outputs])

    def flush(self, state: StateRead, scalars: Array) -> Writes:
        """An update from the accumulated gradients alone."""
        results = self._flush.run((), (*state.arrays, scalars), len(state.arrays), 1)
        return self._writes(results, state, scalars)

    def faults(
        self, feeds: tuple[object, ...], state: StateRead, scalars: Array
    ) -> tuple[Sequence[Array], Sequence[Array]]:
        """The losses, and each weight's fault code. `run` only raises at the first fault."""
        found, count = self._diagnosis.run(feeds, (*state.arrays, scalars)), len(self.plan.losses)
        return found[:count], found[count:]

    def _writes(self, results: Sequence[Array], state: StateRead, scalars: Array) -> Writes:
        # The forms are a result, since each compiled variant chooses its own.
        forms = results[-1].tobytes()
        if (writer := self._writers.get(forms)) is None:
            writer = Writer(
                self.plan.graph, self.rule, self._feeds, self._slots, results[-1].tolist()
            )
            self._writers[forms] = writer
        self.writer = writer
        return writer.writes(results, state.arrays, scalars, state.bounds)

    def _build(
        self,
        optional: Sequence[Tensor],
        fed: Sequence[Value],
        leaf: Callable[[Tensor], Value],
        *,
        diagnose: bool = False,
    ) -> list[Value]:
        plan = self.plan
        weights = [fed[own[0]] for own in self._slots]
        stored = dict(zip(plan.weights, weights, strict=True))
        stored |= zip(plan.statistics, fed[self._slots[-1].stop : -1], strict=True)
        losses, statistics, grads, outputs = self._forward_and_backward(stored, leaf, optional)
        with self.rule.blame.active():
            updates = self._updates(fed, grads)
            if diagnose:
                return [*losses, *(p.maximum(greatest(x.faults), 0) for x in updates)]
            penalties = self.rule.penalties(weights)
            return _results(updates, [*statistics, *losses, *penalties, *outputs])

    def _build_flush(self, fed: Sequence[Value], leaf: Callable[[Tensor], Value]) -> list[Value]:
        with self.rule.blame.active():
            zeros = [Gradient(p.zeros_like(fed[own[0]])) for own in self._slots]
            return _results(self._updates(fed, zeros), fed[self._slots[-1].stop : -1])

    def _forward_and_backward(
        self,
        stored: Mapping[Tensor, Value],
        leaf: Callable[[Tensor], Value],
        optional: Sequence[Tensor],
    ) -> Passes:
        plan = self.plan
        values = iter(
            decompose(plan.computed, lambda x: stored[x] if x in stored else leaf(x), fed=optional)
        )
        losses, outputs = take(values, len(plan.losses)), take(values, len(plan.outputs))
        statistics = [
            p.reshape(p.cast(next(values), stored[x].dtype), stored[x].shape)
            for x in plan.statistics
        ]
        weights = [stored[x] for x in plan.weights]
        direction = -1 if self._config.maximize else 1
        grads = gradients([(x, p.full(x.shape, direction, x.dtype)) for x in losses], weights)
        with self.rule.blame.active():
            totals = list(map(grand_total, losses))
        lookups = map(self._lookups, grads, self.rule.recipes)
        return Passes(totals, statistics, list(map(Gradient, grads, lookups)), outputs)

    def _lookups(self, gradient: Value, recipe: Recipe) -> Lookups | None:
        """The look-ups that a gradient comes from, if only their rows are to be updated."""
        if recipe.regularizers or not recipe.is_elementwise or self._config.accumulate > 1:
            return None
        if isinstance(recipe.updater, LazyAdam):
            return lookups_in(gradient)
        # These leave a row alone if its gradient is zero, so the choice is only one of speed.
        if type(recipe.updater) in (Sgd, NoOp) and self._is_large(gradient):
            lookups, env = lookups_in(gradient), shape_env.compiling_env()
            if lookups and env and env.value_of(lookups.length) < lookups.shape[0]:
                return lookups
        return None

    def _is_large(self, weight: Value) -> bool:
        return self._overwrites and _bytes(weight) >= MIN_OVERWRITTEN_BYTES

    def _updates(self, fed: Sequence[Value], grads: Sequence[Gradient]) -> list[_Update]:
        rule, scalars = self.rule, self.rule.unpacked(fed[-1])
        arrays = [[fed[slot] for slot in own] for own in self._slots]
        compact = [x.lookups.compact() if x.lookups else None for x in grads]
        sums = [x.sums if x else g.dense for x, g in zip(compact, grads, strict=True)]
        scales = rule.clipping_scales(sums, arrays, scalars)
        dense = (x for own, rows in zip(arrays, compact, strict=True) if not rows for x in own)
        in_place = sum(map(_bytes, dense)) >= MIN_IN_PLACE_STATE_BYTES

        updates = []
        for number, (old, gradient, rows) in enumerate(zip(arrays, grads, compact, strict=True)):
            update = functools.partial(rule.updated, number, scales=scales[number], scalars=scalars)
            if rows and gradient.lookups:
                updates.append(self._row_update(update, old, gradient.lookups, rows))
                continue
            new = update(old, gradient.dense)
            if (mask := gradient.is_looked_up) is not None:
                new = [_where_rows(mask, x, y) for x, y in zip(new, old, strict=True)]
            faults = fault_codes(gradient.dense, old[0], new)
            is_elementwise = rule.recipes[number].is_elementwise
            if in_place and is_elementwise and self._is_large(old[0]) and mask is None:
                magnitude = greatest(p.absolute(widen(gradient.dense)))
                results = [gradient.dense, *scales[number], magnitude]
                updates.append(_Update(IN_PLACE, results, faults))
            else:
                updates.append(_Update(FRESH, [checked(new[0], faults), *new[1:]], faults))
        return updates

    def _row_update(
        self,
        update: Callable[[Sequence[Value], Value], list[Value]],
        tables: Sequence[Value],
        lookups: Lookups,
        rows: RowGradient,
    ) -> _Update:
        """Each look-up of a row computes the same new row, so it is no matter which is written."""
        old = [lookups.rows_of(x, rows.ids) for x in tables]
        gradient = p.gather(rows.sums, rows.slots, 0)
        new = update(old, gradient)
        faults = fault_codes(gradient, old[0], new)
        new[0] = checked(new[0], faults)
        if self._is_large(tables[0]):
            return _Update(ROWS, [rows.ids, *new], faults)
        whole = [
            p.reshape(scatter("update", p.reshape(x, lookups.shape), rows.ids, y, 0), x.shape)
            for x, y in zip(tables, new, strict=True)
        ]
        return _Update(FRESH, whole, faults)


def _results(updates: Sequence[_Update], others: Sequence[Value]) -> list[Value]:
    """Each weight's results, the others, and the forms."""
    forms = p.constant(np.array([x.form for x in updates], INT32))
    return [*(y for x in updates for y in x.results), *others, forms]


def _where_rows(mask: Value, new: Value, old: Value) -> Value:
    shape = mask.shape[0], _count(old) // _count(mask)
    return p.reshape(p.select(mask, p.reshape(new, shape), p.reshape(old, shape)), old.shape)


def _count(stored: Value) -> int:
    return sizes.evaluate(stored.size, {})


def _bytes(stored: Value) -> int:
    return _count(stored) * stored.dtype.itemsize
