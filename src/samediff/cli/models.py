"""The commands that need a model and no data."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import samediff
from samediff import Variable
from samediff.cli.array_files import check_target
from samediff.cli.csv_rows import Dialect
from samediff.cli.feeds import FeedReader
from samediff.cli.fixed_batch import in_batches, outputs_in_batches
from samediff.cli.names import KEY, Names
from samediff.cli.options import (
    Decimal,
    Force,
    Header,
    Inputs,
    Json,
    Model,
    Outputs,
    Separator,
    Signature,
)
from samediff.cli.reporting import listed, print_json, print_table
from samediff.cli.sources import parse_sources
from samediff.core.dtypes import DIFFERENTIABLE, Array, double_type, name_of
from samediff.core.errors import ArgumentError
from samediff.core.text import printable
from samediff.graph.graph import toposort_nodes


def inspect(
    model: Model,
    everything: Annotated[bool, Option("--all", help="List every value in the graph.")] = False,
    signature: Signature = None,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs, weights and ops."""
    sd = samediff.load(model, signature=signature)
    roles = {"input": sd.inputs, "optional": sd.optional_inputs, "output": sd.outputs}
    roles |= {"labels": sd.labels, "loss": sd.losses}
    nodes = toposort_nodes(x.tensor for x in sd.variables())
    ops = dict(Counter(node.definition.name for node in nodes).most_common())
    trainable, constant = (
        sum(x.value.size for x in sd.variables(kind=kind)) for kind in ("variable", "constant")
    )
    names = Names.of(sd)
    classes = {name: each.names for name, each in names.classes.items() if name in sd.outputs}
    if as_json:
        report = {
            "inputs": [_description(sd[name]) for name in sd.inputs],
            "outputs": [_description(sd[name]) for name in sd.outputs],
            "losses": sd.losses,
            "trainable_values": trainable,
            "constant_values": constant,
            "ops": ops,
            "columns": names.columns,
            "classes": classes,
        }
        for key, some in ("optional_inputs", sd.optional_inputs), ("labels", sd.labels):
            if some:
                report[key] = [_description(sd[name]) for name in some]
        if everything:
            report["values"] = list(map(_description, sd.variables()))
        print_json(report)
        return
    print_table(
        ("role", "name", "type"),
        ((role, name, sd[name].tensor.type) for role, some in roles.items() for name in some),
    )
    for kind, remembered in ("columns", names.columns), ("classes", classes):
        for name, some in remembered.items():
            print(printable(f"{kind} of {name}: {', '.join(some) if everything else listed(some)}"))
    print(f"\n{trainable:,} trainable and {constant:,} constant values\n")
    print_table(("op", "count"), ops.items())
    if everything:
        print(f"\n{sd.summary()}")


def _description(x: Variable) -> dict[str, Any]:
    return {"name": x.name, "kind": x.tensor.kind, "dtype": name_of(x.dtype), "shape": x.shape}


def convert(
    model: Model,
    target: Annotated[
        Path, Argument(metavar="TARGET", help="The file to write, in the format of its suffix.")
    ],
    inputs: Inputs = None,
    outputs: Outputs = None,
    dtype: Annotated[
        str | None, Option(metavar="NAME", help="Convert all floats, as to float16.")
    ] = None,
    quantize: Annotated[
        str | None, Option(metavar="FORMAT", help="Quantise the weights: q4_0, q8_0 or int8.")
    ] = None,
    calibrate: Annotated[
        bool, Option("--calibrate", help="int8: fix the ranges of activations by the inputs.")
    ] = False,
    opset: Annotated[
        int | None, Option(metavar="N", help="The version of ONNX's operators to write.")
    ] = None,
    drop_names: Annotated[
        bool, Option("--drop-names", help="Leave out the names of columns and classes.")
    ] = False,
    signature: Signature = None,
    as_json: Json = False,
    force: Force = False,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Save a model, or a part of it, in another format.

    Given sample inputs, it prints how far the new model's results are from the old one's.

    Example: samediff convert model.onnx small.onnx rows.csv --quantize int8
    """
    sources = parse_sources(inputs)
    check_target(target, [model, *(source.path for source in sources)], force=force)
    if calibrate and not (sources and quantize):
        raise ArgumentError("--calibrate needs --quantize int8, and sample inputs")
    sd = samediff.load(model, signature=signature)
    if drop_names:
        sd.metadata.pop(KEY, None)
    elif KEY in sd.metadata and target.suffix.lower() == ".fb":
        raise ArgumentError(
            f"{target} cannot keep the model's names of columns and classes; write .samediff or "
            ".onnx, or pass --drop-names to have columns read by position and classes numbered"
        )
    wanted = list(dict.fromkeys(outputs or sd.outputs)) if sources else []
    feeds = FeedReader(sd, Dialect(separator, decimal, header)).read(sources, wanted)
    before = outputs_in_batches(sd, feeds, wanted) if sources else {}
    if dtype is not None:
        sd.convert_dtypes(dtype)
    details: dict[str, Any] = {}
    if quantize is not None:
        report = sd.quantize(quantize, calibration=in_batches(sd, feeds) if calibrate else None)
        details |= dataclasses.asdict(report)
    if sources:
        after = outputs_in_batches(sd, feeds, wanted)
        details["errors"] = {name: _error(after[name], x) for name, x in before.items()}
    sd.save(target, outputs=outputs or None, opset=opset)
    if not as_json:
        for line in str(report).splitlines() if quantize is not None else ():
            print(printable(line))
        for name, error in details.get("errors", {}).items():
            print(printable(f"relative error of {name}: {error:.2g}"))
    _report_file(target, as_json, **details)


def _error(found: Array, expected: Array) -> float:
    """The difference's norm over the old result's. For labels, the share that have changed."""
    if found.shape != expected.shape:
        return math.inf
    if expected.dtype not in DIFFERENTIABLE:
        return float((found != expected).mean()) if expected.size else 0.0
    old = expected.astype(double_type(expected.dtype))
    return float(np.linalg.norm(found.astype(old.dtype) - old) / (np.linalg.norm(old) or 1))


def draw(
    model: Model,
    target: Annotated[
        Path | None, Option("--to", "-o", metavar="FILE", help="Write the SVG, not print it.")
    ] = None,
    outputs: Outputs = None,
    signature: Signature = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Draw a model's graph as SVG."""
    if target is not None:
        check_target(target, [model], force=force)
    picture = samediff.load(model, signature=signature).draw(target, outputs=outputs or None)
    if target is not None:
        _report_file(target, as_json)
    elif as_json:
        print_json({"svg": picture})
    else:
        print(picture)


def _report_file(path: Path, as_json: bool, **details: Any) -> None:
    size = path.stat().st_size
    if as_json:
        print_json({"file": str(path), "bytes": size, **details})
    else:
        print(printable(f"wrote {path} ({size:,} bytes)"))
