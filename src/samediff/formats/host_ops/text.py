"""Ops on strings. Their settings are the attributes of ONNX's operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT32, INT64, INTEGERS, STRING, Array
from samediff.core.errors import ArgumentError, DTypeError, ShapeError
from samediff.formats.host_ops.patterns import compile_re2
from samediff.formats.host_ops.steps import on_host, unlisted_op
from samediff.primitives import Value, text
from samediff.primitives.text import shaped
from samediff.shapes import guards


def _require_strings(*values: Value) -> None:
    for x in values:
        if x.dtype != STRING:
            raise DTypeError(f"it takes strings, got {x.dtype}")


@unlisted_op
def look_up(x: Value, keys: Value) -> Value:
    """The last position of each element among the keys, or -1. NaN finds NaN."""
    return text.look_up(x, keys)


@unlisted_op
def string_concat(x: Value, y: Value) -> Value:
    """Concatenate the strings of x and y, element by element."""
    _require_strings(x, y)
    inputs = p.broadcast(x, y)
    return on_host("string_concat", np.add, inputs, STRING, inputs[0].shape)


@unlisted_op
def regex_full_match(x: Value, pattern: str) -> Value:
    """Whether the whole of each string matches a pattern in RE2's syntax."""
    _require_strings(x)
    compiled = compile_re2(pattern)

    def matches(strings: Array) -> Array:
        return shaped(map(compiled.matches, strings.flat), BOOL, strings.shape)

    return on_host("regex_full_match", matches, [x], BOOL, x.shape)


@unlisted_op
def string_split(x: Value, delimiter: str = "", maxsplit: int = -1) -> tuple[Value, Value]:
    """The parts of each string along a new last axis, padded with empty ones, and their number.

    Without a delimiter, runs of white space separate the parts.
    """
    _require_strings(x)

    def split(strings: Array) -> list[list[str]]:
        return [each.split(delimiter or None, maxsplit) for each in strings.flat]

    def parts(strings: Array) -> Array:
        rows = split(strings)
        width = max(map(len, rows), default=0)
        padded = (row + [""] * (width - len(row)) for row in rows)
        return shaped(padded, STRING, (*strings.shape, width))

    def counts(strings: Array) -> Array:
        return shaped(map(len, split(strings)), INT64, strings.shape)

    return (
        on_host("string_split", parts, [x], STRING, (*x.shape, None)),
        on_host("string_split", counts, [x], INT64, x.shape),
    )


_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


@unlisted_op
def string_normalize(
    x: Value,
    stopwords: Sequence[str] = (),
    is_case_sensitive: bool = False,
    case_change_action: str = "NONE",
) -> Value:
    """Drop the stop words from a row, and change its case. An empty result becomes [""]."""
    _require_strings(x)
    if x.ndim != 1 and not (x.ndim == 2 and guards.equal(x.shape[0], 1, assume=True)):
        raise ShapeError(f"it takes one row of strings, got {guards.show_shape(x.shape)}")
    if case_change_action not in _CASES:
        raise ArgumentError(f"the case must be one of {list(_CASES)}, got {case_change_action!r}")
    compared, changed = _CASES["NONE" if is_case_sensitive else "LOWER"], _CASES[case_change_action]
    dropped = set(map(compared, stopwords))

    def normalized(strings: Array) -> Array:
        kept = [changed(word) for word in strings.flat if compared(word) not in dropped]
        return shaped(kept or [""], STRING, (*strings.shape[:-1], -1))

    return on_host("string_normalize", normalized, [x], STRING, (*x.shape[:-1], None))


def _ngram_columns(
    pool: Sequence[Any], starts: Sequence[int], columns: Sequence[int]
) -> dict[tuple[Any, ...], int]:
    grams = []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
        if not 0 <= start <= end <= len(pool) or (end - start) % length:
            raise ArgumentError(f"ngram_counts do not divide the pool into {length}-grams")
        grams += [tuple(pool[at : at + length]) for at in range(start, end, length)]
    if len(grams) != len(columns) or min(columns, default=-1) < 0:
        raise ArgumentError(f"each of the pool's {len(grams)} n-grams needs an index from 0 on")
    return dict(zip(grams, columns, strict=True))


def _ngrams(row: Sequence[Any], lengths: range, max_skip: int) -> Iterator[tuple[Any, ...]]:
    for length in range(lengths.start, min(lengths.stop, len(row) + 1)):
        for step in range(1, min(max_skip, len(row)) + 2) if length > 1 else [1]:
            yield from zip(*(row[i * step :] for i in range(length)), strict=False)


@unlisted_op
def count_ngrams(
    x: Value,
    pool: Sequence[Any],
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
) -> Value:
    """How often each n-gram of the pool occurs in a row of strings or integers, as float32."""
    wanted = {STRING} if any(isinstance(item, str) for item in pool) else INTEGERS
    if x.dtype not in wanted:
        raise DTypeError(f"the pool does not hold {x.dtype}")
    if x.ndim not in (1, 2):
        raise ShapeError(f"it takes a row or a matrix, got {guards.show_shape(x.shape)}")
    if not ngram_counts or not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise ArgumentError("the lengths of n-grams must be from 1 on, and skips from 0 on")
    columns, width = _ngram_columns(pool, ngram_counts, ngram_indexes), max(ngram_indexes) + 1
    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)

    def counted(tokens: Array) -> Array:
        rows = np.atleast_2d(tokens).tolist()
        counts = np.zeros((len(rows), width), INT64)
        for totals, row in zip(counts, rows, strict=True):
            for gram in _ngrams(row, lengths, max_skip_count):
                if gram in columns:
                    totals[columns[gram]] += 1
        return counts.reshape(*tokens.shape[:-1], width)

    return on_host("count_ngrams", counted, [x], FLOAT32, (*x.shape[:-1], width))
