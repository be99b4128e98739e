"""Layers that look integers, strings or the words of a text up in a vocabulary."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, INT64, STRING, Array, DType
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.host_ops.text import look_up
from samediff.formats.host_ops.words import split_words
from samediff.formats.keras.converters.preprocessing.categories import encode, output_mode
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers.axes import fixed_size
from samediff.formats.operands import choice, in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, logic, searching
from samediff.ops.checks import checked

_MODES = "int", "one_hot", "multi_hot", "count", "tf_idf"


@dataclass(frozen=True)
class _Vocabulary:
    """Ids start with the mask's, in the mode "int", and go on with those for unknown tokens."""

    mode: str
    mask_token: Any
    unknown_token: Any
    unknown_count: int
    # As the file lists them: with or without those two kinds.
    listed: list[Any]

    @property
    def first_unknown(self) -> int:
        return int(self.mask_token is not None and self.mode == "int")

    @property
    def specials(self) -> list[Any]:
        return [self.mask_token] * self.first_unknown + [self.unknown_token] * self.unknown_count

    @property
    def tokens(self) -> list[Any]:
        count = len(self.specials)
        return self.listed[count:] if self.listed[:count] == self.specials else self.listed


def _listed_tokens(layer: KerasLayer, dtype: DType) -> list[Any]:
    """A vocabulary that was given is in the configuration, and one from `adapt` beside it."""
    layer.ignore("vocabulary_dtype", "vocabulary_size", "has_input_vocabulary")
    given, read_member = layer.take("vocabulary", None), layer.conversion.file.read_member
    if isinstance(given, list | tuple | np.ndarray):
        return list(given)
    if read_member is not None:
        encoding = choice(layer, "encoding", "utf-8")
        lines = read_member(f"assets/{layer.spec.group}vocabulary.txt").decode(encoding)
        tokens = lines.replace("\r\n", "\n").split("\n")
        return tokens if dtype == STRING else list(map(int, tokens))
    raise UnsupportedError("an .h5 file lacks an adapted vocabulary; save the model as .keras")


def _positions(x: Variable, tokens: Array) -> Variable:
    """Where each element is among the tokens, or -1."""
    if x.dtype == STRING:
        return look_up(x, tokens)
    order = np.argsort(tokens)
    places = searching.searchsorted(tokens[order], x).clip(max=len(tokens) - 1)
    is_known = indexing.gather(tokens[order], places) == x
    return logic.where(is_known, indexing.gather(order, places), -1)


def _ids(x: Variable, vocabulary: _Vocabulary) -> Variable:
    """A mask token gets 0 in the mode "int", and otherwise -1, which counts for nothing."""
    masks = [] if vocabulary.mask_token is None else [vocabulary.mask_token]
    found = _positions(x, np.array([*masks, *vocabulary.tokens], x.dtype))
    ids = found + (len(vocabulary.specials) - len(masks))
    ids = logic.where(found == 0, vocabulary.first_unknown - 1, ids) if masks else ids
    if (count := vocabulary.unknown_count) == 0:
        return checked(ids, (found >= 0).all(), "a token is not in the vocabulary")
    if count > 1 and x.dtype == STRING:
        raise UnsupportedError("num_oov_indices above 1 needs FarmHash, which is not supported")
    return logic.where(found < 0, vocabulary.first_unknown + (x % count if count > 1 else 0), ids)


def _idf_weights(layer: KerasLayer, vocabulary: _Vocabulary, depth: int) -> Variable:
    given = layer.take("idf_weights", None)
    if layer.stored_weights:
        return layer.weight("idf_weights", (depth,), trainable=False)
    if given is None:
        raise FormatError("the file lacks its idf_weights")
    # Unknown tokens that have no weights of their own get the mean.
    missing = len(vocabulary.specials) + len(vocabulary.tokens) - len(given)
    weights = np.array([np.mean(given)] * missing + list(given), FLOAT32)
    return add_constant(layer.graph, np.pad(weights, (0, depth - len(weights))), "idf_weights")


def _looked_up(layer: KerasLayer, x: Variable, vocabulary: _Vocabulary) -> Variable:
    ids, mode, most = _ids(x, vocabulary), vocabulary.mode, layer.take("max_tokens", None)
    depth = len(vocabulary.specials) + len(vocabulary.tokens)
    depth = most if layer.take("pad_to_max_tokens", False) else depth
    if mode == "tf_idf":
        return encode(ids, "count", depth, FLOAT32) * _idf_weights(layer, vocabulary, depth)
    layer.ignore("idf_weights")
    dtype = INT64 if layer.version.major >= 3 else layer.dtype
    return ids if mode == "int" else encode(ids, mode, depth, dtype)


@converts("IntegerLookup", "StringLookup")
def _lookup(layer: KerasLayer) -> Variable:
    dtype = STRING if layer.op_type == "StringLookup" else INT64
    choice(layer, "oov_method", "floormod")
    layer.ignore("encoding", "salt")  # the salt is for hashing
    vocabulary = _Vocabulary(
        output_mode(layer, *_MODES),
        *(layer.take("mask_token", None), layer.take("oov_token"), layer.take("num_oov_indices")),
        _listed_tokens(layer, dtype),
    )
    if not layer.take("invert", False):
        return _looked_up(layer, in_dtype(layer.input(0), dtype), vocabulary)
    layer.ignore("max_tokens", "pad_to_max_tokens", "idf_weights")
    table = np.array([*vocabulary.specials, *vocabulary.tokens, vocabulary.unknown_token], dtype)
    ids, last = in_dtype(layer.input(0), INT64), len(table) - 1
    return indexing.gather(table, logic.where((ids < 0) | (ids > last), last, ids))


@converts("TextVectorization")
def _text_vectorization(layer: KerasLayer) -> Variable:
    mode, length = output_mode(layer, *_MODES), layer.take("output_sequence_length", None)
    standardize, split = (layer.take(key, None) for key in ("standardize", "split"))
    if standardize not in (None, "lower", "strip_punctuation", "lower_and_strip_punctuation"):
        raise UnsupportedError("its standardize is the user's own code, which is not run")
    if split not in ("whitespace", "character"):
        raise UnsupportedError("split must be whitespace or character")
    if layer.take("ragged", False) or mode == "one_hot":
        raise UnsupportedError("a ragged result is not supported")
    ngrams, x = layer.take("ngrams", None) or 1, layer.input(0)
    layer.ignore("encoding")
    words = split_words(
        x[..., 0] if rank_of(x) > 1 and fixed_size(x, -1) == 1 else x,
        lowers="lower" in (standardize or ""),
        strips_punctuation="strip" in (standardize or ""),
        by_character=split == "character",
        ngrams=tuple(range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams),
        length=length,
    )
    return _looked_up(
        layer, words, _Vocabulary(mode, "", "[UNK]", 1, _listed_tokens(layer, STRING))
    )
