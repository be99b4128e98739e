"""Operators on strings, and the decoding of image files."""

from __future__ import annotations

import re

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import FLOAT32
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.host_ops import images, text
from samediff.formats.onnx.node import CONVERTERS, Converted, OnnxNode, converts
from samediff.formats.operands import choice
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic

# The languages whose letters change case in a way of their own: SpecialCasing.txt of Unicode.
_OWN_CASES = re.compile(r"(az|lt|tr)([-_.].*)?|(Azer|Lithuanian|Turkish).*", re.IGNORECASE)


CONVERTERS.update(
    ImageDecoder=lambda node: images.decode_image(node.input(0), node.take("pixel_format", "RGB")),
    RegexFullMatch=lambda node: text.regex_full_match(node.input(0), node.take("pattern")),
    StringConcat=lambda node: text.string_concat(*node.inputs),
)


@converts("StringSplit")
def _string_split(node: OnnxNode) -> Converted:
    return text.string_split(node.input(0), node.take("delimiter", ""), node.take("maxsplit", -1))


@converts("StringNormalizer")
def _string_normalizer(node: OnnxNode) -> Variable:
    if _OWN_CASES.fullmatch(locale := node.take("locale", "")):
        raise UnsupportedError(f"the locale {locale!r} is not supported")
    return text.string_normalize(
        node.input(0),
        node.take_strings("stopwords"),
        bool(node.take("is_case_sensitive", 0)),
        node.take("case_change_action", "NONE"),
    )


@converts("TfIdfVectorizer")
def _tf_idf_vectorizer(node: OnnxNode) -> Variable:
    words, numbers = node.take_strings("pool_strings"), node.take("pool_int64s", [])
    if bool(words) == bool(numbers):
        raise FormatError("it needs either pool_strings or pool_int64s")
    names = "ngram_counts ngram_indexes min_gram_length max_gram_length max_skip_count"
    settings = {name: node.take(name) for name in names.split()}
    counts = text.count_ngrams(node.input(0), words or numbers, **settings)
    mode, weights = choice(node, "mode", "TF", "IDF", "TFIDF"), node.take("weights", [])
    if mode == "IDF":
        counts = arithmetic.minimum(counts, 1)
    if not weights or mode == "TF":
        return counts
    columns = settings["ngram_indexes"]
    limits.current_usage().add_bytes((max(columns) + 1) * FLOAT32.itemsize)
    factors = np.ones(max(columns) + 1, FLOAT32)
    if len(weights) != len(columns):
        raise FormatError("it needs a weight for each n-gram")
    factors[columns] = weights
    if factors[columns].tolist() != weights:
        raise UnsupportedError("n-grams that share an index must have one weight")
    return counts * factors
