"""Random distributions.

Parameters broadcast against one another, and to `shape` if that is given. A continuous draw has its
parameters' floating dtype, or float64, unless `dtype` says otherwise, and is differentiable in
them. An op draws new numbers in each call; given `seed=`, an integer or an integer tensor, it is a
pure function of that seed.
"""

import functools
from collections.abc import Callable
from typing import Any

from samediff.graph.graph import Graph
from samediff.graph_api import hints as _hints
from samediff.graph_api.op import Op
from samediff.graph_api.variable import Variable
from samediff.ops.sampling.choices import categorical, permutation
from samediff.ops.sampling.continuous import (
    exponential,
    gamma,
    log_normal,
    normal,
    normal_truncated,
    uniform,
)
from samediff.ops.sampling.discrete import bernoulli, binomial, poisson
from samediff.runtime.eager import EAGER_GRAPH

__all__ = [
    "bernoulli",
    "binomial",
    "categorical",
    "exponential",
    "gamma",
    "log_normal",
    "normal",
    "normal_truncated",
    "permutation",
    "poisson",
    "seed",
    "uniform",
]


def seed(value: int | None) -> None:
    """Seed the random ops that are called on arrays.

    Args:
        value: The seed. None makes the draws unpredictable.

    Examples:
        >>> samediff.random.seed(0)
        >>> first = samediff.random.uniform(shape=3)
        >>> samediff.random.seed(0)
        >>> np.array_equal(samediff.random.uniform(shape=3), first)
        True
    """
    EAGER_GRAPH.random_state.reseed(value)


class GraphRandom:
    """`sd.random`: the same functions, but they add a node even if no argument is a Variable."""

    def __init__(self, graph: Graph) -> None:
        def bound(op: Op[Any]) -> Callable[..., Variable]:
            return functools.wraps(op.definition.function)(functools.partial(op.add_to, graph))

        self._graph = graph
        self.bernoulli = bound(bernoulli)
        self.binomial = bound(binomial)
        self.categorical = bound(categorical)
        self.exponential = bound(exponential)
        self.gamma = bound(gamma)
        self.log_normal = bound(log_normal)
        self.normal = bound(normal)
        self.normal_truncated = bound(normal_truncated)
        self.permutation = bound(permutation)
        self.poisson = bound(poisson)
        self.uniform = bound(uniform)

    def seed(self, value: int | None) -> None:
        """Seed all of this graph's random ops.

        Args:
            value: The seed. None makes the draws unpredictable.
        """
        self._graph.random_state.reseed(value)


_hints.add_to_namespace(__name__)
