"""Finds the table in a CSV file, and reports what is ambiguous or malformed."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from samediff.cli.csv_headers import StoredNames, find_header, normalised
from samediff.cli.csv_numbers import NumberReader, is_number
from samediff.cli.csv_rows import SAMPLED_ROWS, CsvFile, Dialect, Row
from samediff.cli.reporting import note
from samediff.core.dtypes import FLOATS, Array, DType
from samediff.core.errors import FeedError, suggestion

_TOTAL = re.compile(r"(grand )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt(ergebnis)?) ?:?")


class Table:
    """The rows of data in a file, and the names of its columns if it has a header."""

    def __init__(self, path: Path, dialect: Dialect, known: StoredNames | None = None) -> None:
        self.path, self._dialect, self._file = path, dialect, CsvFile(path, dialect)
        self.names, self._start = find_header(self._file, dialect.header, known or StoredNames())
        # Whether the first row was read as data only because nothing marks it as a header.
        self.may_have_header = not self.names and dialect.header is None
        widths: Counter[int] = Counter()
        filled = {i for i, name in enumerate(self.names) if name}
        for row in self._rows():
            widths[len(row.cells)] += 1
            filled.update(itertools.compress(itertools.count(), row.cells))
        self.length = widths.total()
        width = len(self.names) or widths.most_common(1)[0][0]
        if max(widths) > width:
            self._refuse_wide_row(width)
        # The positions of the columns that hold data.
        self.columns = self._find_columns(filled, width)
        if len(self.columns) == 1:
            self._refuse_gaps()
        else:
            self._refuse_totals(row)

    def _rows(self) -> Iterator[Row]:
        return itertools.islice(self._file, self._start, None)

    def _refuse_wide_row(self, width: int) -> None:
        self._refuse_lone_decimal_commas()
        wide = next(row for row in self._rows() if len(row.cells) > width)
        raise FeedError(
            f"{self.path}, row {wide.line}, column {width + 1}: this row has {len(wide.cells)} "
            f"cells, but {'the header has' if self.names else 'others have'} {width}"
        )

    def _find_columns(self, filled: set[int], width: int) -> list[int]:
        first = min(filled)
        # pandas and R write row numbers under an empty name.
        if self.names and not self.names[first] and self._holds_row_numbers(first):
            note(f"{self.path}: column {first + 1} has no name, and is read as row numbers")
            first += 1
        # Without a header, an empty column may be missing data rather than a spacer.
        return [i for i in range(first, width) if i in filled or not self.names]

    def _holds_row_numbers(self, column: int) -> bool:
        numbers = (int(x) if x.isdecimal() and len(x) < 19 else -1 for x in self.cells([column]))
        found = np.fromiter(numbers, np.int64, self.length)
        found.sort()
        return bool(found[0] >= 0 and (found[1:] != found[:-1]).all())

    def _refuse_gaps(self) -> None:
        """In one column, a missing value is an empty row. Skipping it would shift the rest."""
        gaps = Counter(row.gap for row in itertools.islice(self._rows(), 1, None))
        # Python's csv module can leave an empty row after every row on Windows.
        spacing = min(gaps) if gaps.total() > 1 else 0
        if max(gaps, default=0) > spacing:
            row = next(x for x in itertools.islice(self._rows(), 1, None) if x.gap > spacing)
            raise FeedError(
                f"{self.path}, row {row.line - 1}: in a single column, an empty row may be a "
                "missing value; fill it in or delete it"
            )

    def _refuse_totals(self, last: Row) -> None:
        """Reject a last row of totals. If its label's column is unused, nothing else would."""
        column, word = next((i, cell) for i, cell in enumerate(last.cells) if cell)
        if _TOTAL.fullmatch(normalised(word)) and sum(x == word for x in self.cells([column])) == 1:
            raise FeedError(
                f"{self.path}, row {last.line}: {word!r} seems to start a row of totals; delete "
                "the row, or change that word if it is an example"
            )

    def name(self, column: int) -> str:
        return self.names[column] if column < len(self.names) else ""

    def named(self, name: str) -> list[int]:
        """The columns with exactly this name, or else those that differ only in case and blanks."""
        exact = [i for i, each in enumerate(self.names) if each == name]
        return exact or [
            i for i, each in enumerate(self.names) if normalised(each) == normalised(name)
        ]

    def select(self, part: str) -> list[int]:
        """The positions of the columns in a list of names, numbers from 1 and ranges of those."""
        chosen: list[int] = []
        count = self.columns[-1] + 1
        for item in [part] if self.named(part) else map(str.strip, part.split(",")):
            span, named = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", item), self.named(item)
            first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
            is_position = 1 <= first <= last <= count
            if len(named) > 1:
                numbers = " or ".join(str(column + 1) for column in named)
                raise FeedError(f"{self.path} has several columns named {item!r}; write {numbers}")
            if named and is_position and item.isdecimal() and first != named[0] + 1:
                raise FeedError(
                    f"{self.path}: {item} may be the name or the number of a column; "
                    f"write {named[0] + 1}-{named[0] + 1} or {item}-{item}"
                )
            if not (named or is_position):
                hint = suggestion(item, self.names) or f"; it has {count} columns"
                if self.may_have_header and item in next(self._rows()).cells:
                    hint = "; pass --header to read its first row as names"
                raise FeedError(f"{self.path} has no column {item!r}{hint}")
            chosen += named or range(first - 1, last)
        return chosen

    def text_columns(self) -> dict[int, str]:
        """The columns whose first rows hold text and no number, each with one of its cells."""
        texts: dict[int, str] = {}
        undecided = self.columns
        for row in itertools.islice(self._rows(), SAMPLED_ROWS):
            undecided = [i for i in undecided if not is_number(row.cell(i))]
            texts = {i: texts.get(i) or row.cell(i) for i in undecided}
        return {column: text for column, text in texts.items() if text}

    def cells(self, columns: Sequence[int]) -> Iterator[str]:
        """The cells of these columns, row by row."""
        width = max(columns) + 1
        for row in self._rows():
            row.cells.extend([""] * (width - len(row.cells)))
            yield from map(row.cells.__getitem__, columns)

    def place(self, columns: Sequence[int], position: int) -> str:
        """The file, row and column of the cell at `position` in `cells(columns)`, for a message."""
        index, column = divmod(position, len(columns))
        row = next(itertools.islice(self._rows(), index, None))
        return f"{self.path}, row {row.line}, column {columns[column] + 1}"

    def read(self, columns: Sequence[int], dtype: DType, expected_width: int | None) -> Array:
        """These columns as a matrix. `expected_width` tells if "1,5" is one number or two."""
        if dtype in FLOATS and expected_width != 2 and len(columns) == 2:
            self._refuse_lone_decimal_commas()
        reader = NumberReader(
            lambda: self.cells(columns),
            lambda position: self.place(columns, position),
            self._dialect.decimal,
            # Semicolons suggest a country where 1.234 may be an integer.
            points_may_group=self._file.separator == ";" and len(self.columns) > 1,
            possible_names=len(columns) if self.may_have_header and self.length > 1 else 0,
        )
        return reader.read(self.length * len(columns), dtype).reshape(self.length, len(columns))

    def _refuse_lone_decimal_commas(self) -> None:
        is_settled = self._file.separator_is_stated or self._dialect.decimal
        if self._file.separator != "," or is_settled or len(self.names) > 1:
            return
        if all(is_number(",".join(row.cells)) for row in self._rows()):
            for row in self._rows():
                if len(row.cells) == 2:
                    # Two cells would not fit under a header of one.
                    other_way = "" if self.names else " or --separator ,"
                    raise FeedError(
                        f"{self.path}, row {row.line}: {','.join(row.cells)!r} may be one number "
                        f"or two; pass --decimal ,{other_way}"
                    )
