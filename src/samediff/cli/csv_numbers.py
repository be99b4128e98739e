"""Numbers as spreadsheets spell them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from samediff.core.dtypes import FLOATS, Array, DType, extremes
from samediff.core.errors import FeedError

# Spaces of three widths and Swiss apostrophes, which only ever group digits.
_GROUPING = " \u00a0\u202f'\u2019"
_MINUS = "\u2212"
_OTHER = {".": ",", ",": "."}
_TRUTH = {"true": "1", "false": "0"}


def _pattern(mark: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_GROUPING}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d{{1,4}})?"
    return re.compile(rf"[-+{_MINUS}]?(?:{digits}|inf|infinity|nan)|true|false", re.I | re.A)


_NUMBER = {mark: _pattern(mark) for mark in _OTHER}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def read_numbers(
    cells: Sequence[str], dtype: DType, marks: str, place: Callable[[int], str]
) -> Array:
    """The cells as a vector. `place` says where a cell is, for errors.

    `marks` holds the decimal marks to try: "." or "," alone, ".," to prefer the point where both
    fit, or "" to prefer neither.
    """
    mark = _decimal_mark(cells, marks, place)
    spelling = str.maketrans({mark: ".", _MINUS: "-"} | dict.fromkeys(_GROUPING + _OTHER[mark], ""))
    texts = [
        _TRUTH.get(cell, cell) for cell in (cell.lower().translate(spelling) for cell in cells)
    ]
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            array = np.array([float(text) for text in texts]).astype(dtype)
        misfits = (int(i) for i in np.flatnonzero(np.isinf(array)) if "inf" not in texts[i])
        if (misfit := next(misfits, None)) is None:
            return array
    else:
        # Not by way of floats, which round integers above 2**53.
        exact, (low, high) = [Decimal(text) for text in texts], extremes(dtype)
        fits = (x.is_finite() and low <= x <= high and x == int(x) for x in exact)
        if (misfit := next((i for i, fit in enumerate(fits) if not fit), None)) is None:
            return np.array([int(x) for x in exact], dtype)
    raise FeedError(f"{place(misfit)}: {dtype} cannot hold {cells[misfit]!r}")


def _decimal_mark(cells: Sequence[str], marks: str, place: Callable[[int], str]) -> str:
    misfits: dict[str, int] = {}
    for mark in marks or _OTHER:
        matches = map(_NUMBER[mark].fullmatch, cells)
        misfit = next((i for i, match in enumerate(matches) if not match), None)
        if misfit is not None:
            misfits[mark] = misfit
        elif marks:
            return mark
    if not marks and len(misfits) == 1:
        return _OTHER[next(iter(misfits))]
    if not misfits:
        marked = next((i for i, cell in enumerate(cells) if "." in cell or "," in cell), None)
        if marked is None:
            return "."
        raise FeedError(
            f"{place(marked)}: the mark in {cells[marked]!r} may set off decimals or thousands; "
            "pass --decimal . or --decimal ,"
        )
    first, last = min(misfits.values()), max(misfits.values())
    if not cells[last]:
        raise FeedError(f"{place(last)}: the cell is empty; fill it in, if need be with nan")
    if not is_number(cells[last]):
        raise FeedError(
            f"{place(last)}: {cells[last]!r} is not a number; correct it, pick other columns as in "
            "FILE:1-3, or pass --header if it is a name"
        )
    rival = f"--decimal {marks}" if first == last else f"{cells[first]!r} at {place(first)}"
    raise FeedError(f"{place(last)}: {cells[last]!r} has another decimal mark than {rival}")
