"""TreeEnsemble of the domain ai.onnx.ml. Each row walks all the trees, a level at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, FLOAT64, INT64, Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.operands import in_dtype, iota
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, logic, lookups, shapes

# By `nodes_modes`. The last mode, which follows these, tests for membership of a set.
_TESTS = (logic.lte, logic.lt, logic.gte, logic.gt, logic.eq, logic.neq)
_AVERAGE, _SUM, _MIN, _MAX = range(4)
_TRANSFORMS = {0: "identity", 1: "softmax", 2: "sigmoid"}


class _Forest:
    """The trees as arrays. A `place` is the index of a branch node, or -1 minus that of a leaf."""

    def __init__(self, node: OnnxNode) -> None:
        self._node = node
        self._modes = node.take("nodes_modes").ravel()
        self._features, self._splits = self._column("featureids"), self._column("splits")
        self._missing = self._column("missing_value_tracks_true", [0] * len(self._modes))
        self._next = [self._places("true"), self._places("false")]
        self._roots = np.array(node.take("tree_roots"), INT64)
        self._members = self._sets(node.take("membership_values", np.zeros(0)).ravel())
        # How often each node is visited, which changes no result.
        node.take("nodes_hitrates", None)
        if self._modes.max(initial=0) > len(_TESTS) or self._features.min(initial=0) < 0:
            raise FormatError("a node has an unknown mode or a negative feature")

    def _column(self, name: str, *default: Any) -> Array:
        column = np.ravel(self._node.take(f"nodes_{name}", *default))
        if len(column) != len(self._modes):
            raise FormatError(f"nodes_{name} must have an element for each node")
        return column

    def _places(self, side: str) -> Array:
        numbers = self._column(f"{side}nodeids")
        if numbers.min(initial=0) < 0:
            raise FormatError(f"nodes_{side}nodeids must not be negative")
        return np.where(self._column(f"{side}leafs"), -1 - numbers, numbers)

    def _sets(self, values: Array) -> Array:
        """A row for each node, padded with NaN, which also ends each set in the file."""
        owners = np.flatnonzero(self._modes == len(_TESTS))
        sets = [x[~np.isnan(x)] for x in np.split(values, np.flatnonzero(np.isnan(values)))]
        if len(sets) < len(owners):
            raise FormatError("membership_values must have a set for each node that tests one")
        table = np.full((len(self._modes), max(map(len, sets))), np.nan, values.dtype)
        for owner, members in zip(owners, sets, strict=False):
            table[owner, : len(members)] = members
        return table

    def _depth(self) -> int:
        level, count = self._roots, len(self._modes)
        for depth in range(count + 1):
            if not level.size:
                return depth
            if not 0 <= level.min() <= level.max() < count:
                break
            reached = np.unique([side[level] for side in self._next])
            level = reached[reached >= 0]
        raise FormatError("a tree has a cycle, or refers to a node that does not exist")

    def leaves(self, x: Variable) -> Any:
        """The leaf that each row reaches in each tree."""
        stored = self._node.scope.constant
        modes, features, splits, members, if_true, if_false = map(
            stored, (self._modes, self._features, self._splits, self._members, *self._next)
        )
        missing = stored(self._missing.astype(BOOL))
        place: Any = iota(x, shapes.size_at(x, 0))[:, None] * 0 + self._roots
        for _ in range(self._depth()):
            at = logic.where(place < 0, 0, place)
            value = lookups.take_along_axis(x, features[at], 1)
            passes = (value[..., None] == members[at]).any(-1)
            for mode in np.unique(self._modes[self._modes < len(_TESTS)]).tolist():
                passes = logic.where(modes[at] == mode, _TESTS[mode](value, splits[at]), passes)
            passes = logic.where(logic.is_nan(value), missing[at], passes)
            place = logic.where(place < 0, place, logic.where(passes, if_true[at], if_false[at]))
        return -1 - place


def _aggregated(weights: Any, contributes: Any, function: int) -> Any:
    """Aggregate over the trees, which are axis 1. A target that no leaf contributes to gets 0."""
    if function in (_AVERAGE, _SUM):
        contributions = logic.where(contributes, weights, 0)
        return contributions.sum(1) if function == _SUM else contributions.mean(1)
    if function not in (_MIN, _MAX):
        raise FormatError(f"{function} is not an aggregate_function")
    sign = 1 if function == _MAX else -1
    best = sign * logic.where(contributes, sign * weights, -math.inf).max(1)
    return logic.where(contributes.any(1), best, 0)


@converts("ai.onnx.ml.TreeEnsemble")
def _tree_ensemble(node: OnnxNode) -> Variable:
    x, transform = node.input(0), node.take("post_transform", 0)
    if transform not in _TRANSFORMS:
        raise UnsupportedError(f"the post_transform {transform} is not supported")
    leaves = _Forest(node).leaves(x)
    weights = indexing.gather(node.take("leaf_weights").ravel(), leaves, 0)
    targets, count = np.array(node.take("leaf_targetids"), INT64), node.take("n_targets")
    if ((targets < 0) | (targets >= count)).any():
        raise FormatError(f"leaf_targetids must be from 0 to {count - 1}")
    contributes = indexing.gather(targets, leaves, 0)[..., None] == iota(x, count)
    function = node.take("aggregate_function", _SUM)
    scores = _aggregated(in_dtype(weights, FLOAT64)[..., None], contributes, function)
    return in_dtype(execute(_TRANSFORMS[transform], scores), x.dtype)
