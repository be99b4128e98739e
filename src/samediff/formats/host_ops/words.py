"""Splits texts into words, as Keras's TextVectorization does."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence

import numpy as np

from samediff.core.dtypes import STRING, Array
from samediff.core.errors import DTypeError
from samediff.formats.host_ops.steps import on_host, unlisted_op
from samediff.primitives import Value

# TensorFlow knows only ASCII's capitals, punctuation and white space.
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_WORD = re.compile(r"\S+", re.ASCII)


@unlisted_op
def split_words(
    x: Value,
    *,
    lowers: bool,
    strips_punctuation: bool,
    by_character: bool,
    ngrams: Sequence[int],
    length: int | None,
) -> Value:
    """Each text's n-grams, for each n in turn, padded with "" or cut to `length` or the most."""
    if x.dtype != STRING or x.ndim != 1:
        raise DTypeError(f"it takes a vector of strings, got {x.dtype} of rank {x.ndim}")

    def terms(text: str) -> list[str]:
        text = text.translate(_LOWER) if lowers else text
        text = text.translate(_NO_PUNCTUATION) if strips_punctuation else text
        words = list(text) if by_character else _WORD.findall(text)
        return [" ".join(words[k : k + n]) for n in ngrams for k in range(len(words) - n + 1)]

    def table(texts: Array) -> Array:
        rows = [terms(text)[:length] for text in texts.tolist()]
        width = max(map(len, rows), default=0) if length is None else length
        found = np.full((len(rows), width), "", STRING)
        for row, own in zip(found, rows, strict=True):
            row[: len(own)] = own
        return found

    return on_host("split_words", table, [x], STRING, (x.shape[0], length))
