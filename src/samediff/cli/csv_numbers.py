"""Parses numbers as spreadsheets write them, with decimal commas and grouped digits."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from samediff.core.dtypes import FLOATS, Array, DType, extremes
from samediff.core.errors import FeedError

# Spaces of three widths and Swiss apostrophes, which only ever group digits.
_GROUPING = " \u00a0\u202f'\u2019"
_MINUS = "\u2212"
_OTHER = {".": ",", ",": "."}
_TRUTH = {"true": "1", "false": "0"}
# A cell takes some 60 bytes as a Python string, so only this many are held at once.
_CHUNK_CELLS = 2048


def _pattern(mark: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_GROUPING}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d{{1,4}})?"
    return re.compile(rf"[-+{_MINUS}]?(?:{digits}|inf|infinity|nan)|true|false", re.I | re.A)


_NUMBER = {mark: _pattern(mark) for mark in _OTHER}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


@dataclass
class NumberReader:
    """Reads cells as numbers with one decimal mark, a chunk at a time."""

    # Starts a pass over the cells.
    cells: Callable[[], Iterator[str]]
    # Says where a cell is, for errors.
    place: Callable[[int], str]
    stated_mark: str | None
    points_may_group: bool
    # How many cells at the start may be a header that was taken for data.
    possible_names: int

    def read(self, count: int, dtype: DType) -> Array:
        numbers, cells = np.empty(count, dtype), self.cells()
        convert = _floats if dtype in FLOATS else _integers
        for start in range(0, count, _CHUNK_CELLS):
            chunk = list(itertools.islice(cells, _CHUNK_CELLS))
            values, bad_index = convert(self._plain(chunk, start), dtype)
            if bad_index is not None:
                where = self.place(start + bad_index)
                raise FeedError(f"{where}: {dtype} cannot hold {chunk[bad_index]!r}")
            numbers[start : start + _CHUNK_CELLS] = values
        return numbers

    def _plain(self, chunk: list[str], start: int) -> list[str]:
        """The cells in Python's syntax for numbers."""
        joined = "".join(chunk)
        mark = self._mark[0] if "." in joined or "," in joined else "."
        if not all(map(_NUMBER[mark].fullmatch, chunk)):
            index = next(i for i, cell in enumerate(chunk) if not _NUMBER[mark].fullmatch(cell))
            fault = self._fault(chunk[index], start + index)
            raise FeedError(f"{self.place(start + index)}: {fault}")
        if re.fullmatch(rf"[-+\deE{mark}]*", joined):
            return chunk if mark == "." else [cell.replace(",", ".") for cell in chunk]
        dropped = dict.fromkeys(_GROUPING + _OTHER[mark], "")
        spelling = str.maketrans({mark: ".", _MINUS: "-"} | dropped)
        return [_TRUTH.get(x, x) for x in (cell.lower().translate(spelling) for cell in chunk)]

    @cached_property
    def _mark(self) -> tuple[str, int | None]:
        """The decimal mark, and the position of the first cell that shows it."""
        if self.stated_mark:
            return self.stated_mark, None
        ambiguous = None
        for position, cell in enumerate(self.cells()):
            if "." in cell or "," in cell:
                fitting = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]
                if len(fitting) == 1:
                    return fitting[0], position
                if fitting and not ambiguous and (self.points_may_group or "," in cell):
                    ambiguous = position, cell
        if ambiguous:
            raise FeedError(
                f"{self.place(ambiguous[0])}: the mark in {ambiguous[1]!r} may set off decimals or "
                "thousands; pass --decimal . or --decimal ,"
            )
        return ".", None

    def _fault(self, cell: str, position: int) -> str:
        if not cell:
            return "the cell is empty; fill it in or delete the row"
        if not is_number(cell):
            may_be_name = position < self.possible_names
            hint = ", or pass --header if its row holds names" if may_be_name else ""
            return f"{cell!r} is not a number; correct it{hint}"
        mark, shown = self._mark
        if shown is None:
            return f"{cell!r} has another decimal mark than --decimal {mark}"
        other = next(itertools.islice(self.cells(), shown, None))
        return f"{cell!r} has another decimal mark than {other!r} at {self.place(shown)}"


def _floats(texts: list[str], dtype: DType) -> tuple[Array, int | None]:
    """The values, and the position of the first that the dtype cannot hold."""
    with np.errstate(over="ignore"):
        values = np.fromiter(map(float, texts), np.float64, len(texts)).astype(dtype)
    overflows = (int(i) for i in np.flatnonzero(np.isinf(values)) if "inf" not in texts[i])
    return values, next(overflows, None)


def _integers(texts: list[str], dtype: DType) -> tuple[Array, int | None]:
    """Like `_floats`, but without going through floats, which round integers above 2**53."""
    low, high = extremes(dtype)
    with contextlib.suppress(ValueError):  # as for 1.0 or 1e3
        whole = list(map(int, texts))
        if low <= min(whole) and max(whole) <= high:
            return np.array(whole, dtype), None
    exact = list(map(Decimal, texts))
    fits = (x.is_finite() and low <= x <= high and x == int(x) for x in exact)
    bad_index = next((i for i, fit in enumerate(fits) if not fit), None)
    return np.array([int(x) for x in exact[:bad_index]], dtype), bad_index
