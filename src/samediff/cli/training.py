"""The command that trains a model file."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import samediff
from samediff import SameDiff
from samediff.cli import options
from samediff.cli.array_files import check_target
from samediff.cli.csv_rows import Dialect
from samediff.cli.examples import read_examples, split
from samediff.cli.feeds import FeedReader
from samediff.cli.fixed_batch import training_batch_size
from samediff.cli.objective import LOSSES, choose_loss, class_metrics
from samediff.cli.reporting import note, print_json
from samediff.cli.sources import parse_sources
from samediff.core.errors import ArgumentError, UnsupportedError
from samediff.formats.native import EXTENSION
from samediff.training import History, updaters
from samediff.training.records import TYPES

_UPDATERS: dict[str, Any] = {
    name.lower(): kind
    for name, kind in TYPES.items()
    if issubclass(kind, updaters.Updater) and kind not in (updaters.Updater, updaters.WithRate)
}


def train(
    model: options.Model,
    target: Annotated[
        Path, Option("--to", "-o", metavar="FILE", help=f"The {EXTENSION} file to write.")
    ],
    inputs: options.Inputs = None,
    labels: options.Labels = None,
    loss: Annotated[
        str | None,
        Option(metavar="NAME", help=f"{', '.join(LOSSES)}, or a value of the model."),
    ] = None,
    prediction: options.Prediction = None,
    updater: Annotated[
        str | None,
        Option(metavar="NAME", help=f"{', '.join(_UPDATERS)}. The stored one, or else adam."),
    ] = None,
    learning_rate: Annotated[
        float | None, Option(metavar="RATE", help="In place of the updater's own.")
    ] = None,
    unfreeze: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Train only weights with such names. Repeats."),
    ] = None,
    epochs: Annotated[int, Option(min=1, metavar="N", help="Passes over the data.")] = 10,
    batch_size: Annotated[
        int | None,
        Option(
            min=1, metavar="N", help="Rows for each update: the model's fixed batch, or else 32."
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="For shuffling and splitting.")] = 0,
    validation: Annotated[
        list[str] | None,
        Option(metavar="INPUT", help="Data to score after each epoch. Repeats."),
    ] = None,
    validation_labels: Annotated[
        str | None, Option(metavar="FILE[:PART]", help="The labels of that data.")
    ] = None,
    validation_split: Annotated[
        float | None, Option(metavar="FRACTION", help="Or hold out this share of the rows.")
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="Share each batch among N Ray workers.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Their cluster, if not this machine.")
    ] = None,
    signature: options.Signature = None,
    as_json: options.Json = False,
    force: options.Force = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
) -> None:
    """Train or fine-tune a model, and save the result.

    Example: samediff train m.onnx x.npy --labels y.npy --loss cross-entropy -o tuned.samediff
    """
    given = parse_sources(
        [*(inputs or ()), *(validation or ()), *filter(None, (labels, validation_labels))]
    )
    check_target(target, [model, *(source.path for source in given)], force=force)
    if target.suffix.lower() != EXTENSION:
        raise ArgumentError(f"{target} must end in {EXTENSION}, which keeps the training state")
    if validation_split is not None and (validation or validation_labels):
        raise ArgumentError("pass --validation or --validation-split, not both")
    if address is not None and workers is None:
        raise ArgumentError("--address needs --workers")
    sd = samediff.load(model, signature=signature)
    # Before the loss is added, so that none of its constants is taken for a weight.
    _choose_weights(sd, unfreeze)
    chosen = _choose_updater(sd, updater, learning_rate)
    losses = choose_loss(sd, loss, prediction)

    reader = FeedReader(sd, Dialect(separator, decimal, header), losses)
    with reader.learning_names():
        data = read_examples(reader, inputs, labels, "--labels")
    held_out = None
    if validation or validation_labels:
        held_out = read_examples(reader, validation, validation_labels, "--validation-labels")
    elif validation_split is not None:
        data, held_out = split(data, validation_split, seed)

    history = sd.fit(
        data,
        loss=losses,
        updater=chosen,
        epochs=epochs,
        batch_size=training_batch_size(sd, batch_size, data, held_out),
        seed=seed,
        validation_data=held_out,
        metrics=class_metrics(sd, losses),
        verbose=True,
        workers=workers,
        address=address,
    )
    sd.save(target)
    note(f"wrote {target}")
    if as_json:
        print_history(target, history)


def print_history(target: Path, history: History) -> None:
    report = {
        "file": str(target),
        "trained_parameters": history.trained_parameters,
        "frozen_parameters": history.frozen_parameters,
        "epochs": [{"epoch": x.number, **x.scores} for x in history.epochs],
    }
    print_json(report)


def _choose_weights(sd: SameDiff, patterns: Sequence[str] | None) -> None:
    if patterns:
        sd.convert_to_constants()
        sd.convert_to_variables(patterns)
    elif not sd.variables(kind="variable"):
        sd.convert_to_variables()


def _choose_updater(sd: SameDiff, name: str | None, rate: float | None) -> updaters.Updater | None:
    """None keeps the stored updater, and those of its groups."""
    if name is not None and name.lower() not in _UPDATERS:
        raise ArgumentError(f"there is no updater {name!r}; choose from {', '.join(_UPDATERS)}")
    try:
        config = sd.training_config
    except UnsupportedError:
        if name is None:
            raise
        config = None
    if config and name is None and rate is None:
        return None
    chosen: Any = updaters.Adam() if config is None else config.updater
    if name is not None and type(chosen) is not _UPDATERS[name.lower()]:
        chosen = _UPDATERS[name.lower()]()
    if rate is not None:
        if not hasattr(chosen, "learning_rate"):
            raise ArgumentError(f"{type(chosen).__name__} has no learning rate")
        chosen = dataclasses.replace(chosen, learning_rate=rate)
    result: updaters.Updater = chosen
    return result
