"""What commands print: results on stdout, and all else on stderr."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import HALVES, LOW_BIT, Array, name_of
from samediff.core.text import printable, printable_lines


def note(message: str) -> None:
    print(printable_lines(message), file=sys.stderr)


def listed(names: Iterable[str]) -> str:
    """Names for a message, without the middle ones of a long list."""
    every = list(names)
    return ", ".join(every if len(every) <= 12 else [*every[:8], "...", *every[-3:]])


def print_json(report: Mapping[str, Any]) -> None:
    print(json.dumps(_plain(report), allow_nan=False))


def _plain(item: Any) -> Any:
    """`item` as JSON data. NaN and infinity become strings that Python and JavaScript can parse."""
    if isinstance(item, Mapping):
        return {key: _plain(each) for key, each in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(each) for each in item]
    if isinstance(item, np.ndarray | np.generic):
        return _plain(item.tolist())
    if isinstance(item, complex):
        return _plain([item.real, item.imag])
    if isinstance(item, float) and not math.isfinite(item):
        return json.dumps(item)
    return item


def print_table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(title, overflow="fold") for title in heading), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    # In a pipe a long name stays on one line, where grep can find it.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def print_arrays(arrays: Mapping[str, Array], *, with_values: bool, as_json: bool) -> None:
    if as_json:
        print_json({name: _description(array, with_values) for name, array in arrays.items()})
        return
    for name, array in arrays.items():
        print(f"{printable(name)}: {name_of(array.dtype)}{list(array.shape)}")
        if with_values:
            print(np.array2string(widened(array), max_line_width=100, threshold=200))


def _description(array: Array, with_values: bool) -> dict[str, Any]:
    values = {"values": widened(array)} if with_values else {}
    return {"dtype": name_of(array.dtype), "shape": array.shape, **values}


def widened(array: Array) -> Array:
    """Half and narrow types as float32, which holds them exactly and which every tool reads."""
    return array.astype(np.float32) if array.dtype in HALVES | LOW_BIT else array
