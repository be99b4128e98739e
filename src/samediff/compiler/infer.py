"""Result types while a graph is built: the op's definition is run on stand-in inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.autodiff import underivable_primitive
from samediff.compiler.expand import as_tuple, run_definition
from samediff.core import sizes
from samediff.core.dtypes import FLOATS
from samediff.core.errors import SameDiffError
from samediff.core.graph import Definition, StaticType, Tensor
from samediff.core.guards import Decisions
from samediff.core.origin import Origin
from samediff.primitives.value import Value, is_tracked

_TRIAL_RANKS = range(7)


@dataclass(frozen=True)
class Inferred:
    types: tuple[StaticType, ...]
    returns_tuple: bool
    underivable: str | None


def infer(
    definition: Definition, arguments: Mapping[str, Any], inputs: Sequence[Tensor], origin: Origin
) -> Inferred:
    """Check the inputs of an op as far as they are known, and give its result types."""
    shapes = [x.type.shape for x in inputs]
    if None not in shapes:
        return _trial(definition, arguments, inputs, origin, 0)

    # Definitions need ranks, so try several. What all the trials agree on is known.
    highest = max([*_TRIAL_RANKS, *(len(shape) for shape in shapes if shape)])
    trials, errors = [], []
    for rank in (*_TRIAL_RANKS, highest + 1):
        try:
            trials.append(_trial(definition, arguments, inputs, origin, rank))
        except SameDiffError as error:
            errors.append(error)
    if not trials:
        raise errors[-1]
    columns = zip(*(trial.types for trial in trials), strict=False)
    return Inferred(tuple(map(_agreed, columns)), trials[0].returns_tuple, trials[0].underivable)


def _trial(
    definition: Definition,
    arguments: Mapping[str, Any],
    inputs: Sequence[Tensor],
    origin: Origin,
    rank: int,
) -> Inferred:
    decisions = Decisions()
    with decisions.active():
        results = run_definition(
            definition, arguments, [_stand_in(x, rank) for x in inputs], origin
        )
    values = as_tuple(results)
    types = tuple(StaticType(x.dtype, None) if decisions.guessed else _type_of(x) for x in values)
    return Inferred(types, isinstance(results, tuple), underivable_primitive(values))


def _stand_in(tensor: Tensor, rank: int) -> Value:
    static = tensor.type
    if static.shape is None:
        return p.parameter(static.dtype, tuple(sizes.unknown() for _ in range(rank)))
    if tensor.kind == "constant" and tensor.array is not None and is_tracked(static.shape):
        return p.constant(tensor.array)
    if static.contents is not None:
        shape = [sizes.evaluate(size, {}) for size in static.shape]
        contents = np.array(static.contents, object).reshape(shape)
        return p.from_sizes(contents, static.dtype)
    return p.parameter(static.dtype, static.shape)


def _type_of(value: Value) -> StaticType:
    if value.contents is None or value.dtype in FLOATS or not is_tracked(value.shape):
        return StaticType(value.dtype, value.shape)
    return StaticType(value.dtype, value.shape, tuple(value.contents.ravel().tolist()))


def _agreed(types: Sequence[StaticType]) -> StaticType:
    first = types[0]
    shapes = [each.shape for each in types if each.shape is not None]
    if len(shapes) < len(types) or len(set(map(len, shapes))) > 1:
        return StaticType(first.dtype, None)
    shape = tuple(
        column[0] if len(set(column)) == 1 else sizes.unknown()
        for column in zip(*shapes, strict=True)
    )
    return StaticType(first.dtype, shape)
