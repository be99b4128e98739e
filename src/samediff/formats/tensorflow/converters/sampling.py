"""Random ops with state. A seed makes their draws repeatable, but not TensorFlow's own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import FLOAT64, INT64
from samediff.formats.host_ops.seeds import seed_series
from samediff.formats.operands import in_dtype
from samediff.formats.tensorflow.converters.operands import length_of
from samediff.formats.tensorflow.converters.table import converts
from samediff.formats.tensorflow.node import Converted, TensorFlowNode
from samediff.graph_api.variable import Variable
from samediff.ops import activations, indexing, logic, ordering, shapes
from samediff.ops.sampling import continuous, discrete

_STANDARD = {
    "RandomUniform": continuous.uniform,
    "RandomStandardNormal": continuous.normal,
    "TruncatedNormal": continuous.normal_truncated,
}


_Sampler = Callable[[TensorFlowNode, Any], Any]
# An odd number with mixed bits, so that pairs of small seeds give different sums.
_GOLDEN = 0x9E3779B97F4A7C15


def _draws(*op_types: str) -> Callable[[_Sampler], _Sampler]:
    def register(converter: _Sampler) -> _Sampler:
        @converts(*op_types)
        def seeded(node: TensorFlowNode) -> Converted:
            node.ignore("S", "R")
            # Two zeros mean that there is no seed.
            start = (node.take("seed", 0) * _GOLDEN + node.take("seed2", 0)) % 2**64
            return converter(node, seed_series.add_to(node.graph, start) if start else None)

        return converter

    return register


def _shape_for_each(node: TensorFlowNode) -> Any:
    """The shape that is asked for, followed by that of the parameter."""
    return shapes.concat([node.input(0), shapes.shape_of(node.input(1))])


@_draws(*_STANDARD)
def _standard(node: TensorFlowNode, seed: Any) -> Converted:
    return _STANDARD[node.op_type](shape=node.input(0), dtype=node.take("dtype"), seed=seed)


@_draws("RandomUniformInt")
def _integers(node: TensorFlowNode, seed: Any) -> Variable:
    shape, low, high = map(node.input, range(3))
    return continuous.uniform(low, high, shape, dtype=low.dtype, seed=seed)


@_draws("RandomGamma")
def _gamma(node: TensorFlowNode, seed: Any) -> Variable:
    return continuous.gamma(node.input(1), shape=_shape_for_each(node), seed=seed)


@_draws("RandomPoisson", "RandomPoissonV2")
def _poisson(node: TensorFlowNode, seed: Any) -> Variable:
    dtype = node.take("dtype", INT64)
    return discrete.poisson(node.input(1), _shape_for_each(node), dtype=dtype, seed=seed)


@_draws("RandomShuffle")
def _shuffle(node: TensorFlowNode, seed: Any) -> Variable:
    x = node.input(0)
    if x.ndim == 0:
        return x
    keys = continuous.uniform.add_to(node.graph, shape=[length_of(x, 0)], seed=seed)
    return indexing.gather(x, ordering.argsort(keys))


@_draws("Multinomial")
def _multinomial(node: TensorFlowNode, seed: Any) -> Converted:
    logits = in_dtype(node.input(0), FLOAT64)
    weights = activations.softmax(logic.where(logic.is_finite(logits), logits, -math.inf))
    totals = weights.cumsum(1)[:, None, :]
    levels = continuous.uniform(shape=[length_of(logits, 0), node.input(1), 1], seed=seed)
    passed = totals[..., :-1] <= levels * totals[..., -1:]
    return passed.sum(2, dtype=node.take("output_dtype", INT64))
