"""Matches the files on a command line to a model's placeholders."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from samediff import SameDiff
from samediff.cli.array_files import read_arrays
from samediff.cli.classes import ClassNames
from samediff.cli.columns import match_columns, read_columns, spans
from samediff.cli.csv_headers import StoredNames
from samediff.cli.csv_rows import Dialect
from samediff.cli.csv_tables import Table
from samediff.cli.names import Names
from samediff.cli.objective import find_classifier, labels_placeholder
from samediff.cli.reporting import listed, note
from samediff.cli.sources import Source
from samediff.core.dtypes import Array
from samediff.core.errors import FeedError, suggestion
from samediff.graph.graph import Tensor
from samediff.runtime.function import required_placeholders


class FeedReader:
    """Reads feeds for one model, matching the column and class names that the model stores.

    With `losses`, it also reads their labels, which may be class names if they make a classifier.
    """

    def __init__(self, sd: SameDiff, dialect: Dialect, losses: Sequence[str] = ()) -> None:
        self.sd, self._dialect, self.losses = sd, dialect, losses
        # The name of the placeholder of labels.
        self.labels = labels_placeholder(sd, losses)
        self.classifier = find_classifier(sd, losses)
        self._files: dict[Path, Array | dict[str, Array] | Table] = {}
        self.names = Names.of(sd)
        self._is_learning = False

    @contextmanager
    def learning_names(self) -> Iterator[None]:
        """A block after which the model stores the column and class names that were read in it."""
        self._is_learning = True
        try:
            yield
        finally:
            self._is_learning = False
        self.names.store(self.sd)

    def read(self, sources: Sequence[Source], outputs: Iterable[str]) -> dict[str, Array]:
        """The feeds that `outputs` need."""
        needed = {x.name: x for x in required_placeholders([self.sd[x].tensor for x in outputs])}
        feeds: dict[str, Array] = {}
        unnamed = []
        for source in sources:
            named = self._by_name(source, sources)
            if twice := named.keys() & feeds.keys():
                raise FeedError(f"placeholder {min(twice)!r} is given twice")
            feeds |= named
            if not named:
                unnamed.append(source)
        missing = [x for name, x in needed.items() if name not in feeds]
        if len(unnamed) == 1 and (len(missing) == 1 or self._is_for_all(unnamed[0], missing)):
            feeds |= {x.name: self._array(unnamed[0], x, sources) for x in missing}
        elif len(unnamed) > len(missing):
            raise FeedError(
                f"there are more files than placeholders; the model needs "
                f"{_described(needed.values()) or 'none'}, so leave out those for anything else"
            )
        elif unnamed:
            named_ones = (
                dataclasses.replace(source, name=x.name).spelled(source.part)
                for source, x in zip(unnamed, missing, strict=False)
            )
            raise FeedError(
                f"the model needs {_described(needed.values())}; "
                f"say which placeholder each file is for, as in {' '.join(named_ones)}"
            )
        elif missing:
            raise FeedError(f"no data for {_described(missing)}; pass {missing[0].name}=FILE")
        return {x: feeds[x] for x in (*needed, *self.sd.optional_inputs) if x in feeds}

    def open(self, path: Path) -> Array | dict[str, Array] | Table:
        if path not in self._files:
            arrays = read_arrays(path)
            headers = [*self.names.columns.values(), self.names.labels]
            known = StoredNames(headers, self._class_names())
            self._files[path] = Table(path, self._dialect, known) if arrays is None else arrays
        return self._files[path]

    def _is_for_all(self, source: Source, placeholders: Sequence[Tensor]) -> bool:
        """Whether a source is a table in which each placeholder can find its columns by name."""
        table = self.open(source.path)
        has_names = isinstance(table, Table) and table.names and source.part is None
        return bool(has_names and placeholders and all(map(self._column_names, placeholders)))

    def _by_name(self, source: Source, others: Sequence[Source]) -> dict[str, Array]:
        """The feeds whose placeholders are named by the user, or by an archive."""
        inputs = [*self.sd.inputs, *self.sd.labels, *self.sd.optional_inputs]
        if source.name is not None:
            if source.name not in inputs:
                hint = suggestion(source.name, inputs) or f"; it has {', '.join(inputs) or 'none'}"
                raise FeedError(f"the model has no placeholder {source.name!r}{hint}")
            return {source.name: self._array(source, self.sd[source.name].tensor, others)}
        content = self.open(source.path)
        if isinstance(content, dict) and source.part is None:
            named = (name for name in content if name in inputs)
            return {name: self._array(source, self.sd[name].tensor, ()) for name in named}
        return {}

    def _array(self, source: Source, placeholder: Tensor, others: Sequence[Source]) -> Array:
        """The array in a source. If it names no PART, the parts that `others` name are left out."""
        content = self.open(source.path)
        taken = [x.part for x in others if x.part and x.path.samefile(source.path)]
        if isinstance(content, Table):
            return self._from_table(content, source, placeholder, taken)
        if isinstance(content, dict):
            content = _from_archive(content, source, placeholder.name, taken)
        elif source.part is not None:
            raise FeedError(f"{source.path} holds a single array, so it has no {source.part!r}")
        labels = None
        if placeholder.name == self.labels and content.dtype.kind == "U":
            labels = self._class_labels(np.ravel(content), source.path)
        return content if labels is None else labels

    def _from_table(
        self, table: Table, source: Source, placeholder: Tensor, taken: Sequence[str]
    ) -> Array:
        left_out = {column for part in taken for column in table.select(part)}
        rest = [column for column in table.columns if column not in left_out]
        candidates = table.select(source.part) if source.part else rest
        stored, are_labels = self._column_names(placeholder), placeholder.name == self.labels
        # In a file that holds only labels, the columns may have any names.
        chosen = bool(source.part) or (are_labels and len(candidates) == len(stored))
        columns = match_columns(table, candidates, stored, source, chosen=chosen)
        array = None
        if are_labels and len(columns) == 1:
            array = self._class_labels(table, table.path, columns)
        elif are_labels and self.classifier:
            _refuse_names_among_others(table, columns, source, self.classifier.count)
        if array is None:
            array = read_columns(table, columns, placeholder, source)
        if table.names:
            names = [table.name(column) for column in columns]
            if len(names) > 1 and names != stored and (chosen or not stored):
                note(f"{table.path}: {placeholder.name!r} gets, in this order, {listed(names)}")
            if self._is_learning and are_labels:
                self.names.labels = names
            elif self._is_learning:
                self.names.columns[placeholder.name] = names
        return array

    def _column_names(self, placeholder: Tensor) -> list[str]:
        if placeholder.name == self.labels:
            return self.names.labels
        return self.names.columns.get(placeholder.name, [])

    def _class_names(self) -> list[str]:
        scores = self.classifier.scores if self.classifier else {}
        return next((self.names.classes[x].names for x in scores if x in self.names.classes), [])

    def _class_labels(
        self, content: Table | Array, path: Path, columns: Sequence[int] = ()
    ) -> Array | None:
        """The labels, if they are written as class names."""
        if self.classifier is None:
            return None
        classes = ClassNames(self.classifier, self._class_names(), may_learn=self._is_learning)
        if isinstance(content, Table):
            cells, place = partial(content.cells, columns), partial(content.place, columns)
            labels = classes.labels(cells, place, may_have_header=content.may_have_header)
        else:
            labels = classes.labels(lambda: map(str, content), lambda i: f"{path}, index {i}")
        if classes.names:
            self.names.classes |= self.classifier.named(classes.names)
        return labels


def _refuse_names_among_others(
    table: Table, columns: Sequence[int], source: Source, classes: int
) -> None:
    def distance(column: int) -> int:
        return abs(len(set(itertools.islice(table.cells([column]), 10 * classes))) - classes)

    if text := [column for column in table.text_columns() if column in columns]:
        raise FeedError(
            f"{table.path} has {len(columns)} columns, and class names take one; "
            f"pick it as in {source.spelled(spans([min(text, key=distance)]))}"
        )


def _from_archive(
    arrays: Mapping[str, Array], source: Source, placeholder: str, taken: Sequence[str]
) -> Array:
    name = source.part or placeholder
    rest = [each for each in arrays if each not in taken]
    if name not in arrays and source.part is None and len(rest) == 1:
        return arrays[rest[0]]
    if name not in arrays:
        present = ", ".join(map(repr, arrays)) or "nothing"
        hint = f"; pick one as in {source.spelled(rest[0])}" if rest else ""
        raise FeedError(f"{source.path} has no array {name!r}, but {present}{hint}")
    return arrays[name]


def _described(placeholders: Iterable[Tensor]) -> str:
    return ", ".join(f"{x.name!r} ({x.type})" for x in placeholders)
