"""Runs any number of rows through a model whose batch size is fixed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from samediff import SameDiff
from samediff.cli.reporting import note, widened
from samediff.core.dtypes import DIFFERENTIABLE, Array
from samediff.core.errors import ArgumentError, FeedError
from samediff.runtime.function import required_placeholders
from samediff.training.batches import ArrayBatches

_DEFAULT_BATCH_SIZE = 32
# A tolerance, relative to a row's largest value. A row's position in its batch may change the order
# of a sum.
_ROUNDING = 1e-5

Compute = Callable[[Mapping[str, Array]], dict[str, Array]]


@dataclass(frozen=True)
class FixedBatch:
    """Feeds that have another number of rows than their placeholders declare."""

    size: int
    rows: int
    feeds: Mapping[str, Array]
    # The feeds to cut into batches. Each batch gets the others whole.
    batched: list[str]

    @classmethod
    def find(cls, sd: SameDiff, feeds: Mapping[str, Array]) -> FixedBatch | None:
        """None if the feeds fit as they are, or if cutting them up would not make them fit."""
        sizes = _fixed_sizes(sd, feeds)
        batched = [name for name, size in sizes.items() if len(feeds[name]) != size]
        mismatches = {(sizes[name], len(feeds[name])) for name in batched}
        if len(mismatches) != 1:
            return None
        ((size, rows),) = mismatches
        # A feed with a dynamic first axis and the same length may or may not hold examples.
        is_unclear = any(x.shape[:1] == (rows,) for name, x in feeds.items() if name not in sizes)
        return None if is_unclear or not (size and rows) else cls(size, rows, feeds, batched)

    def batch(self, start: int, *, zeros: bool = False) -> dict[str, Array]:
        """The batch from row `start`, padded with zeros or else with the nearest row."""
        wanted = np.arange(start, start + self.size)
        present = wanted.clip(0, self.rows - 1)
        cut = {name: self.feeds[name][present] for name in self.batched}
        for array in cut.values() if zeros else ():
            array[wanted != present] = np.zeros((), array.dtype)
        return {**self.feeds, **cut}

    def run(self, compute: Compute) -> dict[str, Array]:
        """The results for all rows."""
        results = self._gather(compute, shifted=False)
        if self.size > 1:
            # The axis may be one of time, or the model may normalise over it. Then a row's result
            # changes with its place in the batch, its neighbours or the padding.
            for name, again in self._gather(compute, shifted=True).items():
                if not _agree(results[name], again):
                    raise self._refusal(f"its {name!r} for a row depends on the rest of the batch")
        return results

    def _gather(self, compute: Compute, *, shifted: bool) -> dict[str, Array]:
        results: dict[str, Array] = {}
        for start in range(-1 if shifted else 0, self.rows, self.size):
            first, stop = max(start, 0), min(start + self.size, self.rows)
            for name, part in compute(self.batch(start, zeros=shifted)).items():
                if self.size == 1 and part.shape[:1] != (1,):
                    part = part[None]
                if name not in results:
                    results[name] = np.empty((self.rows, *part.shape[1:]), part.dtype)
                if part.shape != (self.size, *results[name].shape[1:]):
                    raise self._refusal(f"its {name!r} has no part of one shape for each row")
                results[name][first:stop] = part[first - start : stop - start]
        return results

    def _refusal(self, cause: str) -> FeedError:
        return FeedError(
            f"the model has a fixed batch of {self.size}, and {cause}; "
            f"give it exactly that many rows, not {self.rows}"
        )


def outputs_in_batches(
    sd: SameDiff, feeds: Mapping[str, Array], wanted: Sequence[str]
) -> dict[str, Array]:
    """Like `sd.output`, for any number of rows."""
    fixed = FixedBatch.find(sd, feeds)
    if fixed is None:
        return sd.output(feeds, wanted)
    batched = {sd[name].tensor for name in fixed.batched}
    by_row = [x for x in wanted if batched.intersection(required_placeholders([sd[x].tensor]))]
    results = fixed.run(lambda batch: sd.output(batch, by_row)) if by_row else {}
    if shared := [name for name in wanted if name not in by_row]:
        results |= sd.output(fixed.batch(0), shared)
    return {name: results[name] for name in wanted}


def in_batches(sd: SameDiff, feeds: Mapping[str, Array]) -> list[Mapping[str, Array]]:
    """The feeds, as batches that the model takes."""
    fixed = FixedBatch.find(sd, feeds)
    return [feeds] if fixed is None else list(map(fixed.batch, range(0, fixed.rows, fixed.size)))


def training_batch_size(
    sd: SameDiff, asked: int | None, data: Mapping[str, Array], held_out: Mapping[str, Array] | None
) -> int:
    """The batch size for training. A fixed batch must be full, since padding would be learnt."""
    sizes = set(_fixed_sizes(sd, data).values())
    if len(sizes) != 1 or 0 in sizes:
        return asked or _DEFAULT_BATCH_SIZE
    (size,) = sizes
    for what, arrays in ("the training data", data), ("the validation data", held_out):
        rows = ArrayBatches(arrays, None, None, what).examples if arrays else 0
        if rows % size:
            raise FeedError(
                f"the model has a fixed batch of {size}, and {what} has {rows} rows; give it a "
                f"multiple of {size}, or export the model with a dynamic batch axis"
            )
        if asked not in (None, size) and min(asked or 0, rows) not in (0, size):
            raise ArgumentError(
                f"the model has a fixed batch of {size}; leave out --batch-size, "
                "or export the model with a dynamic batch axis"
            )
    note(f"the model has a fixed batch of {size}, which is the batch size for training")
    return size


def _fixed_sizes(sd: SameDiff, feeds: Mapping[str, Array]) -> dict[str, int]:
    """The first size of each fed placeholder in which that size is static and enforced."""
    sizes = {}
    for name, array in feeds.items():
        shape = sd[name].shape
        is_checked = sd[name].tensor.graph.checks_feed_shapes
        if is_checked and shape and len(shape) == array.ndim and isinstance(shape[0], int):
            sizes[name] = shape[0]
    return sizes


def _agree(a: Array, b: Array) -> bool:
    if a.dtype not in DIFFERENTIABLE:
        return bool(np.array_equal(widened(a), widened(b)))
    a, b = widened(a), widened(b)
    axes = tuple(range(1, a.ndim))
    scale = np.abs(a).max(axes, keepdims=True, where=np.isfinite(a), initial=0)
    return bool(np.isclose(a, b, rtol=0, atol=_ROUNDING * scale, equal_nan=True).all())
