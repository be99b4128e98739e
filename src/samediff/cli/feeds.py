"""Matches the files on a command line to a model's placeholders."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from samediff import SameDiff
from samediff.cli.array_files import read_arrays
from samediff.cli.csv_tables import Dialect, Table
from samediff.cli.reporting import note
from samediff.core.dtypes import CARRIED, Array
from samediff.core.errors import FeedError, suggestion
from samediff.core.graph import DeclaredShape, Tensor
from samediff.runtime.function import placeholders_behind


@dataclass(frozen=True)
class Source:
    """`[NAME=]FILE[:PART]`."""

    name: str | None
    path: Path
    part: str | None

    @classmethod
    def parse(cls, text: str) -> Source:
        """Names and paths may hold either mark, so the split is the one that finds a file."""
        starts = [0, *(i + 1 for i, mark in enumerate(text) if mark == "=")]
        ends = [len(text), *(i for i, mark in enumerate(text) if mark == ":")]
        for start in starts:
            for end in ends:
                # A shell leaves the ~ after NAME= as it is.
                path = os.path.expanduser(text[start:end])
                if os.path.isfile(path):
                    name = text[: start - 1] if start else None
                    return cls(name, Path(path), text[end + 1 :] or None)
        if os.path.isdir(text[starts[-1] :]):
            raise FeedError(f"{text[starts[-1] :]} is a folder; name a file of data in it")
        raise FeedError(f"there is no file {text[starts[-1] :]}")


def parse_sources(texts: Iterable[str] | None) -> list[Source]:
    return [Source.parse(text) for text in texts or ()]


class FeedReader:
    """Reads feeds for one model, and each file once."""

    def __init__(self, sd: SameDiff, dialect: Dialect) -> None:
        self._sd, self._dialect = sd, dialect
        self._files: dict[Path, Array | dict[str, Array] | Table] = {}

    def read(self, sources: Sequence[Source], outputs: Iterable[str]) -> dict[str, Array]:
        """The feeds that `outputs` need."""
        needed = {x.name: x for x in placeholders_behind([self._sd[x].tensor for x in outputs])}
        feeds: dict[str, Array] = {}
        unnamed = []
        for source in sources:
            named = self._by_name(source)
            if twice := named.keys() & feeds.keys():
                raise FeedError(f"placeholder {min(twice)!r} is given twice")
            feeds |= named
            if not named:
                unnamed.append(source)
        missing = [x for name, x in needed.items() if name not in feeds]
        if len(unnamed) == len(missing) == 1:
            feeds[missing[0].name] = self._array(unnamed[0], missing[0], sources)
        elif unnamed:
            raise FeedError(
                f"say which placeholder {unnamed[0].path} is for, as in NAME={unnamed[0].path}; "
                f"the model needs {_listed(needed.values()) or 'none'}"
            )
        elif missing:
            raise FeedError(f"no data for {_listed(missing)}; pass {missing[0].name}=FILE")
        return {name: feeds[name] for name in needed}

    def open(self, path: Path) -> Array | dict[str, Array] | Table:
        if path not in self._files:
            arrays = read_arrays(path)
            self._files[path] = Table(path, self._dialect) if arrays is None else arrays
        return self._files[path]

    def _by_name(self, source: Source) -> dict[str, Array]:
        """The feeds whose placeholders are named by the user, or by an archive."""
        inputs = self._sd.inputs
        if source.name is not None:
            if source.name not in inputs:
                hint = suggestion(source.name, inputs) or f"; it has {', '.join(inputs) or 'none'}"
                raise FeedError(f"the model has no placeholder {source.name!r}{hint}")
            return {source.name: self._array(source, self._sd[source.name].tensor)}
        content = self.open(source.path)
        if isinstance(content, dict) and source.part is None:
            return {name: array for name, array in content.items() if name in inputs}
        return {}

    def _array(self, source: Source, placeholder: Tensor, others: Sequence[Source] = ()) -> Array:
        """The array in a source. Without a PART, it leaves out the parts that `others` took."""
        content = self.open(source.path)
        taken = [x.part for x in others if x.part and x.path.samefile(source.path)]
        if isinstance(content, Table):
            left_out = {column for part in taken for column in content.select(part)}
            rest = [column for column in content.columns if column not in left_out]
            return _from_table(
                content, content.select(source.part) if source.part else rest, placeholder
            )
        if isinstance(content, dict):
            return _from_archive(content, source, placeholder.name, taken)
        if source.part is not None:
            raise FeedError(f"{source.path} holds a single array, so it has no {source.part!r}")
        return content


def _from_archive(
    arrays: Mapping[str, Array], source: Source, placeholder: str, taken: Sequence[str]
) -> Array:
    name = source.part or placeholder
    rest = [each for each in arrays if each not in taken]
    if name not in arrays and source.part is None and len(rest) == 1:
        return arrays[rest[0]]
    if name not in arrays:
        present = ", ".join(map(repr, arrays)) or "nothing"
        raise FeedError(
            f"{source.path} has no array {name!r}, but {present}; "
            f"pick one with {placeholder}={source.path}:ARRAY"
        )
    return arrays[name]


def _from_table(table: Table, columns: Sequence[int], placeholder: Tensor) -> Array:
    """A row is an example, whose cells fill the other axes in row-major order."""
    shape = placeholder.type.declared_shape
    if placeholder.type.dtype in CARRIED:
        raise FeedError(f"{placeholder.name!r} is {placeholder.type}; feed it from .npy, not CSV")
    matrix = table.read(columns, placeholder.type.dtype, _row_width(shape))
    if table.names and len(columns) > 1:
        # A model does not know the names of its features, so only the user can check their order.
        names = [table.names[column] for column in columns]
        shown = names if len(names) <= 12 else [*names[:8], "...", *names[-3:]]
        note(f"{table.path}: {placeholder.name!r} gets, in this order, {', '.join(shown)}")
    if shape is None:
        return matrix
    rows, width = matrix.shape
    if len(shape) < 2 and (matrix.size == 1 or (shape and 1 in matrix.shape)):
        return matrix.reshape([-1] * len(shape))
    sizes = [size if isinstance(size, int) else -1 for size in shape[1:]]
    known = math.prod(size for size in sizes if size >= 0)
    if len(shape) >= 2 and (width == known if -1 not in sizes else known and width % known == 0):
        if sizes.count(-1) > 1:
            raise FeedError(f"a table cannot give the sizes of {_listed([placeholder])}; use .npy")
        return matrix.reshape(rows, *sizes)
    raise FeedError(
        f"{table.path} has {rows} rows of {width} columns, which do not fit "
        f"{_listed([placeholder])}; pick columns as in {table.path}:1-3, or pass --decimal , "
        "for one column with decimal commas"
    )


def _row_width(shape: DeclaredShape | None) -> int | None:
    sizes = [size for size in (shape or ())[1:] if isinstance(size, int)]
    return math.prod(sizes) if shape and len(sizes) == len(shape) - 1 else None


def _listed(placeholders: Iterable[Tensor]) -> str:
    return ", ".join(f"{x.name!r} ({x.type})" for x in placeholders)
