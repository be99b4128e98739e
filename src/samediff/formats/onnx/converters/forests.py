"""Lays the trees of an ensemble out for `tree_leaves`, which knows only the test `x <= split`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, INT32, Array
from samediff.core.errors import FormatError
from samediff.formats.host_ops.trees import tree_leaves
from samediff.formats.onnx.node import OnnxNode
from samediff.graph_api.variable import Variable

# The tests, in the standard's order.
MODES = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, MEMBER = range(len(MODES))


@dataclass(frozen=True)
class Forest:
    """The branch nodes of all trees. A root or child is a node's index, or -1 minus a leaf's."""

    roots: Array
    modes: Array
    features: Array
    splits: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    # The set of each node that tests for membership.
    sets: Mapping[int, Sequence[float]]

    def leaves(self, node: OnnxNode, x: Variable) -> Variable:
        """The leaf that each row reaches in each tree."""
        valid = (self.modes >= 0) & (self.modes <= MEMBER) & (self.features >= 0)
        if not valid.all() or self.features.max(initial=0) >= 2**30:
            raise FormatError("a node has an unknown mode or a feature out of range")
        nodes, splits = self._tests(FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
        order = _parents_first(self.roots, nodes[:, 1:])
        numbers = np.zeros(len(nodes), int)
        numbers[order] = range(len(order))
        for places in (roots := self.roots.copy()), nodes[:, 1:]:
            places[places >= 0] = numbers[places[places >= 0]]
        # Trees that are only leaves still need a table.
        order = order if len(order) else np.array([-1])
        tables = roots.astype(INT32), nodes[order].astype(INT32), splits[order]
        count = int(self.features.max(initial=0)) + 1
        found: Variable = tree_leaves(x, *map(node.scope.constant, tables), count)
        return found

    def _tests(self, dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
        """The nodes and splits. A test for equality takes two nodes for each value."""

        def below(splits: Array) -> Array:
            # Nothing is less than minus infinity, and nothing is at most NaN.
            return np.where(splits == -math.inf, math.nan, np.nextafter(splits, -math.inf))

        modes, splits = self.modes, self.splits.astype(dtype)
        splits = np.where((modes == _LT) | (modes == _GTE), below(splits), splits)
        is_swapped = (modes == _GTE) | (modes == _GT)
        codes = 2 * self.features + (self.nan_is_true != is_swapped)
        sides = np.where(is_swapped, (self.if_false, self.if_true), (self.if_true, self.if_false))
        nodes, added = np.column_stack([codes, *sides]), list[tuple[int, int, int, float]]()
        for i in np.flatnonzero(modes >= _EQ).tolist():
            values = np.unique(np.array(self.sets[i] if modes[i] == MEMBER else [splits[i]], dtype))
            step = -1 if modes[i] == _NEQ else 1
            inside, outside = (self.if_true[i], self.if_false[i])[::step]
            code, rest = 2 * self.features[i], outside
            for value, lower in zip(values[::-1], below(values[::-1]), strict=True):
                last = len(nodes) + len(added)
                added += [(code, outside, inside, lower), (code, last, rest, value)]
                rest = last + 1
            # The node itself only sends NaN on its way.
            for_nan = self.if_true[i] if self.nan_is_true[i] else outside
            nodes[i], splits[i] = (code, rest, for_nan), math.inf
        more = np.array([*added, (0, -1, -1, 0)], float)
        return np.vstack([nodes, more[:, :3].astype(int)]), np.append(
            splits, more[:, 3].astype(dtype)
        )


def _parents_first(roots: Array, children: Array) -> Array:
    """The nodes that the roots lead to: tree by tree, and within each by their depth."""
    count = len(children)
    if max(roots.max(initial=0), children.max()) >= count:
        raise FormatError("a tree refers to a node that does not exist")
    trees, depths = np.full(count, -1), np.zeros(count, int)
    level, owners = roots[roots >= 0], np.flatnonzero(roots >= 0)
    for depth in range(count + 1):
        if not level.size:
            reached = np.flatnonzero(trees >= 0)
            return reached[np.lexsort((depths[reached], trees[reached]))]
        # A node that several share comes after the last of them.
        np.maximum.at(trees, level, owners)
        depths[level] = depth
        level = np.unique(level)
        below, owners = children[level].ravel(), np.repeat(trees[level], 2)
        level, owners = below[below >= 0], owners[below >= 0]
        # Only in a cycle are nodes met again and again.
        if depth & (depth + 1) == 0 and depth > (trees >= 0).sum():
            break
    raise FormatError("a tree has a cycle")
