"""Finds the table in a CSV file, however it was saved, or says what is in the way."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from samediff.cli.csv_numbers import is_number, read_numbers
from samediff.cli.reporting import note
from samediff.core.dtypes import FLOATS, Array, DType
from samediff.core.errors import ArgumentError, FeedError, suggestion

# The earlier wins a tie: "1,5;2,5" has two numbers either way.
_SEPARATORS = "\t;|, "
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLED_ROWS = 200
# A cell that was meant as a value, so its row is faulty data rather than a header.
_FAULTY_VALUE = re.compile(r"\W*\d.*|n/?a|null|none|[-?]|#[a-z/0]+[!?]|#n/a", re.I)


@dataclass(frozen=True)
class Dialect:
    """What the user says of their files. The rest is found from the content."""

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
    # Without the empty ones at its end.
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table:
    """The rows of data in a file, and the names of its columns if it has a header."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self._dialect = path, dialect
        text = _decode(path)
        declared = re.match(r'"?sep=(.)"?[^\w\r\n]*(?=[\r\n])', text, re.I)
        if declared:
            text = text[declared.end() :]
        stated = dialect.separator or (declared[1] if declared else None)
        self._separator_is_stated = stated is not None
        self._separator = _SEPARATOR_NAMES.get(stated, stated) if stated else self._detect(text)
        rows = list(self._parse(text, self._separator, strict=True))
        header, self._rows = self._split_off_header(rows)
        self.names = header.cells if header else []
        if self.names and self.names[0].startswith("#"):  # as NumPy writes a header
            bare = self.names[0] == "#" and self._separator == " "
            self.names[:1] = [] if bare else [self.names[0].removeprefix("# ")]
        self.columns = self._find_columns()
        gaps = (a.line + 1 for a, b in itertools.pairwise(self._rows) if b.line > a.line + 1)
        if len(self.columns) == 1 and (gap := next(gaps, None)):
            # In a single column, a missing value looks just like an empty row.
            note(f"{path}: empty rows, such as row {gap}, are skipped; write nan for no value")

    def _parse(self, text: str, separator: str, *, strict: bool) -> Iterator[Row]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for record in reader:
                cells = [cell.strip() for cell in record]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise FeedError(f"{self.path}, row {line}: check its quotes ({error})") from None

    def _detect(self, text: str) -> str:
        """The separator that parts the most numbers."""
        # Commas can do both jobs only in a file that quotes its numbers.
        taken = self._dialect.decimal == "," and not re.search(r'\d",|,"-?\d', text)
        candidates = _SEPARATORS.replace(",", "") if taken else _SEPARATORS

        def score(separator: str) -> tuple[int, int]:
            sample = itertools.islice(self._parse(text, separator, strict=False), _SAMPLED_ROWS)
            rows = [row.cells for row in sample]
            if separator == " ":  # Titles have spaces too.
                rows = [cells for cells in rows if all(map(is_number, cells))]
            counts = [(len(cells), sum(map(is_number, cells))) for cells in rows]
            return sum(n for width, n in counts if width > 1), sum(n for _, n in counts)

        return max(candidates, key=score)

    def _split_off_header(self, rows: list[Row]) -> tuple[Row | None, list[Row]]:
        widths = Counter(len(row.cells) for row in rows if any(map(is_number, row.cells)))
        if not widths:
            last = f": row {rows[-1].line} starts with {rows[-1].cells[0][:40]!r}" if rows else ""
            raise FeedError(f"{self.path} holds no numbers{last}")
        width = max(widths, key=lambda each: (widths[each], each))
        start = next((i for i, row in enumerate(rows) if _is_data(row.cells, width)), 0)
        full = (i for i in reversed(range(start)) if len(rows[i].cells) >= width)
        header = next((rows[i] for i in full), None)
        first, stated = rows[start], self._dialect.header
        numbering = [str(column) for column in range(width)]
        if header is None and (stated or first.cells == ["", *numbering[:-1]]):
            header, start = first, start + 1
        elif header is None and stated is None and first.cells == numbering and width > 1:
            if len(rows) > start + 1:
                raise FeedError(
                    f"{self.path}, row {first.line}: 0, 1, ... may be data or the numbers of the "
                    "columns; pass --header or --no-header"
                )
        elif header is not None and stated is False:
            start, header = rows.index(header), None
        elif header is not None and stated is None and _may_be_a_value(header.cells):
            raise FeedError(
                f"{self.path}, row {header.line}: {header.cells[0]!r} may be a name or a "
                "faulty number; correct it, or pass --header"
            )
        if start == len(rows):
            raise FeedError(f"{self.path} has a header, but no rows under it")
        for row in rows[:start]:
            role = "the header" if row is header else "a title"
            note(f"{self.path}: row {row.line} is read as {role}")
        return header, rows[start:]

    def _find_columns(self) -> list[int]:
        """The positions of the columns that hold data."""
        usual = Counter(len(row.cells) for row in self._rows).most_common(1)[0][0]
        width = len(self.names) or usual
        if wide := next((row for row in self._rows if len(row.cells) > width), None):
            self._refuse_lone_decimal_commas()
            raise FeedError(
                f"{self.path}, row {wide.line}, column {width + 1}: this row has {len(wide.cells)} "
                f"cells, but {'the header has' if self.names else 'others have'} {width}"
            )
        everything = [Row(0, self.names), *self._rows]
        first = next(i for i in range(width) if any(row.cell(i) for row in everything))
        # pandas and R write row numbers under an empty name.
        if self.names and not self.names[first]:
            labels = [row.cell(first) for row in self._rows]
            if all(map(str.isdecimal, labels)) and len(set(labels)) == len(labels):
                note(f"{self.path}: column {first + 1} has no name, and is read as row numbers")
                first += 1
        filled = [i for i in range(first, width) if any(row.cell(i) for row in everything)]
        # Without a header, an empty column may be missing data rather than a spacer.
        return filled if self.names else list(range(first, width))

    def select(self, part: str) -> list[int]:
        """The positions of the columns in a list of names, numbers from 1 and ranges of those."""
        chosen: list[int] = []
        for item in [part] if part in self.names else part.split(","):
            span = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
            if self.names.count(item) > 1:
                raise FeedError(f"{self.path} has several columns named {item!r}; give a number")
            if item in self.names:
                position = self.names.index(item)
                if span and int(item) != position + 1:
                    raise FeedError(
                        f"{self.path}: {item} may be the name or the number of a column; "
                        f"write {position + 1}-{position + 1} or {item}-{item}"
                    )
                chosen.append(position)
            elif span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= self.columns[-1] + 1:
                chosen += range(int(span[1]) - 1, int(span[2] or span[1]))
            else:
                hint = suggestion(item, self.names) or f"; it has {self.columns[-1] + 1} columns"
                raise FeedError(f"{self.path} has no column {item!r}{hint}")
        return chosen

    def read(self, columns: Sequence[int], dtype: DType, expected_width: int | None) -> Array:
        """A matrix of these columns. The width that the model expects can settle a doubt."""
        if dtype in FLOATS and expected_width != 2 and len(columns) == 2:
            self._refuse_lone_decimal_commas()

        def place(position: int) -> str:
            row, column = divmod(position, len(columns))
            return f"{self.path}, row {self._rows[row].line}, column {columns[column] + 1}"

        for column in columns if len(self._rows) > 1 else ():
            if all(_is_word(row.cell(column)) for row in self._rows):
                others = f"list the others, as in {self.path}:1-3,5"
                hint = others if len(columns) > 1 else "write classes as numbers from 0"
                raise FeedError(
                    f"{self.path}, column {column + 1} holds text, such as "
                    f"{self._rows[0].cell(column)!r}; {hint}"
                )
        cells = [row.cell(column) for row in self._rows for column in columns]
        # Semicolons suggest a country where 1.234 may be an integer.
        doubtful = self._separator == ";" and len(self.columns) > 1
        marks = self._dialect.decimal or (
            "" if doubtful or any("," in cell for cell in cells) else ".,"
        )
        return read_numbers(cells, dtype, marks, place).reshape(len(self._rows), len(columns))

    def _refuse_lone_decimal_commas(self) -> None:
        if self._separator != "," or self._separator_is_stated or self._dialect.decimal:
            return
        lines = {row.line: ",".join(row.cells) for row in self._rows}
        if len(self.names) < 2 and all(map(is_number, lines.values())):
            for number, line in lines.items():
                if line.count(",") == 1:
                    raise FeedError(
                        f"{self.path}, row {number}: {line!r} may be one number or two; "
                        "pass --decimal , or --separator ,"
                    )


def _decode(path: Path) -> str:
    content = path.read_bytes()
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Numbers are ASCII, so a legacy encoding can only spoil the letters of a header.
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise FeedError(f"{path} is not .npy, .npz, .safetensors or text; save it as CSV in UTF-8")
    return text


def _is_word(cell: str) -> bool:
    return bool(cell) and not (is_number(cell) or _FAULTY_VALUE.fullmatch(cell))


def _may_be_a_value(cells: list[str]) -> bool:
    return len(cells) == 1 and any(map(is_number, cells[0].split()))


def _is_data(cells: list[str], width: int) -> bool:
    if len(cells) < width:
        return is_number(next(filter(None, cells)))
    return any(map(is_number, cells)) or all(_FAULTY_VALUE.fullmatch(x) for x in cells if x)
