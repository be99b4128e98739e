"""The command that scores a model on labelled data."""

from __future__ import annotations

from typing import Annotated

from typer import Option

import samediff
from samediff import SameDiff
from samediff.cli import options
from samediff.cli.classes import score_names
from samediff.cli.csv_rows import Dialect
from samediff.cli.examples import read_examples
from samediff.cli.feeds import FeedReader
from samediff.cli.fixed_batch import outputs_in_batches
from samediff.cli.names import Classes, Names
from samediff.cli.objective import LOSSES, choose_loss, compared_values
from samediff.cli.reporting import print_json
from samediff.core.errors import ArgumentError
from samediff.core.text import printable_lines
from samediff.training.batches import ArrayBatches
from samediff.training.evaluation import Evaluation, EvaluationBinary, RegressionEvaluation


def evaluate(
    model: options.Model,
    inputs: options.Inputs = None,
    labels: options.Labels = None,
    loss: Annotated[
        str | None,
        Option(metavar="NAME", help=f"What it was trained by, if not stored: {', '.join(LOSSES)}."),
    ] = None,
    prediction: options.Prediction = None,
    signature: options.Signature = None,
    as_json: options.Json = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
) -> None:
    """Score a classifier or a regression on labelled data.

    Example: samediff evaluate tuned.samediff test.csv --labels test.csv:kind
    """
    sd = samediff.load(model, signature=signature)
    losses = choose_loss(sd, loss or _implied_loss(sd), prediction)
    compared = compared_values(sd, losses)
    if compared is None:
        raise ArgumentError(
            f"the model's loss is not one of {', '.join(LOSSES)} without weights; pass --loss with "
            "the nearest of those"
        )
    kind, scored, expected = compared
    reader = FeedReader(sd, Dialect(separator, decimal, header), losses)
    data = read_examples(reader, inputs, labels, "--labels")
    ArrayBatches(data, None, None, "the data")  # refuses arrays that differ in their rows
    values = outputs_in_batches(sd, data, [scored, expected])

    classifier, known = reader.classifier, reader.names.classes.get(scored)
    names = score_names(Classes(known.names), classifier.count) if known and classifier else None
    evaluation: Evaluation | EvaluationBinary | RegressionEvaluation
    if kind == "cross-entropy":
        evaluation = Evaluation(names)
    elif kind == "binary-cross-entropy":
        # The scores are logits.
        evaluation = Evaluation(names, threshold=0) if classifier else EvaluationBinary(threshold=0)
    else:
        evaluation = RegressionEvaluation()
    evaluation.update(values[expected], values[scored])
    if as_json:
        print_json(evaluation.metrics())
    else:
        print(printable_lines(str(evaluation)))


def _implied_loss(sd: SameDiff) -> str | None:
    """The loss that the stored class names imply, for an ONNX file, which keeps no loss."""
    classes = list(Names.of(sd).classes.values())
    if sd.losses or not classes:
        return None
    return "cross-entropy" if classes[0].threshold is None else "binary-cross-entropy"
