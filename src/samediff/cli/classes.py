"""Turns class names into the labels that a loss takes, and scores back into names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from samediff.cli.csv_headers import normalised
from samediff.cli.csv_numbers import is_number
from samediff.cli.names import Classes
from samediff.cli.objective import Classifier
from samediff.cli.reporting import listed, note, widened
from samediff.core.dtypes import Array
from samediff.core.errors import FeedError

# What R, pandas, Excel and databases write for a missing value.
_MISSING = re.compile(r"|NA|(?i:n/a|nan|null|<na>|#[a-z/0]+[!?]|#n/a)|\?")


class ClassNames:
    """A classifier's class names. Training data may add names while some scores have none."""

    def __init__(self, classifier: Classifier, known: Sequence[str], *, may_learn: bool) -> None:
        self._classifier, self.names, self._may_learn = classifier, list(known), may_learn

    def labels(
        self,
        cells: Callable[[], Iterator[str]],
        place: Callable[[int], str],
        *,
        may_have_header: bool = False,
    ) -> Array | None:
        """The labels for a column of names, or None if it holds numbers."""
        counts: Counter[str] = Counter()
        for cell in cells():
            counts[cell] += 1
            # Stop early on a column of ids or measurements, which will be rejected anyway.
            if len(counts) > 4 * self._classifier.count + 100:
                break
        words = {x for x in counts if not (is_number(x) or _MISSING.fullmatch(x))}
        is_known = not words.isdisjoint(self.names) or counts.keys() <= set(self.names)
        # A few words among class numbers are typing errors, not class names.
        if not is_known and 2 * sum(counts[x] for x in words) < counts.total():
            return None

        def first(name: str) -> str:
            return place(next(i for i, cell in enumerate(cells()) if cell == name))

        if (missing := next(filter(_MISSING.fullmatch, counts), None)) is not None:
            shown = f"{missing!r} marks a missing label" if missing else "the cell is empty"
            raise FeedError(f"{first(missing)}: {shown}; fill it in or delete the row")
        if self._may_learn:
            top, *others = counts
            is_odd = counts[top] == 1 and others and all(counts[x] > 1 for x in others)
            if may_have_header and is_odd and self._number(top) is None:
                raise FeedError(
                    f"{place(0)}: {top!r} may be a class or the name of the column; "
                    "pass --header or --no-header"
                )
            self._learn(counts, first)
        numbers = {name: self._number(name) for name in counts}
        if unknown := [name for name, number in numbers.items() if number is None]:
            cause = (
                f"the model's classes are {listed(map(repr, self.names))}"
                if self.names
                else "the model was not trained on class names; write classes as numbers from 0"
            )
            raise FeedError(f"{first(unknown[0])}: {unknown[0]!r} is an unknown class; {cause}")
        return self._classifier.labels_for(np.fromiter(map(numbers.get, cells()), np.int64))

    def _number(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        alike = [i for i, each in enumerate(self.names) if normalised(each) == normalised(name)]
        return alike[0] if len(alike) == 1 else None

    def _learn(self, counts: Counter[str], first: Callable[[str], str]) -> None:
        new = [name for name, _ in counts.most_common() if self._number(name) is None]
        room = self._classifier.count - len(self.names)
        # The commonest spelling of each.
        spellings = {normalised(name): name for name in reversed(new)}
        if len(spellings) < len(new) < room:
            rare = next(name for name in new if spellings[normalised(name)] != name)
            common = spellings[normalised(rare)]
            raise FeedError(
                f"{first(rare)}: {rare!r} and {common!r} may be one class or two; "
                "spell them alike, or make them differ by more than letter case"
            )
        if len(new) > room:
            new = [name for name in new if spellings[normalised(name)] == name]
        if len(new) > room:
            raise FeedError(
                f"{first(new[-1])}: {new[-1]!r} is an unknown class; the model scores "
                f"{self._classifier.count} classes, and there are already "
                f"{listed(map(repr, [*self.names, *new[:-1]]))}"
            )
        if new:
            self.names += sorted(new, key=lambda name: (normalised(name), name))
            note(f"the classes are, from 0: {listed(self.names)}")


def score_names(classes: Classes, count: int) -> list[str]:
    """A name for each of `count` scores. A score without a class name is named by its number."""
    if classes.threshold is not None:
        return _padded(classes.names, 2)[1:]
    return _padded(classes.names, count)


def predicted_classes(classes: Classes, scores: Array) -> Array | None:
    """The name of each row's class, which is empty if a score is NaN.

    None if the shape of `scores` does not fit the classes, as after an edit of the model.
    """
    scores, is_binary = widened(scores), classes.threshold is not None
    if is_binary and scores.shape[-1:] != (1,):
        scores = scores[..., None]
    count = 2 if is_binary else scores.shape[-1] if scores.ndim else 0
    if count < max(len(classes.names), 1):
        return None
    chosen = scores.argmax(-1) if classes.threshold is None else scores[..., 0] > classes.threshold
    names = np.array([*_padded(classes.names, count), ""], np.dtypes.StringDType())
    return np.asarray(names[np.where(np.isnan(scores).any(-1), count, chosen)], names.dtype)


def _padded(names: Iterable[str], count: int) -> list[str]:
    known = list(names)
    return [*known, *map(str, range(len(known), count))]
