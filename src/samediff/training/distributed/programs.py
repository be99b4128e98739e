"""A training step, and a function, that compute one worker's share of a batch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import INT64, Array
from samediff.core.errors import UnsupportedError
from samediff.core.origin import user_line
from samediff.graph.graph import Graph, StaticType, Tensor
from samediff.ir.value import Value, toposort
from samediff.runtime.function import Function, required_placeholders
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.shape_env import Evaluator
from samediff.shapes.sizes import Size, Symbol
from samediff.training.config import TrainingConfig
from samediff.training.distributed.exchange import Exchange
from samediff.training.plan import Plan
from samediff.training.program import Layout, StepProgram
from samediff.training.step import TrainStep
from samediff.transforms.sharding.all_reduce import scheduled
from samediff.transforms.sharding.partitioner import Placed, Splitter
from samediff.transforms.sharding.rules import Rows, Share

Leaf = Callable[[Tensor], Value]


class Sharing:
    """What a worker's programs have in common, for batches in which the same feeds are cut."""

    def __init__(self, graph: Graph, cut: Collection[Tensor], exchange: Exchange) -> None:
        self._cut, self._exchange = cut, exchange
        self.repeated: set[str] = set()
        # A name for the batch's size goes on meaning all of it, as on the last axis of (n, n).
        for x in cut:
            if x.type.shape:
                x.type = StaticType(x.type.dtype, (sizes.unknown(), *x.type.shape[1:]))
        # The first has no elements. Its shape tells the worker's place, so that is a size too.
        self.inputs = [
            graph.add_placeholder(f"workers/{len(graph.tensors)}", INT64, shape, user_line())
            for shape in ((0, None, None, None), ())
        ]

    def feeds(self, batch: int, start: int) -> dict[str, Array]:
        arrays = np.empty((0, batch, start, self._exchange.rank), INT64), np.zeros((), INT64)
        return {x.name: array for x, array in zip(self.inputs, arrays, strict=True)}

    def split(self, build: Callable[[Leaf], list[list[Value]]], leaf: Leaf) -> list[list[Value]]:
        """What `build` makes of the whole batch. The last group is in the form for `joined`."""
        place, anchor = map(leaf, self.inputs)
        _, batch, start, rank = place.shape
        own = {x: leaf(x) for x in self._cut}
        count = next((x.shape[0] for x in own.values()), batch)
        for x in own.values():
            guards.equal(x.shape[0], count)
        symbol = sizes.as_atom(batch)
        if not isinstance(symbol, Symbol):
            if own:
                raise UnsupportedError(
                    f"the graph holds only for batches of {batch} rows, so workers cannot share "
                    "one; leave the size open in its shapes, as -1 or a name"
                )
            symbol = Symbol("batch")
        whole = {x: p.parameter(y.dtype, (batch, *y.shape[1:])) for x, y in own.items()}
        env = shape_env.compiling_env()
        assert env is not None
        env.evaluator = _RefusingRows(env.evaluator, whole.values())
        *groups, outputs = build(lambda x: whole[x] if x in whole else leaf(x))

        share = Share(symbol, start, count, rank, self._exchange.workers)
        fed = {x: p.reshape(y, (count, *y.shape[1:])) for x, y in own.items()}
        splitter = Splitter(share, {whole[x]: Placed.of(fed[x], Rows(0)) for x in own})
        splitter.place(itertools.chain(*groups, outputs))
        groups = [list(map(splitter.whole, group)) for group in groups]
        groups.append([_part(x, splitter, share) for x in outputs])
        self.repeated |= splitter.repeated
        made = iter(scheduled([*itertools.chain(*groups)], self._exchange.all_reduce, anchor))
        return [list(itertools.islice(made, len(group))) for group in groups]


def _part(x: Value, splitter: Splitter, share: Share) -> Value:
    """Along a new first axis: each worker's rows, or else the whole from the first worker alone."""
    placed = splitter.placed[x]
    if placed.own is not None and placed.rows == Rows(0, share.per_row(x.shape[0]) or 0):
        return p.reshape(placed.own, (1, *placed.own.shape))
    whole = p.reshape(splitter.whole(x), (1, *x.shape))
    return p.narrow(whole, 0, 0, sizes.one_if_at_most(share.rank, 0))


def joined(parts: Sequence[Array]) -> Array:
    """An output, from each worker's part of it."""
    given = [part[0, ...] for part in parts if len(part)]
    return np.concatenate(given) if len(given) > 1 else np.array(given[0])


class _RefusingRows:
    """An `Evaluator` for values that do not depend on the batch, which no worker has in full."""

    def __init__(self, evaluator: Evaluator, rows: Collection[Value]) -> None:
        self._evaluator, self._rows = evaluator, set(rows)

    def specialise(self, value: Value) -> Array:
        return self._evaluator.specialise(self._checked(value))

    def bind_symbol(self, count: Value) -> Size:
        return self._evaluator.bind_symbol(self._checked(count))

    def _checked(self, value: Value) -> Value:
        if not self._rows.isdisjoint(toposort([value])):
            raise UnsupportedError(
                "workers cannot share a batch whose contents decide a shape; "
                "weigh the rows by a mask instead of dropping them"
            )
        return value


class SharedStep(TrainStep):
    """Every worker makes the same update, from gradients that are summed over all of them."""

    def __init__(
        self,
        graph: Graph,
        losses: Sequence[Tensor],
        config: TrainingConfig,
        outputs: Sequence[Tensor],
        backend: str | None,
        sharing: Sharing,
    ) -> None:
        self._sharing = sharing
        super().__init__(graph, losses, config, outputs, backend)

    def _new_program(self, plan: Plan, layout: Layout) -> StepProgram:
        plan.inputs = list(dict.fromkeys([*plan.inputs, *self._sharing.inputs]))
        program = _SharedProgram(plan, self._config, layout, self._backend)
        program.sharing = self._sharing
        return program


class _SharedProgram(StepProgram):
    sharing: Sharing

    def _derive(self, stored: Mapping[Tensor, Value], leaf: Leaf) -> list[list[Value]]:
        derive = super()._derive
        return self.sharing.split(lambda whole: derive(stored, whole), leaf)


class SharedFunction(Function):
    def __init__(
        self, graph: Graph, outputs: Sequence[Tensor], backend: str | None, sharing: Sharing
    ) -> None:
        self._sharing, self.inputs = sharing, [*required_placeholders(outputs), *sharing.inputs]
        super().__init__(graph, self.inputs, outputs, backend)

    def _build(self, feeds: Sequence[Value], read: Leaf) -> list[Value]:
        fed, build = dict(zip(self.inputs, feeds, strict=True)), super()._build
        return self._sharing.split(
            lambda whole: [build(list(map(whole, self.inputs)), read)], fed.__getitem__
        )[0]
