"""The commands that run a model on data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

import samediff
from samediff import SameDiff, Variable, nn
from samediff.cli import options
from samediff.cli.array_files import ARRAY_SUFFIXES, check_format, check_target, write_arrays
from samediff.cli.classes import predicted_classes, score_names
from samediff.cli.csv_output import write_csv
from samediff.cli.csv_rows import Dialect
from samediff.cli.feeds import FeedReader
from samediff.cli.fixed_batch import FixedBatch, outputs_in_batches
from samediff.cli.names import Classes
from samediff.cli.reporting import listed, note, print_arrays, print_json
from samediff.cli.sources import Source, parse_sources
from samediff.core.dtypes import DIFFERENTIABLE, Array
from samediff.core.errors import ArgumentError
from samediff.runtime.function import required_placeholders


def run(
    model: options.Model,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    target: options.Results = None,
    signature: options.Signature = None,
    as_json: options.Json = False,
    force: options.Force = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
) -> None:
    """Compute a model's outputs.

    Example: samediff run model.onnx rows.csv -o scores.npy
    """
    sd, sources = _open(model, signature, inputs, target, force)
    wanted = list(dict.fromkeys(outputs or sd.outputs))
    for name in wanted:
        if name not in sd and name.endswith(ARRAY_SUFFIXES):
            raise ArgumentError(f"--output picks a value of the model; to write {name}, use -o")
    if target is not None:
        check_format(target, len(wanted))
    reader = FeedReader(sd, Dialect(separator, decimal, header))
    results = outputs_in_batches(sd, reader.read(sources, wanted), wanted)
    _deliver(results, target, as_json, reader.names.classes)


def grad(
    model: options.Model,
    inputs: options.Inputs = None,
    of: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="What to sum and differentiate: the loss or the only output."),
    ] = None,
    index: Annotated[
        int | None, Option(metavar="N", help="Take only this place of its last axis, as a class.")
    ] = None,
    wrt: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="With respect to this, not the floating inputs. Repeats."),
    ] = None,
    target: options.Results = None,
    signature: options.Signature = None,
    as_json: options.Json = False,
    force: options.Force = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
) -> None:
    """Compute gradients by inputs, weights or any other value.

    Example: samediff grad model.onnx images.npy --of logits --index 3 -o saliency.npy
    """
    sd, sources = _open(model, signature, inputs, target, force)
    summed = of or sd.losses or sd.outputs
    if not (of or sd.losses) and len(summed) != 1:
        raise ArgumentError(f"the model's outputs are {', '.join(summed)}; pick one with --of")
    if not of and sd.losses:
        note(f"differentiating the stored loss, {', '.join(summed)}; --of picks another value")
    for name in summed if index is None else ():
        if (node := sd[name].tensor.producer) and node.definition.name == nn.softmax.name:
            note(f"{name} is a softmax, whose sum has a gradient of 0; --index picks a class")
    by = list(dict.fromkeys(wrt or _default_sources(sd, summed)))
    if target is not None:
        check_format(target, len(by))
    feeds = FeedReader(sd, Dialect(separator, decimal, header)).read(sources, [*summed, *by])
    targets = [sd[name] if index is None else _at_index(sd[name], index) for name in summed]

    def compute(batch: Mapping[str, Array]) -> dict[str, Array]:
        return sd.calculate_gradients(batch, by, loss=targets)

    fixed = FixedBatch.find(sd, feeds)
    if fixed and (others := [name for name in by if name not in fixed.batched]):
        raise ArgumentError(
            f"the model has a fixed batch of {fixed.size}, so the gradient by {others[0]!r} needs "
            f"data of exactly that many rows, not {fixed.rows}"
        )
    _deliver(fixed.run(compute) if fixed else compute(feeds), target, as_json, {})


def _at_index(x: Variable, index: int) -> Variable:
    try:
        return x[..., index]
    except IndexError:
        raise ArgumentError(
            f"--index {index} is not on the last axis of {x.name!r}, which is {x.tensor.type}"
        ) from None


def _default_sources(sd: SameDiff, summed: Sequence[str]) -> list[str]:
    placeholders = required_placeholders([sd[name].tensor for name in summed])
    names = [x.name for x in placeholders if x.type.dtype in DIFFERENTIABLE and not x.is_label]
    if not names:
        raise ArgumentError("no input is floating; pass --wrt with a name from inspect --all")
    return names


def profile(
    model: options.Model,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a Chrome trace, which Perfetto opens.")
    ] = None,
    signature: options.Signature = None,
    as_json: options.Json = False,
    force: options.Force = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
) -> None:
    """Show which ops take the time."""
    sd, sources = _open(model, signature, inputs, trace, force)
    wanted = outputs or sd.outputs
    feeds = FeedReader(sd, Dialect(separator, decimal, header)).read(sources, wanted)
    if fixed := FixedBatch.find(sd, feeds):
        note(f"the model has a fixed batch of {fixed.size}, so one batch is timed")
        feeds = fixed.batch(0)
    timings = sd.profile(feeds, wanted)
    if trace is not None:
        timings.write_trace(trace)
        note(f"wrote {trace}")
    if as_json:
        print_json({"seconds": timings.seconds, "ops": list(map(dataclasses.asdict, timings.ops))})
    else:
        print(timings)


def _open(
    model: Path, signature: str | None, inputs: list[str] | None, target: Path | None, force: bool
) -> tuple[SameDiff, list[Source]]:
    sources = parse_sources(inputs)
    if target is not None:
        check_target(target, [model, *(source.path for source in sources)], force=force)
    return samediff.load(model, signature=signature), sources


def _deliver(
    arrays: Mapping[str, Array], target: Path | None, as_json: bool, classes: Mapping[str, Classes]
) -> None:
    """Print or write the results. Scores of named classes come with each row's class."""
    results, header = dict(arrays), []
    for name in (each for each in arrays if each in classes):
        predicted = predicted_classes(classes[name], arrays[name])
        if predicted is not None and f"{name}.class" not in arrays:
            results[f"{name}.class"] = predicted
            columns = score_names(classes[name], arrays[name].shape[-1] if predicted.ndim else 0)
            note(f"the scores in {name} are, in this order, of {listed(columns)}")
            header = ["class", *columns] if predicted.ndim == 1 else []
    if target is not None:
        suffix = target.suffix.lower()
        if suffix == ".csv" and header:
            write_csv(target, list(results.values())[::-1], header)
        else:
            # The other formats hold one array, or no text.
            results = results if suffix == ".npz" else dict(arrays)
            write_arrays(target, results)
        note(f"wrote {target}")
    print_arrays(results, with_values=target is None, as_json=as_json)
