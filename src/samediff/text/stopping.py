"""Ends a stream of text at a stop string, of which it never lets a part through."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from samediff.core.errors import ArgumentError, OutOfRangeError


def checked_stops(stop: object) -> tuple[str, ...]:
    stops = () if stop is None else (stop,) if isinstance(stop, str) else stop
    if isinstance(stops, Iterable):
        stops = tuple(stops)
        if all(isinstance(x, str) and x for x in stops):
            return stops
    raise ArgumentError(f"stop must be a string or a list of strings, none empty, got {stop!r}")


def until_stop(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """The text before the first stop string, in pieces of which none is empty."""
    held = ""
    try:
        for piece in pieces:
            held += piece
            found = [at for x in stops if (at := held.find(x)) >= 0]
            if found:
                held = held[: min(found)]
                break
            safe = _safe_length(held, stops)
            if safe:
                yield held[:safe]
                held = held[safe:]
    except OutOfRangeError:  # The context is full, but the text so far is good.
        if held:
            yield held
        raise
    if held:
        yield held


def _safe_length(text: str, stops: Sequence[str]) -> int:
    """How much of the text cannot be the beginning of a stop string."""
    starts = (i for i in range(len(text)) if any(x.startswith(text[i:]) for x in stops))
    return next(starts, len(text))
