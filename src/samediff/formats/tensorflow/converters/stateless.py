"""Stateless random ops, whose values are TensorFlow's own: they follow from the seed alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, UINT64, DType, limits_of
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.operands import in_dtype, iota
from samediff.formats.tensorflow.converters.operands import Extent, fixed
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, shapes, special, trigonometry

_WORD = 2**32 - 1
# Philox-4x32-10 (Salmon et al., 2011).
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_SCRAMBLING_KEY = (0x3EC8F720, 0x02461E29)
# TensorFlow's numbers for Philox, and for the device's choice, which on a CPU is Philox.
_PHILOX, _AUTOMATIC = 1, 3


def _philox(key: Sequence[Any], counter: Sequence[Any]) -> list[Any]:
    """Four words from two and four. Each has 32 bits, and is held in a uint64."""
    a, b, c, d = counter
    for _ in range(10):
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, c = (second >> 32) ^ b ^ key[0], (first >> 32) ^ d ^ key[1]
        b, d = second & _WORD, first & _WORD
        key = [(word + step) & _WORD for word, step in zip(key, _KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _words(*halves: Any) -> list[Any]:
    return [word for x in halves for word in (x & _WORD, x >> 32)]


def _key_and_counter(seed: Variable) -> tuple[Any, Any]:
    wide = seed.astype(UINT64)
    a, b, c, d = _philox(_SCRAMBLING_KEY, _words(wide[0], wide[1]))
    return shapes.stack([a | b << 32]), shapes.stack([np.zeros((), UINT64), c | d << 32])


def _stream(node: TensorFlowNode, count: Extent) -> Any:
    """The first `count` words of the node's generator."""
    if not node.op_type.endswith("V2"):
        key, counter = _key_and_counter(node.input(1))
    elif fixed(node, 3) in (_PHILOX, _AUTOMATIC):
        key, counter = node.input(1), node.input(2)
    else:
        raise UnsupportedError("the only random algorithm is Philox")
    low = counter[0] + iota(node, (count + 3) // 4, UINT64)
    high = counter[1] + (low < counter[0]).astype(UINT64)
    return shapes.stack(_philox(_words(key[0]), _words(low, high)), 1).flatten()[:count]


def _patterns(node: TensorFlowNode, count: Extent, dtype: DType) -> Any:
    """For each element, one word; or two, if it has 64 bits."""
    if dtype.itemsize < 8:
        return _stream(node, count)
    low, high = shapes.unstack(_stream(node, count * 2).reshape(count, 2), 1, 2)
    return low << 32 | high if dtype == FLOAT64 else low | high << 32


def _units(node: TensorFlowNode, count: Extent, dtype: DType) -> Any:
    """Uniform on [0, 1): the lowest bits of each pattern, as a fraction."""
    levels = 2 ** int(limits_of(dtype).nmant)
    return ((_patterns(node, count, dtype) & (levels - 1)) / levels).astype(dtype)


def _count(node: TensorFlowNode) -> Variable:
    return node.input(0).prod()


def _float_type(node: TensorFlowNode) -> DType:
    dtype: DType = node.take("dtype", FLOAT32)
    if dtype not in FLOATS:
        raise FormatError(f"the dtype must be floating, got {dtype}")
    return dtype


@converts("StatelessRandomGetKeyCounter")
def _get_key_and_counter(node: TensorFlowNode) -> Converted:
    return _key_and_counter(node.input(0))


@converts("StatelessRandomGetAlg")
def _get_algorithm(node: TensorFlowNode) -> Any:
    return np.array(_PHILOX, INT32)


@converts("StatelessRandomGetKeyCounterAlg")
def _get_all(node: TensorFlowNode) -> Converted:
    return *_key_and_counter(node.input(0)), np.array(_PHILOX, INT32)


@converts("StatelessRandomUniform", "StatelessRandomUniformV2")
def _uniform(node: TensorFlowNode) -> Variable:
    return _units(node, _count(node), _float_type(node)).reshape(node.input(0))


@converts("StatelessRandomNormal", "StatelessRandomNormalV2")
def _normal(node: TensorFlowNode) -> Variable:
    """Box and Muller (1958): each pair of uniform draws gives two normal ones."""
    count, dtype = _count(node), _float_type(node)
    pairs = (count + 1) // 2
    units = _units(node, pairs * 2, FLOAT64 if dtype == FLOAT64 else FLOAT32).reshape(pairs, 2)
    radius = arithmetic.sqrt(special.log(units[:, :1].clip(1e-7)) * -2)
    angle = units[:, 1] * (2 * math.pi)
    draws = radius * shapes.stack([trigonometry.sin(angle), trigonometry.cos(angle)], 1)
    return in_dtype(draws.flatten()[:count].reshape(node.input(0)), dtype)


@converts("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def _integers(node: TensorFlowNode) -> Variable:
    low, high, dtype = node.input(-2), node.input(-1), node.take("dtype")
    span = (in_dtype(high, INT64) - low).astype(UINT64)
    return low + (_patterns(node, _count(node), dtype) % span).astype(dtype).reshape(node.input(0))


@converts("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2")
def _any_integers(node: TensorFlowNode) -> Variable:
    dtype = node.take("dtype", UINT64)
    return _patterns(node, _count(node), dtype).astype(dtype).reshape(node.input(0))
