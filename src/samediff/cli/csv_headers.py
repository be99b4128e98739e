"""Tells a CSV file's titles and header from its data."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from samediff.cli.csv_numbers import is_number
from samediff.cli.csv_rows import CsvFile, Row
from samediff.cli.reporting import note
from samediff.core.errors import FeedError

_SAMPLED_ROWS = 1000
_TITLE_ROWS = 6
# A cell that was meant as a value, so its row is faulty data rather than a header.
_FAULTY_VALUE = re.compile(r"\W*\d.*|n/?a|null|none|[-?]|#[a-z/0]+[!?]|#n/a", re.I)


class StoredNames(NamedTuple):
    """The column and class names stored in the model, which help to recognise a header."""

    columns: Sequence[Sequence[str]] = ()
    classes: Sequence[str] = ()


def normalised(name: str) -> str:
    """A name without the differences of letter case, blanks and Unicode spelling."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_header(file: CsvFile, stated: bool | None, known: StoredNames) -> tuple[list[str], int]:
    """The names of the columns, if any, and the number of rows that come before the data."""
    width, holds_numbers = _survey(file)
    if holds_numbers:
        start = next(i for i, row in enumerate(file) if _is_data(row.cells, width))
    else:
        start = _start_of_text(file, width, known)
    # Up to the first row of data, and one more in case that is the header.
    rows = list(itertools.islice(file, start + 2))
    full = [i for i in range(start) if len(rows[i].cells) >= width]
    matching = [i for i, row in enumerate(rows[: start + 1]) if _has_names(row, file, known)]
    header = max(matching or full, default=None)
    if stated is False:
        header, start = None, full[-1] if full else start
    elif header is None or header == start:
        is_header = stated or _numbers_are_names(file, rows[start:], width, bool(matching))
        header, start = (start, start + 1) if is_header else (None, start)
    elif stated is None and not matching and holds_numbers and _may_be_a_value(rows[header]):
        raise FeedError(
            f"{file.path}, row {rows[header].line}: {rows[header].cells[0]!r} may be a name or a "
            "faulty number; correct it, or pass --header"
        )
    if header is not None:
        # Under the header, a short row is an example that lacks its numbers.
        short = (i for i in range(header + 1, start) if _is_short_example(rows[i], width))
        start = next(short, start)
    if start == len(rows):
        raise FeedError(f"{file.path} holds no numbers, only a header in row {rows[-1].line}")
    for i, row in enumerate(rows[:start]):
        note(f"{file.path}: row {row.line} is read as {'the header' if i == header else 'a title'}")
    return [] if header is None else _names(rows[header], file), start


def _survey(file: CsvFile) -> tuple[int, bool]:
    """The usual width of the rows of data, and whether they hold numbers."""
    numeric: Counter[int] = Counter()
    textual: Counter[int] = Counter()
    texts = set()
    for row in itertools.islice(file, _SAMPLED_ROWS):
        if any(map(is_number, row.cells)):
            numeric[len(row.cells)] += 1
        else:
            textual[len(row.cells)] += 1
            texts.add(hash(tuple(row.cells)))
    # Class names recur, unlike the lines of a title, and one of them may be a number.
    is_text = not numeric or textual.total() > max(numeric.total(), 2 * len(texts))
    widths = textual if is_text else numeric
    if not widths:
        raise FeedError(f"{file.path} holds no numbers")
    return max(widths, key=lambda each: (widths[each], each)), not is_text


def _start_of_text(file: CsvFile, width: int, known: StoredNames) -> int:
    """The first row of data in a file of class names. The first full row may be a header."""
    head = list(itertools.islice(file, _TITLE_ROWS))
    # A title has fewer cells, starts with #, or is set off by an empty row.
    starts = [i for i, (row, under) in enumerate(itertools.pairwise(head)) if row.gap > under.gap]
    for start in *starts[:1], 0:
        rows = itertools.islice(enumerate(file), start, None)
        full = (x for x in rows if len(x[1].cells) >= width and not x[1].cells[0].startswith("# "))
        index, first = next(full, (0, head[0]))
        cells = set(map(normalised, first.cells))
        if cells.isdisjoint(map(normalised, known.classes)) and all(
            cells.isdisjoint(map(normalised, row.cells)) for _, row in rows
        ):
            return index + 1
    return index


def _numbers_are_names(file: CsvFile, rows: list[Row], width: int, matching: bool) -> bool:
    """Whether the first of these rows is a header, although it looks like data."""
    cells, numbering = rows[0].cells, [str(column) for column in range(width)]
    if cells == ["", *numbering[:-1]] or (matching and not all(map(is_number, cells))):
        return True
    if len(rows) > 1 and (matching or (cells == numbering and width > 1)):
        raise FeedError(
            f"{file.path}, row {rows[0].line}: {', '.join(cells[:2])}, ... may be data or the "
            "names of the columns; pass --header or --no-header"
        )
    return False


def _names(header: Row, file: CsvFile) -> list[str]:
    first, *others = header.cells
    # NumPy writes "# " before a header.
    is_bare = first == "#" and file.separator == " "
    return others if is_bare else [first.removeprefix("# "), *others]


def _has_names(row: Row, file: CsvFile, known: StoredNames) -> bool:
    cells = set(map(normalised, _names(row, file)))
    # Data may well hold a few small integers, so those are no evidence.
    distinctive = (x for x in known.columns if not all(name in "0123456789" for name in x))
    return any(cells.issuperset(map(normalised, names)) for names in distinctive)


def _may_be_a_value(row: Row) -> bool:
    return len(row.cells) == 1 and any(map(is_number, row.cells[0].split()))


def _is_short_example(row: Row, width: int) -> bool:
    return len(row.cells) < width and row.cells[0][:1].isalnum()


def _is_data(cells: list[str], width: int) -> bool:
    if len(cells) < width:
        return is_number(next(filter(None, cells)))
    return any(map(is_number, cells)) or all(_FAULTY_VALUE.fullmatch(x) for x in cells if x)
