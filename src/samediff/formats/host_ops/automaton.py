"""Matches a regular expression in time proportional to the text, as RE2 does.

Python's engine backtracks, and takes years over `(a+)+b` and sixty letters. So it is given only
the single characters and assertions, and Thompson's construction joins those (CACM 11, 1968).
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from samediff.core import limits

# RE2's own limit on a count.
_MOST_REPEATS = 1000
_MOST_STATES = 100_000
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_COUNT = re.compile(r"\{(\d+)(,(\d*))?\}")
_FLAGS = re.compile(r"\(\?([ims]*)(?:-([ims]+))?([:)])")


@dataclass(frozen=True)
class _Repeat:
    part: _Part
    least: int
    most: int | None


# A tuple holds alternatives, and each of those is a list of parts in a row.
_Part = re.Pattern[str] | _Repeat | tuple[list["_Part"], ...]


class Automaton:
    """Each token is an operator, or else a pattern for Python of at most one character."""

    def __init__(self, tokens: Iterable[str]) -> None:
        # What each state must match, if anything, and the states after it. State 0 accepts.
        self._states: list[tuple[re.Pattern[str] | None, list[int]]] = [(None, [])]
        self._start = self._build(_parse(list(tokens)[::-1], frozenset(), 0), 0)

    def _add(self, test: re.Pattern[str] | None, following: list[int]) -> int:
        if len(self._states) == _MOST_STATES:
            raise ValueError("its repeats make it too large")
        self._states.append((test, following))
        return len(self._states) - 1

    def _build(self, part: _Part, end: int) -> int:
        """The first state of a part that leads to `end`."""
        if isinstance(part, re.Pattern):
            return self._add(part, [end])
        if isinstance(part, tuple):
            return self._add(None, [self._row(row, end) for row in part])
        start = self._add(None, [end])
        if part.most is None:
            self._states[start][1].append(self._build(part.part, start))
        for _ in range((part.most or 0) - part.least):
            start = self._add(None, [self._build(part.part, start), end])
        return self._row([part.part] * part.least, start)

    def _row(self, parts: Sequence[_Part], end: int) -> int:
        for part in reversed(parts):
            end = self._build(part, end)
        return end

    def matches(self, text: str) -> bool:
        """Whether the whole text does."""
        ahead, reached = [self._start], set[int]()
        for position in range(len(text) + 1):
            pending, ahead, reached = ahead, [], set()
            while pending:
                if (state := pending.pop()) not in reached:
                    reached.add(state)
                    test, following = self._states[state]
                    if test is None:
                        pending += following
                    elif found := test.match(text, position):
                        (ahead if found.end() > position else pending).extend(following)
            if not ahead:
                return position == len(text) and 0 in reached
        return False


def _parse(tokens: list[str], flags: frozenset[str], depth: int) -> _Part:
    """Takes a group's tokens, and its closing bracket, off the end of the list."""
    limits.check_depth(depth)
    rows: list[list[_Part]] = [[]]
    while tokens and tokens[-1] != ")":
        token, row = tokens.pop(), rows[-1]
        if token == "|":
            rows.append([])
        elif token in _COUNTS or _COUNT.fullmatch(token):
            if not row or isinstance(row[-1], _Repeat):
                raise ValueError(f"{token} has nothing to repeat")
            row[-1] = _Repeat(row[-1], *_bounds(token))
            if tokens[-1:] == ["?"]:  # a lazy repeat matches the same whole texts
                tokens.pop()
        elif change := _FLAGS.fullmatch("(?:" if token == "(" else token):
            changed = flags.union(change[1]).difference(change[2] or "")
            if change[3] == ")":
                flags = changed
            else:
                row.append(_parse(tokens, changed, depth + 1))
        else:
            row.append(re.compile(f"(?{''.join(sorted(flags))}:{token})"))
    if bool(tokens) != bool(depth):
        raise ValueError("its brackets do not pair up")
    del tokens[-1:]
    return tuple(rows)


def _bounds(token: str) -> tuple[int, int | None]:
    if (count := _COUNT.fullmatch(token)) is None:
        return _COUNTS[token]
    least = int(count[1])
    most = int(count[3]) if count[3] else None if count[2] else least
    if not least <= (least if most is None else most) <= _MOST_REPEATS:
        raise ValueError(f"{token} is not a count from 0 to {_MOST_REPEATS}")
    return least, most
