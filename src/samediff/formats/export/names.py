"""Unique names for what an exporter adds to a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


class Names:
    """Gives out `stem`, `stem_1`, `stem_2` and so on, skipping the names that are taken."""

    def __init__(self, taken: Iterable[str | None] = ()) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name
