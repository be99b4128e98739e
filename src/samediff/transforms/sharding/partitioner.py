"""The SPMD partitioner: rewrites the primitives for a whole batch into those for one worker.

    sum(x * w, axis=0) / n    becomes    all_reduce(sum(x_shard * w, axis=0) / n)

Each value has a placement: replicated on every worker, sharded by the rows of the batch, or a
partial sum that still needs an all-reduce.

The pass runs after differentiation, and sizes keep their global meaning: a mean still divides by
the whole batch, and a random draw still depends on the row's position in the whole batch. So the
results are those of a single process.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import FLOATS
from samediff.ir.regions import RESULT, inputs_of, of_kind
from samediff.ir.size_statements import STATEMENT
from samediff.ir.value import Label, Labelled, Region, Value, toposort
from samediff.primitives.control_flow import COND
from samediff.shapes.sizes import Shape
from samediff.transforms.batching.axes import RowAxis, batch_axis
from samediff.transforms.sharding.all_reduce import all_reduce
from samediff.transforms.sharding.rules import LocalBatch, linear_inputs

_MARKERS = (p.IDENTITY, p.STOP_GRADIENT, p.CUSTOM_VJP)

Placement: TypeAlias = RowAxis | Literal["replicate", "partial"]


@dataclass
class DistributedValue:
    """The forms of one value that a worker has without communicating. It may have several."""

    replicated: Value | None = None
    # The worker's shard, and how the value is sharded.
    local: Value | None = None
    sharding: RowAxis | None = None
    # The worker's term of a sum over all workers.
    partial: Value | None = None
    # For a branch or a loop that is partitioned: the placement of each result.
    results: dict[Label, Placement] = field(default_factory=dict)

    @classmethod
    def of(cls, x: Value, placement: Placement) -> DistributedValue:
        if isinstance(placement, RowAxis):
            return cls(local=x, sharding=placement)
        return cls(partial=x) if placement == "partial" else cls(replicated=x)


class _NeedsCommunicationError(Exception):
    """Workers cannot exchange values within a branch or a loop."""


class Partitioner:
    """Propagates placements through a graph, and adds all-reduces where they are needed."""

    def __init__(
        self, batch: LocalBatch, distributed: dict[Value, DistributedValue], *, nested: bool = False
    ) -> None:
        self.distributed, self._batch, self._nested = distributed, batch, nested
        self._all_reduced: dict[Value, Value] = {}
        # The costly ops that each worker computes for the whole batch.
        self.repeated: set[str] = set()

    def propagate(self, outputs: Iterable[Value]) -> None:
        """Place the outputs and all of their ancestors."""
        for value in toposort(outputs):
            if value not in self.distributed:
                self.distributed[value] = self._place(value)

    def replicated(self, x: Value) -> Value:
        """The full value of x, by an all-reduce if this worker has only a part of it."""
        distributed = self.distributed[x]
        if distributed.replicated is not None:
            return distributed.replicated
        if self._nested:
            raise _NeedsCommunicationError
        if x not in self._all_reduced:
            partial = distributed.partial
            if partial is None:
                assert distributed.local is not None
                assert distributed.sharding is not None
                partial = self._batch.pad_shard(distributed.local, x.shape, distributed.sharding)
            self._all_reduced[x] = all_reduce(partial)
        return self._all_reduced[x]

    def _local(self, x: Value, sharding: RowAxis) -> Value:
        distributed = self.distributed[x]
        if distributed.local is not None and distributed.sharding == sharding:
            return distributed.local
        return self._batch.take_shard(self.replicated(x), sharding)

    def _partial(self, x: Value) -> Value:
        """x as a partial sum. A replicated value, like a penalty, counts on rank 0 only."""
        partial = self.distributed[x].partial
        if partial is not None:
            return partial
        return p.select(p.equal(p.from_sizes(self._batch.rank), 0), self.replicated(x), 0)

    def _place(self, value: Value) -> DistributedValue:
        if value.primitive in _MARKERS:
            return self.distributed[value.inputs[0]]
        if value.primitive is RESULT and self.distributed[value.inputs[0]].results:
            return self._place_result(value)
        inputs = [self.distributed[x] for x in value.inputs]
        distributed = None
        if not value.regions:
            distributed = self._place_partial(value) or self._place_sharded(value)
        elif any(x.replicated is None for x in inputs):
            distributed = self._place_control(value)
        if distributed is None:
            return self._replicate(value)
        full_inputs = [x.replicated for x in inputs if x.replicated is not None]
        if len(full_inputs) == len(inputs):
            distributed.replicated = _with_inputs(value, full_inputs)
        return distributed

    def _replicate(self, value: Value) -> DistributedValue:
        """The fallback: replicate the inputs, and compute the whole value on every worker."""
        inputs = [self.distributed[x] for x in value.inputs]
        is_costly = value.primitive.role in ("control", "other") and value.primitive is not p.GATHER
        if is_costly and value.blame and any(x.sharding and x.replicated is None for x in inputs):
            self.repeated.add(value.blame.name)
        full_inputs = [self.replicated(x) for x in value.inputs]
        replicated = _with_inputs(value, full_inputs)
        sharding = self._batch.default_sharding(value.shape)
        if sharding is None:
            return DistributedValue(replicated)
        if value.primitive is p.BROADCAST and full_inputs[0].shape[sharding.axis] == 1:
            local = _with_inputs(value, full_inputs, self._batch.shape(value.shape, sharding))
        else:
            local = self._batch.take_shard(replicated, sharding)
        return DistributedValue(replicated, local, sharding)

    def _place_partial(self, value: Value) -> DistributedValue | None:
        """Keeps a linear op of partial sums partial, so that their all-reduces are deferred."""
        inputs = [self.distributed[x] for x in value.inputs]
        partials = {i for i, x in enumerate(inputs) if x.partial is not None}
        is_reduced = all(value.inputs[i] in self._all_reduced for i in partials)
        if is_reduced or self._batch.default_sharding(value.shape):
            return None
        if any(x.partial is None and x.replicated is None for x in inputs):
            return None
        if any(x.dtype not in FLOATS for x in (value, *(value.inputs[i] for i in partials))):
            return None
        for linear in linear_inputs(value):
            if partials <= set(linear):
                operands = [
                    self._partial(x) if i in linear else self.replicated(x)
                    for i, x in enumerate(value.inputs)
                ]
                return DistributedValue(partial=_with_inputs(value, operands))
        return None

    def _place_sharded(self, value: Value) -> DistributedValue | None:
        # Try the sharded inputs first, since a replicated one can be sliced to match them.
        inputs = sorted(
            enumerate(value.inputs), key=lambda x: self.distributed[x[1]].replicated is not None
        )
        for position, x in inputs:
            sharding = self.distributed[x].sharding
            if sharding is not None and (placed := self._apply_rule(value, position, sharding)):
                return placed
        return None

    def _apply_rule(
        self, value: Value, position: int, sharding: RowAxis
    ) -> DistributedValue | None:
        """Computes the value on shards, given one input's sharding. None if no rule allows it."""
        result: RowAxis | None
        if value.primitive is p.RESHAPE:
            result = self._batch.reshaped(value.inputs[0].shape, sharding, value.shape)
            if result is None:
                return None
            inputs = [self._local(value.inputs[0], sharding)]
        else:
            axes = batch_axis(value, position, sharding.axis)
            if axes is None:
                return None
            result = None if axes.result is None else sharding._replace(axis=axes.result)
            # If the result is a partial sum, the base of a scatter must be counted only once.
            other = self._partial if result is None else self.replicated
            inputs = [
                other(x) if axis is None else self._local(x, sharding._replace(axis=axis))
                for x, axis in zip(value.inputs, axes.inputs, strict=True)
            ]
        if result is not None:
            local = _with_inputs(value, inputs, self._batch.shape(value.shape, result))
            return DistributedValue(local=local, sharding=result)
        if value.attributes.get("kind", "sum") == "sum":
            return DistributedValue(partial=_with_inputs(value, inputs))
        return DistributedValue(self._reduce_across_workers(value, _with_inputs(value, inputs)))

    def _reduce_across_workers(self, value: Value, local: Value) -> Value:
        """A max, min or product across workers: all-gather the local results, then reduce them."""
        if (replicated := self.distributed[value.inputs[0]].replicated) is not None:
            return _with_inputs(value, [replicated])
        if self._nested:
            raise _NeedsCommunicationError
        starts, shape = [self._batch.rank, *[0] * local.ndim], (self._batch.workers, *local.shape)
        own_slot = p.pad(p.reshape(local, (1, *local.shape)), starts, [1] * len(shape), shape)
        slots = all_reduce(own_slot)
        return p.reshape(p.reduce(value.attributes["kind"], slots, [0]), local.shape)

    def _place_control(self, value: Value) -> DistributedValue | None:
        """Partitions a branch or loop, unless its regions would need to communicate."""
        outer, regions = inputs_of(value), value.regions
        # Sizes that are bound inside are the whole batch's.
        if "resized" in value.attributes or any(of_kind(STATEMENT, x.results) for x in regions):
            return None
        of_inputs: dict[Label, Placement] = {
            label: self.distributed[x].sharding
            or self._batch.default_sharding(x.shape)
            or "replicate"
            for label, x in outer.items()
        }
        try:
            while True:
                entered = [self._enter(region, of_inputs) for region in regions]
                of_results = _result_placements(regions, [inner for inner, _ in entered])
                # A carry that starts out replicated may become a partial sum.
                partial = [label for label in of_results if of_results[label] == "partial"]
                now_partial = [label for label in partial if of_inputs.get(label) == "replicate"]
                if not now_partial:
                    break
                of_inputs |= dict.fromkeys(now_partial, "partial")
            of_results |= {label: of_inputs[label] for label in of_inputs if label in of_results}
            partitioned = [
                Region(
                    parameters,
                    {k: inner._redistribute(x, of_results[k]) for k, x in old.results.items()},
                )
                for old, (inner, parameters) in zip(regions, entered, strict=True)
            ]
        except _NeedsCommunicationError:
            return None
        inputs = [self._redistribute(x, of_inputs[label]) for label, x in outer.items()]
        local = _with_inputs(value, inputs, ()).with_regions(partitioned)
        return DistributedValue(local=local, results=of_results)

    def _enter(
        self, region: Region, of_inputs: dict[Label, Placement]
    ) -> tuple[Partitioner, Labelled]:
        parameters, distributed = {}, {}
        for label, x in region.parameters.items():
            placement = of_inputs.get(label, "replicate")
            if label[0] == "slice" and isinstance(placement, RowAxis):
                if not placement.axis:
                    raise _NeedsCommunicationError
                placement = placement._replace(axis=placement.axis - 1)
            parameters[label] = p.parameter(x.dtype, self._shape(x, placement))
            distributed[x] = DistributedValue.of(parameters[label], placement)
        inner = Partitioner(self._batch, distributed, nested=True)
        inner.propagate(region.results.values())
        return inner, parameters

    def _place_result(self, value: Value) -> DistributedValue:
        control, label = self.distributed[value.inputs[0]], value.attributes["label"]
        assert control.local is not None
        placement = control.results.get(label, "replicate")
        is_stacked = control.local.primitive is not COND and label[0] != "carry"
        if is_stacked and isinstance(placement, RowAxis):
            placement = placement._replace(axis=placement.axis + 1)
        local = _with_inputs(value, [control.local], self._shape(value, placement))
        return DistributedValue.of(local, placement)

    def _redistribute(self, x: Value, placement: Placement) -> Value:
        if isinstance(placement, RowAxis):
            return self._local(x, placement)
        return self._partial(x) if placement == "partial" else self.replicated(x)

    def _shape(self, x: Value, placement: Placement) -> Shape:
        return self._batch.shape(x.shape, placement) if isinstance(placement, RowAxis) else x.shape


def _result_placements(
    regions: Sequence[Region], inside: Sequence[Partitioner]
) -> dict[Label, Placement]:
    """The placement of each result label, on which both sides of a branch must agree."""
    placements: dict[Label, Placement] = {}
    for region, inner in zip(regions, inside, strict=True):
        for label, x in region.results.items():
            distributed = inner.distributed[x]
            if placements.get(label, "replicate") == "replicate":
                is_partial = distributed.replicated is None and x.dtype in FLOATS
                placements[label] = distributed.sharding or (
                    "partial" if is_partial else "replicate"
                )
    return placements


def _with_inputs(value: Value, inputs: Sequence[Value], shape: Shape | None = None) -> Value:
    if shape is None and all(map(operator.is_, inputs, value.inputs)):
        return value
    copy = value.with_inputs(inputs)
    if shape is not None:
        copy.shape = shape
        if "shape" in copy.attributes:
            copy.attributes = {**copy.attributes, "shape": shape}
    return copy
