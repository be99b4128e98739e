"""The progress of a run of `fit`. It is plain data in the graph, so it is saved with the weights.

A `Position` is replaced, never mutated, so a step can commit it together with the weights.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypedDict

from samediff.core.errors import ArgumentError
from samediff.training.history import Epoch


class Order(TypedDict):
    """The settings that determine which examples make up each batch."""

    examples: int | None
    batch_size: int | None
    shuffle: bool
    seed: int


class Sums(TypedDict):
    """Running sums over an epoch's batches. Each total adds up score times rows."""

    batches: int
    rows: int
    totals: dict[str, float]
    seconds: float


class Finished(TypedDict):
    """An `Epoch` as JSON data."""

    number: int
    scores: dict[str, float | str]
    seconds: float
    validation_seconds: float


class Position(TypedDict):
    epochs: int
    order: Order
    finished: list[Finished]
    current: Sums


def empty_sums() -> Sums:
    return Sums(batches=0, rows=0, totals={}, seconds=0.0)


def with_batch(sums: Sums, rows: int, scores: Mapping[str, float], seconds: float = 0.0) -> Sums:
    totals = dict(sums["totals"])
    for name, score in scores.items():
        totals[name] = totals.get(name, 0.0) + rows * score
    return Sums(
        batches=sums["batches"] + 1, rows=sums["rows"] + rows, totals=totals, seconds=seconds
    )


def means(sums: Sums) -> dict[str, float]:
    rows = sums["rows"] or math.nan
    return {name: total / rows for name, total in sums["totals"].items()}


def record_of(epoch: Epoch) -> Finished:
    return Finished(
        number=epoch.number,
        # JSON has no NaN or infinity.
        scores={name: x if math.isfinite(x) else repr(x) for name, x in epoch.scores.items()},
        seconds=epoch.seconds,
        validation_seconds=epoch.validation_seconds,
    )


def epoch_of(record: Finished) -> Epoch:
    scores = {name: float(x) for name, x in record["scores"].items()}
    return Epoch(record["number"], scores, record["seconds"], record["validation_seconds"])


def continued(stored: Position, epochs: int, order: Order) -> Position:
    """The position to resume from. A partial epoch must continue with the same batch order."""
    before = dict(stored["order"])
    changes = [
        f"{key} was {before[key]} and is {x}" for key, x in order.items() if x != before[key]
    ]
    if changes and stored["current"]["batches"]:
        raise ArgumentError(
            f"cannot resume in the middle of an epoch, since {', '.join(changes)}; "
            "without resume=True, a new run starts from these weights"
        )
    return {**stored, "epochs": epochs, "order": order}
