"""Random ops with state. They draw from the graph's own generator, whatever their seeds."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import (
    FLOAT64,
    INT64,
)
from samediff.formats.operands import in_dtype
from samediff.formats.tensorflow.converters.operands import length_of
from samediff.formats.tensorflow.converters.table import Converter, converts
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.ops import (
    activations,
    indexing,
    logic,
    ordering,
    shapes,
)
from samediff.ops.sampling import continuous, discrete

_STANDARD = {
    "RandomUniform": continuous.uniform,
    "RandomStandardNormal": continuous.normal,
    "TruncatedNormal": continuous.normal_truncated,
}


def _draws(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        @converts(*op_types)
        def unseeded(node: TensorFlowNode) -> Any:
            node.ignore("seed", "seed2", "S", "R")
            return converter(node)

        return converter

    return register


def _shape_for_each(node: TensorFlowNode) -> Any:
    """The shape that is asked for, followed by that of the parameter."""
    return shapes.concat([node.input(0), shapes.shape_of(node.input(1))])


@_draws(*_STANDARD)
def _standard(node: TensorFlowNode) -> Any:
    return _STANDARD[node.op_type](shape=node.input(0), dtype=node.take("dtype"))


@_draws("RandomUniformInt")
def _integers(node: TensorFlowNode) -> Any:
    shape, low, high = map(node.input, range(3))
    return continuous.uniform(low, high, shape, dtype=low.dtype)


@_draws("RandomGamma")
def _gamma(node: TensorFlowNode) -> Any:
    return continuous.gamma(node.input(1), shape=_shape_for_each(node))


@_draws("RandomPoisson", "RandomPoissonV2")
def _poisson(node: TensorFlowNode) -> Any:
    dtype = node.take("dtype", INT64)
    return discrete.poisson(node.input(1), _shape_for_each(node), dtype=dtype)


@_draws("RandomShuffle")
def _shuffle(node: TensorFlowNode) -> Any:
    x = node.input(0)
    if x.ndim == 0:
        return x
    keys = continuous.uniform.add_to(node.graph, shape=[length_of(x, 0)])
    return indexing.gather(x, ordering.argsort(keys))


@_draws("Multinomial")
def _multinomial(node: TensorFlowNode) -> Any:
    logits = in_dtype(node.input(0), FLOAT64)
    weights = activations.softmax(logic.where(logic.is_finite(logits), logits, -math.inf))
    totals = weights.cumsum(1)[:, None, :]
    levels = continuous.uniform(shape=[length_of(logits, 0), node.input(1), 1])
    passed = totals[..., :-1] <= levels * totals[..., -1:]
    return passed.sum(2, dtype=node.take("output_dtype", INT64))
