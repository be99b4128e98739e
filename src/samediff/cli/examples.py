"""Reads labelled examples, for training and for scoring."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from samediff.cli.csv_tables import Table
from samediff.cli.feeds import FeedReader
from samediff.cli.objective import LABELS, Classifier
from samediff.cli.sources import Source, parse_sources
from samediff.core.dtypes import INTEGERS, Array
from samediff.core.errors import ArgumentError, FeedError
from samediff.training.batches import ArrayBatches


def read_examples(
    reader: FeedReader, inputs: Sequence[str] | None, labels: str | None, option: str
) -> dict[str, Array]:
    """The feeds of the reader's losses. `labels` is what the user gave for `option`."""
    sd, sources, name = reader.sd, parse_sources(inputs), reader.labels
    if name is None:
        if labels is not None:
            raise ArgumentError(
                f"the loss reads no placeholder {LABELS!r}; in place of {option}, pass NAME=FILE "
                f"for one of {', '.join([*sd.inputs, *sd.labels])}"
            )
        return reader.read(sources, reader.losses)
    given = None if labels is None else Source.parse(labels)
    if given is None and name not in (source.name for source in sources):
        given = next((x for x in sources if _has_label_columns(reader, x)), None)
        if given is None and name != LABELS:
            raise ArgumentError(f"the loss needs {option}, of type {sd[name].tensor.type}")
    if given is not None:
        part = given.part if labels else None
        sources.append(dataclasses.replace(given, name=name, part=part, option=option))
    data = reader.read(sources, reader.losses)
    # One label for each row may come as a vector or as a column.
    shape = sd[name].shape
    if given and shape and shape[1:] in ((), (1,)) and data[name].shape[1:] in ((), (1,)):
        data[name] = data[name].reshape((-1, 1)[: len(shape)])
    if given:
        _check_class_numbers(reader.classifier, data[name], given)
    return data


def _has_label_columns(reader: FeedReader, source: Source) -> bool:
    """Whether a source has the columns that held the labels when the model was trained."""
    table, names = reader.open(source.path), reader.names.labels
    # Only names can keep those columns out of the other placeholders.
    is_safe = bool(names and reader.names.columns)
    return is_safe and isinstance(table, Table) and all(map(table.named, names))


def _check_class_numbers(classifier: Classifier | None, labels: Array, source: Source) -> None:
    if classifier is None or not classifier.is_plain or not labels.size:
        return
    last = classifier.count - 1
    is_counted = labels.dtype in INTEGERS or (classifier.is_binary and labels.dtype.kind == "f")
    if is_counted and (labels.min() < 0 or labels.max() > last):
        raise FeedError(
            f"the labels in {source.path} run from {labels.min()} to {labels.max()}, but the "
            f"model's classes from 0 to {last}; renumber them, or give them names"
        )


def split(data: Mapping[str, Array], fraction: float, seed: int) -> tuple[dict[str, Array], ...]:
    """Split the rows at random into training data, and a `fraction` for validation."""
    count = ArrayBatches(data, None, None, "the data").examples
    held = round(count * fraction) if 0 < fraction < 1 else 0
    if not 0 < held < count:
        raise ArgumentError(
            f"--validation-split {fraction} leaves none of the {count} rows on one side"
        )
    order = np.random.default_rng(seed).permutation(count)
    return tuple(
        {name: array[np.sort(rows)] if array.ndim else array for name, array in data.items()}
        for rows in (order[held:], order[:held])
    )
