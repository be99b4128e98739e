"""The commands that run a model on data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

import samediff
from samediff import SameDiff, nn
from samediff.cli.array_files import ARRAY_SUFFIXES, check_format, check_target, write_arrays
from samediff.cli.csv_tables import Dialect
from samediff.cli.feeds import FeedReader, Source, parse_sources
from samediff.cli.options import (
    Decimal,
    Force,
    Header,
    Inputs,
    Json,
    Model,
    Outputs,
    Results,
    Separator,
    Signature,
)
from samediff.cli.reporting import note, print_arrays, print_json
from samediff.core.dtypes import FLOATS, Array
from samediff.core.errors import ArgumentError
from samediff.runtime.function import placeholders_behind


def run(
    model: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    target: Results = None,
    signature: Signature = None,
    as_json: Json = False,
    force: Force = False,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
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
    feeds = FeedReader(sd, Dialect(separator, decimal, header)).read(sources, wanted)
    _deliver(sd.output(feeds, wanted), target, as_json)


def grad(
    model: Model,
    inputs: Inputs = None,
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
    target: Results = None,
    signature: Signature = None,
    as_json: Json = False,
    force: Force = False,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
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
    targets = [sd[name] if index is None else sd[name][..., index] for name in summed]
    _deliver(sd.calculate_gradients(feeds, by, loss=targets), target, as_json)


def _default_sources(sd: SameDiff, summed: Sequence[str]) -> list[str]:
    placeholders = placeholders_behind([sd[name].tensor for name in summed])
    names = [x.name for x in placeholders if x.type.dtype in FLOATS]
    if not names:
        raise ArgumentError("no input is floating; pass --wrt with a name from inspect --all")
    return names


def profile(
    model: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a Chrome trace, which Perfetto opens.")
    ] = None,
    signature: Signature = None,
    as_json: Json = False,
    force: Force = False,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Show which ops take the time."""
    sd, sources = _open(model, signature, inputs, trace, force)
    wanted = outputs or sd.outputs
    feeds = FeedReader(sd, Dialect(separator, decimal, header)).read(sources, wanted)
    timings = sd.profile(feeds, wanted)
    if trace is not None:
        timings.write_trace(trace)
        note(f"wrote {trace}")
    if as_json:
        print_json(
            {"seconds": timings.seconds, "ops": [dataclasses.asdict(op) for op in timings.ops]}
        )
    else:
        print(timings)


def _open(
    model: Path,
    signature: str | None,
    inputs: Sequence[str] | None,
    target: Path | None,
    force: bool,
) -> tuple[SameDiff, list[Source]]:
    sources = parse_sources(inputs)
    if target is not None:
        check_target(target, [model, *(source.path for source in sources)], force=force)
    return samediff.load(model, signature=signature), sources


def _deliver(arrays: Mapping[str, Array], target: Path | None, as_json: bool) -> None:
    if target is not None:
        write_arrays(target, arrays)
        note(f"wrote {target}")
    print_arrays(arrays, with_values=target is None, as_json=as_json)
