"""The regularisers and the constraints that layers have among their settings."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from samediff.core.errors import UnsupportedError
from samediff.formats.constants import add_constant
from samediff.formats.keras.compiling.dialects import EPSILON, Dialect, KerasObject
from samediff.formats.keras.importer import Importer
from samediff.formats.keras.specs import LayerSpec
from samediff.formats.layers.axes import fixed_size
from samediff.formats.layers.normalisation import unit_length
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, shapes
from samediff.training import Constraint, NonNegative, NormConstraint, WeightGroup

# They hand an activity regulariser on to layers within them, or call those in their own way.
_WITH_INNER_ACTIVITY = "GroupedQueryAttention", "MultiHeadAttention", "TimeDistributed"


def _settings(importer: Importer, suffix: str) -> Iterator[tuple[LayerSpec, Variable, KerasObject]]:
    """Each weight whose layer has such a setting for it: "kernel_regularizer" for "kernel"."""
    for spec, weights in importer.weights.items():
        for name, weight in weights.items():
            stem = name.rpartition("/")[2].removesuffix("_kernel")
            stem = "depthwise" if stem == "kernel" and spec.kind.startswith("Depthwise") else stem
            # Keras 1 has the name of a kernel for an embedding's table.
            is_older = stem == "embeddings" and importer.file.version.major < 2
            if entry := spec.config.get(f"{'kernel' if is_older else stem}_{suffix}"):
                yield spec, weight, KerasObject(importer.graph, entry)


def add_regularization(importer: Importer) -> list[Variable]:
    """The sum of all penalties, named "regularization", if there are any."""
    dialect, name = Dialect.of(importer.file), importer.free_name("regularization")
    with importer.graph.scope(name):
        terms = [
            _penalty(regularizer, weight)
            for _, weight, regularizer in _settings(importer, "regularizer")
            if weight.kind == "variable" or not dialect.is_keras_3
        ]
        terms += _activity_penalties(importer, dialect)
        if not terms:
            return []
        return [shapes.identity(functools.reduce(operator.add, terms)).rename(name)]


def _activity_penalties(importer: Importer, dialect: Dialect) -> Iterator[Variable]:
    for layer, results in importer.calls:
        entry, within = layer.config.get("activity_regularizer"), layer.spec.walk()
        if layer.op_type in _WITH_INNER_ACTIVITY and any(
            x.config.get("activity_regularizer") for x in within
        ):
            raise UnsupportedError(f"the activity regulariser of {layer.name!r} is not supported")
        if layer.op_type == "ActivityRegularization":
            entry = {"name": "L1L2", **{key: layer.config.get(key) for key in ("l1", "l2")}}
        for x in results if entry else ():
            penalty = _penalty(KerasObject(importer.graph, entry), x)
            if dialect.averages_activity:
                penalty = penalty / shapes.size_at(x, 0).astype(x.dtype)
            yield penalty


def _penalty(regularizer: KerasObject, x: Variable) -> Variable:
    if regularizer.op_type in ("L1", "L2", "L1L2", "L1L2Regularizer"):
        l1, l2 = regularizer.take("l1", 0.0), regularizer.take("l2", 0.0)
        squares = l2 * arithmetic.square(x).sum()
        return l1 * abs(x).sum() + squares if l1 else squares
    if regularizer.op_type == "OrthogonalRegularizer" and x.ndim == 2:
        rows = x if regularizer.take("mode", "rows") == "rows" else x.transpose()
        rows, count = unit_length(rows, 1, EPSILON**2), fixed_size(rows, 0) or 0
        apart = add_constant(regularizer.graph, 1 - np.eye(count, dtype=x.dtype))
        total = abs(rows @ rows.transpose() * apart).sum()
        return regularizer.take("factor", 0.01) * total / (count * (count - 1))
    raise UnsupportedError(f"the regulariser {regularizer.name!r} is not supported")


def constraint_groups(importer: Importer) -> list[WeightGroup]:
    names: dict[Constraint, list[str]] = {}
    for spec, weight, setting in _settings(importer, "constraint"):
        constraint = _constraint(setting)
        is_moved = importer.file.version.major < 2 and spec.kind.startswith("Conv")
        is_plain = spec.config.get("data_format") == "channels_last"
        if isinstance(constraint, NormConstraint) and is_moved and not is_plain:
            raise UnsupportedError(f"the constraint of {weight.name!r} is for another layout")
        names.setdefault(constraint, []).append(weight.name)
    return [WeightGroup(own, constraints=constraint) for constraint, own in names.items()]


def _constraint(setting: KerasObject) -> Constraint:
    def take(name: str, older: str, default: float) -> Any:
        return setting.take(name, setting.take(older, default))

    match setting.op_type:
        case "NonNeg":
            return NonNegative()
        case "MaxNorm":
            bounds = 0, take("max_value", "m", 2)
        case "MinMaxNorm":
            bounds = take("min_value", "low", 0), take("max_value", "high", 1)
        case "UnitNorm":
            bounds = 1, 1
        case _:
            raise UnsupportedError(f"the constraint {setting.name!r} is not supported")
    axis, rate = setting.config.get("axis", 0), setting.take("rate", 1)
    return NormConstraint(*bounds, axis=axis, rate=rate, epsilon=EPSILON)
