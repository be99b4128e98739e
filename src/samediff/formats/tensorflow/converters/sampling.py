"""Random ops with state. A seed makes their draws repeatable, but not TensorFlow's own."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INT64
from samediff.formats import draws
from samediff.formats.host_ops.seeds import seed_series
from samediff.formats.tensorflow.node import Converted, TensorFlowNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import shapes
from samediff.ops.sampling import continuous, discrete

_STANDARD = {
    "RandomUniform": continuous.uniform,
    "RandomStandardNormal": continuous.normal,
    "TruncatedNormal": continuous.normal_truncated,
}


# An odd number with mixed bits, so that pairs of small seeds give different sums.
_GOLDEN = 0x9E3779B97F4A7C15


def _seed(node: TensorFlowNode) -> Any:
    """The `seed=` for a random op."""
    node.ignore("S", "R")
    # Two zeros mean that there is no seed.
    start = (node.take("seed", 0) * _GOLDEN + node.take("seed2", 0)) % 2**64
    return seed_series.add_to(node.graph, start) if start else None


def _shape_for_each(node: TensorFlowNode) -> Any:
    """The shape that is asked for, followed by that of the parameter."""
    return shapes.concat([node.input(0), shapes.shape_of(node.input(1))])


@converts(*_STANDARD)
def _standard(node: TensorFlowNode) -> Converted:
    return _STANDARD[node.op_type](shape=node.input(0), dtype=node.take("dtype"), seed=_seed(node))


@converts("RandomUniformInt")
def _integers(node: TensorFlowNode) -> Variable:
    shape, low, high = map(node.input, range(3))
    return continuous.uniform(low, high, shape, dtype=low.dtype, seed=_seed(node))


@converts("RandomGamma")
def _gamma(node: TensorFlowNode) -> Variable:
    return continuous.gamma(node.input(1), shape=_shape_for_each(node), seed=_seed(node))


@converts("RandomPoisson", "RandomPoissonV2")
def _poisson(node: TensorFlowNode) -> Variable:
    seed, dtype = _seed(node), node.take("dtype", INT64)
    return discrete.poisson(node.input(1), _shape_for_each(node), dtype=dtype, seed=seed)


@converts("RandomShuffle")
def _shuffle(node: TensorFlowNode) -> Variable:
    return draws.shuffled(node.input(0), _seed(node))


@converts("Multinomial")
def _multinomial(node: TensorFlowNode) -> Converted:
    dtype = node.take("output_dtype", INT64)
    return draws.multinomial(node.input(0), node.input(1), dtype, _seed(node))
