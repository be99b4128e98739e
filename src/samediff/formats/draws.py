"""Random ops that several formats have and the catalogue lacks."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import FLOAT64, DType
from samediff.formats.operands import in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import activations, indexing, logic, ordering, shapes
from samediff.ops.sampling import continuous


def shuffled(x: Variable, seed: Any = None) -> Variable:
    """The rows of x in a random order."""
    if x.ndim == 0:
        return x
    keys = continuous.uniform.add_to(x.tensor.graph, shape=[shapes.size_at(x, 0)], seed=seed)
    return indexing.gather(x, ordering.argsort(keys))


def multinomial(logits: Variable, count: Variable, dtype: DType, seed: Any = None) -> Any:
    """`count` classes for each row of logits."""
    logits = in_dtype(logits, FLOAT64)
    weights = activations.softmax(logic.where(logic.is_finite(logits), logits, -math.inf))
    totals = weights.cumsum(1)[:, None, :]
    levels = continuous.uniform(shape=[shapes.size_at(logits, 0), count, 1], seed=seed)
    passed = totals[..., :-1] <= levels * totals[..., -1:]
    return passed.sum(2, dtype=dtype)
