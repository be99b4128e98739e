"""Writes results as CSV that a spreadsheet opens safely."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from samediff.cli.csv_numbers import is_number
from samediff.cli.reporting import widened
from samediff.core.dtypes import STRING, Array
from samediff.formats.atomic import write_atomically


def write_csv(target: Path, arrays: Sequence[Array], header: Sequence[str] = ()) -> None:
    """Write arrays side by side, with a row for each index of their first axis."""
    content = bytearray(_line(map(_text, header)) if header else b"")
    spellings = [_text if array.dtype == STRING else str for array in arrays]
    for parts in zip(*(np.atleast_1d(widened(array)) for array in arrays), strict=True):
        pairs = zip(spellings, parts, strict=True)
        content += _line(spell(cell) for spell, part in pairs for cell in np.ravel(part))
    # Without a byte order mark, Excel reads UTF-8 as Windows-1252.
    mark = b"" if content.isascii() else codecs.BOM_UTF8
    write_atomically(target, [mark, memoryview(content)])


def _line(cells: Iterable[str]) -> bytes:
    return f"{','.join(cells)}\n".encode(errors="backslashreplace")


def _text(cell: object) -> str:
    text = str(cell)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text):
        text = f"'{text}"  # A spreadsheet would run it as a formula.
    # Always quote, since the reader may split cells at semicolons or tabs.
    return '"' + text.replace('"', '""') + '"'
