"""Splits a text file into rows and cells, holding one row at a time."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from samediff.cli.csv_numbers import is_number
from samediff.core.errors import ArgumentError, FeedError

# The earlier wins a tie: "1,5;2,5" has two numbers either way.
_SEPARATORS = "\t;|, "
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
# What Excel writes. With more candidates, a header with one accent is often misread.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Dialect:
    """The CSV options that the user gave. Those left as None are detected from the content."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ArgumentError(f"--decimal is '.' or ',', got {self.decimal!r}")
        if self.separator not in (None, *_SEPARATOR_NAMES) and len(self.separator or "") != 1:
            raise ArgumentError(
                f"--separator is one character, 'tab' or 'space', got {self.separator!r}"
            )


class Row(NamedTuple):
    line: int
    # Trailing empty cells are dropped.
    cells: list[str]
    # The number of empty rows just before this one.
    gap: int = 0

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class CsvFile:
    """The rows of a file that are not empty. Each iteration reads the file again."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self._encoding = path, _encoding(path)
        with self._open() as file:
            declared = re.fullmatch(r'"?sep=(.)"?\W*', file.readline(), re.I)
        self._first_line = 2 if declared else 1
        stated = dialect.separator or (declared[1] if declared else None)
        self.separator_is_stated = stated is not None
        self.separator = (
            _SEPARATOR_NAMES.get(stated, stated) if stated else self._detect(dialect.decimal)
        )

    def __iter__(self) -> Iterator[Row]:
        return self._parse(self.separator, strict=True)

    def _open(self) -> TextIO:
        # Numbers are ASCII, so another code page can only spoil names, which stay distinct.
        return self.path.open(encoding=self._encoding, errors="backslashreplace", newline="")

    def _parse(self, separator: str, *, strict: bool) -> Iterator[Row]:
        with self._open() as file:
            lines = itertools.islice(file, self._first_line - 1, None)
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
            line, gap = self._first_line, 0
            try:
                for record in reader:
                    cells = list(map(str.strip, record))
                    while cells and not cells[-1]:
                        cells.pop()
                    if cells:
                        yield Row(line, cells, gap)
                    line, gap = reader.line_num + self._first_line, 0 if cells else gap + 1
            except csv.Error as error:
                if strict:
                    message = f"{self.path}, row {line}: check its quotes ({error})"
                    raise FeedError(message) from None

    def _detect(self, decimal: str | None) -> str:
        """The separator that splits the most numbers apart, or in a file of text the most rows."""
        candidates = _SEPARATORS
        if decimal == ",":
            # A comma can be both separator and decimal mark only in a file that quotes its numbers.
            with self._open() as file:
                if not any(re.search(r'\d",|,"-?\d', line) for line in file):
                    candidates = candidates.replace(",", "")
        return max(candidates, key=self._score)

    def _score(self, separator: str) -> tuple[int, int, int]:
        counts = [
            (len(row.cells), sum(map(is_number, row.cells)))
            for row in itertools.islice(self._parse(separator, strict=False), SAMPLED_ROWS)
            if separator != " " or _may_be_spaced_data(row)
        ]
        split_rows = [numbers for width, numbers in counts if width > 1]
        is_usual = 2 * len(split_rows) > len(counts)
        if separator == " " and not is_usual:  # Titles have spaces too.
            return 0, 0, 0
        return sum(split_rows), sum(numbers for _, numbers in counts), len(split_rows) * is_usual


def _may_be_spaced_data(row: Row) -> bool:
    """Whether a row is all numbers, or several numbers and some plain words."""
    words = [cell for cell in row.cells if not is_number(cell)]
    are_plain = all(re.fullmatch(r"[\w-]+", word) for word in words)
    return not words or (are_plain and len(row.cells) - len(words) > 1)


def _encoding(path: Path) -> str:
    import chardet

    content = path.read_bytes()
    # The only accent may be in the last row.
    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
    if found["encoding"] is None:
        raise FeedError(f"{path} is not .npy, .npz, .safetensors or text; save it as CSV in UTF-8")
    return found["encoding"]
