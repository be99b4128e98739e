"""Chooses the columns of a table that fill a placeholder, and gives them its shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from samediff.cli.csv_headers import normalised
from samediff.cli.csv_tables import Table
from samediff.cli.reporting import listed, note
from samediff.cli.sources import Source
from samediff.core.dtypes import COMPLEX, STORAGE_ONLY, Array
from samediff.core.errors import FeedError
from samediff.graph.graph import Tensor


def match_columns(
    table: Table, candidates: Sequence[int], names: Sequence[str], source: Source, *, chosen: bool
) -> list[int]:
    """The `candidates`, in the order of the column `names` that the model was trained on.

    If the user has `chosen` the columns, those with other names replace the missing ones.
    """
    if not (names and table.names):
        if len(names) > 1:
            note(f"{table.path} has no header, so its columns are taken as {listed(names)}")
        return list(candidates)
    found = _find_by_name(table, candidates, names, source, chosen)
    unmatched = [column for column in candidates if column not in found.values()]
    missing = [i for i in range(len(names)) if i not in found]
    if missing and not chosen:
        absent = listed([repr(names[i]) for i in missing])
        texts = table.text_columns()
        unmatched, hint = [column for column in unmatched if column not in texts], ""
        if len(unmatched) == len(missing):
            filled = found | dict(zip(missing, unmatched, strict=True))
            others = listed([repr(table.name(column)) for column in unmatched])
            part = spans([filled[i] for i in range(len(names))])
            hint = f"; to read {others} in its place, write {source.spelled(part)}"
        raise FeedError(
            f"{table.path} has no column {absent}, which the model was trained on{hint}"
        )
    if missing and len(unmatched) != len(missing):
        return list(candidates)
    found |= zip(missing, unmatched, strict=False)
    return [found[i] for i in range(len(names))]


def _find_by_name(
    table: Table, candidates: Sequence[int], names: Sequence[str], source: Source, chosen: bool
) -> dict[int, int]:
    """The column for each position in `names` that has one."""
    found: dict[int, int] = {}
    for spelling in (str, normalised):
        taken = set(found.values())
        groups: dict[str, tuple[list[int], list[int]]] = {}
        for position, name in enumerate(names):
            if position not in found:
                groups.setdefault(spelling(name), ([], []))[0].append(position)
        for column in candidates:
            if column not in taken and (name := spelling(table.name(column))) in groups:
                groups[name][1].append(column)
        for positions, columns in groups.values():
            # A name that the training data repeated too is matched in order.
            if len(columns) == len(positions) and len({names[i] for i in positions}) == 1:
                found |= zip(positions, columns, strict=True)
            elif len(columns) > 1 and spelling is normalised and not chosen:
                raise FeedError(
                    f"{source.path}: columns {listed([str(i + 1) for i in columns])} may each be "
                    f"{names[positions[0]]!r}; give them names that tell them apart"
                )
    return found


def read_columns(
    table: Table, columns: Sequence[int], placeholder: Tensor, source: Source
) -> Array:
    """Read columns as a feed. Each row is an example, whose cells fill the other axes in order."""
    shape, described = placeholder.type.declared_shape, f"{placeholder.name!r} ({placeholder.type})"
    if placeholder.type.dtype in STORAGE_ONLY | COMPLEX:
        raise FeedError(f"{placeholder.name!r} is {placeholder.type}; feed it from .npy, not CSV")
    sizes = [size if isinstance(size, int) else -1 for size in (shape or ())[1:]]
    if sizes.count(-1) > 1:
        raise FeedError(f"a table cannot give the sizes of {described}; use .npy")
    known = math.prod(size for size in sizes if size >= 0)
    is_dynamic = shape is None or -1 in sizes or (len(shape) == 1 and table.length == 1)

    texts = table.text_columns()
    usable = [column for column in columns if column not in texts]
    # The number of columns that the model takes. A dynamic size takes all that fit.
    width = len(usable) // max(known, 1) * known if is_dynamic else known
    hint = ""
    if 0 < width <= len(usable) and (shape != () or table.length == 1):
        hint = f"; pick columns as in {source.spelled(spans(usable[:width]))}"
    if text := [column for column in columns if column in texts]:
        raise FeedError(
            f"{table.path}, column {text[0] + 1} holds text, such as {texts[text[0]]!r}"
            f"{hint or f', but {described} takes numbers'}"
        )
    if columns:
        matrix = table.read(columns, placeholder.type.dtype, None if is_dynamic else known)
        if shape is None:
            return matrix
        if width == len(columns) and (shape or table.length == 1):
            return matrix.reshape((table.length, *sizes) if sizes else [-1] * len(shape))
    raise FeedError(
        f"{table.path} has {table.length} rows of {len(columns)} columns, which do not fit "
        f"{described}{hint}"
    )


def spans(columns: Sequence[int]) -> str:
    """Column numbers as ranges, as in 1-3,5-5. A range is never mistaken for a column's name."""
    runs = itertools.groupby(enumerate(columns), lambda each: each[1] - each[0])
    numbers = ([column + 1 for _, column in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" for span in numbers)
