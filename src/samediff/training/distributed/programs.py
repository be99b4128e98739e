"""A training step and a function that compute one worker's shard of a batch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import INT64, Array
from samediff.core.errors import UnsupportedError
from samediff.core.origin import user_line
from samediff.graph.graph import Graph, StaticType, Tensor
from samediff.ir.regions import RESULT
from samediff.ir.size_statements import needed_statements
from samediff.ir.value import Value, toposort
from samediff.primitives.control_flow import COUNT
from samediff.runtime.function import Function, inputs_among
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.shape_env import CompileEnv, Guard, OnFailure
from samediff.shapes.sizes import Size, Symbol
from samediff.training.config import TrainingConfig
from samediff.training.distributed.collectives import Communicator
from samediff.training.plan import Plan
from samediff.training.program import Gradient, Passes, StepProgram
from samediff.training.state import StateLayout
from samediff.training.step import TrainStep
from samediff.training.updaters import LazyAdam
from samediff.transforms.batching.axes import RowAxis
from samediff.transforms.sharding.all_reduce import bucket_all_reduces
from samediff.transforms.sharding.partitioner import DistributedValue, Partitioner
from samediff.transforms.sharding.rules import LocalBatch

Leaf = Callable[[Tensor], Value]


@dataclass(frozen=True)
class Job:
    graph: Graph
    losses: list[str]
    outputs: list[str]
    config: TrainingConfig
    backend: str | None


class BatchSharding:
    """Partitions a worker's programs, for batches whose `sharded` feeds are split by rows."""

    def __init__(self, graph: Graph, sharded: Collection[Tensor], exchange: Communicator) -> None:
        self._sharded, self._exchange = sharded, exchange
        self.unsharded_ops: set[str] = set()
        # A named batch size still means the whole batch elsewhere, as on the last axis of (n, n).
        for x in sharded:
            if x.type.shape:
                x.type = StaticType(x.type.dtype, (sizes.unknown(), *x.type.shape[1:]))
        # The first input is empty, with shape (0, batch size, first row, rank), so that those are
        # symbolic sizes. All-reduce steps read the second, to avoid folding.
        self.inputs = [
            graph.add_placeholder(f"workers/{len(graph.tensors)}", INT64, shape, user_line())
            for shape in ((0, None, None, None), ())
        ]

    def feeds(self, batch: int, start: int) -> dict[str, Array]:
        arrays = np.empty((0, batch, start, self._exchange.rank), INT64), np.zeros((), INT64)
        return {x.name: array for x, array in zip(self.inputs, arrays, strict=True)}

    def split(self, build: Callable[[Leaf], list[list[Value]]], leaf: Leaf) -> list[list[Value]]:
        """Trace `build` for the whole batch, and partition the result for this worker.

        Values of all groups but the last are replicated. The last holds parts for `merge_output`.
        """
        position, anchor = map(leaf, self.inputs)
        _, batch, start, rank = position.shape
        local = {x: leaf(x) for x in self._sharded}
        count = next((x.shape[0] for x in local.values()), batch)
        for x in local.values():
            guards.equal(x.shape[0], count)
        symbol = sizes.as_atom(batch)
        if not isinstance(symbol, Symbol):
            if local:
                raise UnsupportedError(
                    f"the graph holds only for batches of {batch} rows, so workers cannot share "
                    "one; leave the size open in its shapes, as -1 or a name"
                )
            symbol = Symbol("batch")
        unsharded = {x: p.parameter(y.dtype, (batch, *y.shape[1:])) for x, y in local.items()}
        env = shape_env.compiling_env()
        assert env is not None
        env.evaluator = evaluator = _BatchFreeEvaluator(env, unsharded.values())
        *groups, outputs = build(lambda x: unsharded[x] if x in unsharded else leaf(x))
        # A while loop's trip count is the same on all workers.
        evaluator.check(*(x for x in env.statements if not _binds_trip_count(x)))

        share = LocalBatch(symbol, start, count, rank, self._exchange.workers)
        fed = {x: p.reshape(y, (count, *y.shape[1:])) for x, y in local.items()}
        splitter = Partitioner(
            share, {unsharded[x]: DistributedValue.of(fed[x], RowAxis(0)) for x in local}
        )
        statements = needed_statements(env.statements, [*itertools.chain(*groups, outputs)])
        splitter.propagate(itertools.chain(*groups, outputs, statements))
        groups = [list(map(splitter.replicated, group)) for group in groups]
        groups.append([_output_part(x, splitter, share) for x in outputs])
        groups.append(list(map(splitter.replicated, statements)))
        self.unsharded_ops |= splitter.repeated
        results = iter(
            bucket_all_reduces([*itertools.chain(*groups)], self._exchange.all_reduce, anchor)
        )
        *groups, env.statements[:] = [list(itertools.islice(results, len(x))) for x in groups]
        return groups


def _binds_trip_count(statement: Value) -> bool:
    return any(x.primitive is RESULT and x.attributes["label"] == COUNT for x in statement.inputs)


def _output_part(x: Value, splitter: Partitioner, share: LocalBatch) -> Value:
    """This worker's part of an output, under a new first axis of size 1 or 0.

    The part is the worker's rows, if the output is sharded by rows. Otherwise the first worker
    gives the whole output, and the others give nothing.
    """
    placed = splitter.distributed[x]
    if placed.local is not None and placed.sharding == RowAxis(0, share.per_row(x.shape[0]) or 0):
        return p.reshape(placed.local, (1, *placed.local.shape))
    replicated = p.reshape(splitter.replicated(x), (1, *x.shape))
    return p.narrow(replicated, 0, 0, sizes.one_if_at_most(share.rank, 0))


def merge_output(parts: Sequence[Array]) -> Array:
    """An output, merged from each worker's part of it."""
    given = [part[0, ...] for part in parts if len(part)]
    return np.concatenate(given) if len(given) > 1 else np.array(given[0])


class _BatchFreeEvaluator:
    """An `Evaluator` that refuses values which depend on the batch, as no worker has all of it."""

    def __init__(self, env: CompileEnv, rows: Collection[Value]) -> None:
        self._evaluator, self._statements, self._rows = env.evaluator, env.statements, set(rows)

    def specialise(self, value: Value) -> Array:
        self.check(value)
        return self._evaluator.specialise(value)

    def read_feed(self, value: Value) -> list[Size] | None:
        self.check(value)
        return self._evaluator.read_feed(value)

    def hint(self, symbol: Symbol) -> int:
        self.check(*self._statements)
        return self._evaluator.hint(symbol)

    def require(self, guard: Guard, on_failure: OnFailure) -> None:
        self._evaluator.require(guard, on_failure)

    def check(self, *values: Value) -> None:
        """Raise if these values depend on the batch."""
        if not self._rows.isdisjoint(toposort(values)):
            raise UnsupportedError(
                "workers cannot share a batch whose contents decide a shape; "
                "weigh the rows by a mask instead of dropping them"
            )


class ShardedStep(TrainStep):
    """Every worker makes the same update, from gradients that are summed over all of them."""

    def __init__(self, job: Job, sharding: BatchSharding) -> None:
        self._sharding = sharding
        losses, outputs = (list(map(job.graph.find, names)) for names in (job.losses, job.outputs))
        super().__init__(job.graph, losses, job.config, outputs, job.backend)

    def _new_program(self, plan: Plan, layout: StateLayout) -> StepProgram:
        plan.inputs = list(dict.fromkeys([*plan.inputs, *self._sharding.inputs]))
        program = _ShardedProgram(plan, self.config, layout, self._backend)
        program.sharding = self._sharding
        return program


class _ShardedProgram(StepProgram):
    sharding: BatchSharding

    def _forward_and_backward(
        self, stored: Mapping[Tensor, Value], leaf: Leaf, optional: Sequence[Tensor]
    ) -> Passes:
        """Gradients are summed as dense arrays, so a lazy updater gets a mask of the rows."""
        passes = super()._forward_and_backward
        lazy = [isinstance(x.updater, LazyAdam) for x in self.rule.recipes]

        def build(unsharded: Leaf) -> list[list[Value]]:
            losses, statistics, grads, outputs = passes(stored, unsharded, optional)
            groups = [
                [x.dense, x.lookups.counts()] if x.lookups and is_lazy else [x.dense]
                for x, is_lazy in zip(grads, lazy, strict=True)
            ]
            return [losses, statistics, *groups, outputs]

        losses, statistics, *groups, outputs = self.sharding.split(build, leaf)
        grads = [
            Gradient(dense, None, *(p.reshape(x > 0, (x.size, 1)) for x in counts))
            for dense, *counts in groups
        ]
        return Passes(losses, statistics, grads, outputs)


class ShardedFunction(Function):
    def __init__(
        self, job: Job, fed: Iterable[str], names: Sequence[str], sharding: BatchSharding
    ) -> None:
        outputs = list(map(job.graph.find, names))
        inputs = inputs_among(map(job.graph.find, fed), outputs)
        self._sharding, self.inputs = sharding, [*inputs, *sharding.inputs]
        super().__init__(job.graph, self.inputs, outputs, job.backend)

    def _build(self, feeds: Sequence[Value], read: Leaf) -> list[Value]:
        fed, build = dict(zip(self.inputs, feeds, strict=True)), super()._build
        return self._sharding.split(
            lambda leaf: [build(list(map(leaf, self.inputs)), read)], fed.__getitem__
        )[0]
