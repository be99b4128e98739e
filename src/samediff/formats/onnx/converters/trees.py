"""The tree ensembles of the domain ai.onnx.ml."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array
from samediff.core.errors import FormatError
from samediff.formats.onnx.converters import scores
from samediff.formats.onnx.converters.forests import MEMBER, MODES, Forest
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype
from samediff.graph_api.variable import Variable
from samediff.ops import indexing, logic, shapes

_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"


@dataclass(frozen=True)
class _Weights:
    """What leaves add to targets, as three columns. `shape` counts the leaves and the targets."""

    leaves: Array
    targets: Array
    amounts: Array
    shape: tuple[int, int]
    # The attribute that has the amounts, if they may be tuned.
    attribute: str | None

    def aggregated(self, node: OnnxNode, reached: Variable, function: str) -> Any:
        """Over the trees, in float64. A target to which no leaf adds gets 0."""
        (count, width), scope = self.shape, node.scope
        if ((self.targets < 0) | (self.targets >= width)).any() or not self.targets.size:
            raise FormatError(f"it needs weights, for targets from 0 to {width - 1}")
        name = self.attribute
        amounts = scope.parameter(self.amounts, name) if name else scope.constant(self.amounts)
        sign, is_sum = -1 if function == "MIN" else 1, function in ("AVERAGE", "SUM")
        places = self.leaves * width + self.targets
        if len(places) == count * width and (places == np.arange(len(places))).all():
            rows = indexing.gather(amounts.reshape(count, 1, width), reached, 0)
            each: Any = sign * in_dtype(rows, FLOAT64)
        else:
            entries, targets = (indexing.gather(x, reached, 0) for x in self._by_leaf())
            own = sign * in_dtype(indexing.gather(amounts, entries, 0), FLOAT64)
            is_target = targets[..., None] == np.arange(width, dtype=INT32)
            each = logic.where(is_target, own[..., None], 0 if is_sum else -math.inf)
        if is_sum:
            return each.sum((1, 2)) / (shapes.size_at(reached, 1) if function == "AVERAGE" else 1)
        return logic.where((best := each.max((1, 2))) == -math.inf, 0, sign * best)

    def _by_leaf(self) -> tuple[Array, Array]:
        """A row for each leaf: where its amounts are, and their targets, padded with -1."""
        order = np.flatnonzero(self.leaves >= 0)
        order = order[np.argsort(self.leaves[order], kind="stable")]
        leaves = self.leaves[order]
        columns = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
        shape = self.shape[0], int(columns.max(initial=0)) + 1
        limits.check_tensor(shape, INT32.itemsize, "the table of leaves")
        entries, targets = np.zeros(shape, INT32), np.full(shape, -1, INT32)
        entries[leaves, columns], targets[leaves, columns] = order, self.targets[order]
        return entries, targets


def _columns(node: OnnxNode, prefix: str, *names: str) -> list[Array]:
    """Attributes of one length. Each may be a tensor under a longer name."""
    found = []
    for name in (f"{prefix}_{x}" for x in names):
        tensor = node.take(f"{name}_as_tensor", None)
        found.append(np.ravel(node.take(name) if tensor is None else tensor))
    if len(set(map(len, found))) > 1:
        raise FormatError(f"the attributes that start with {prefix}_ must have one length")
    return found


def _nan_is_true(node: OnnxNode, count: int) -> Array:
    # How often each node is visited changes no result.
    node.ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
    flags = node.take("nodes_missing_value_tracks_true", [])[:count]
    return np.array([*flags, *[0] * (count - len(flags))], BOOL)


@converts("ai.onnx.ml.TreeEnsemble")
def _tree_ensemble(node: OnnxNode) -> Variable:
    sides = [f"{side}{what}" for side in ("true", "false") for what in ("nodeids", "leafs")]
    modes, features, splits, *links = _columns(
        node, "nodes", "modes", "featureids", "splits", *sides
    )
    roots = np.array(node.take("tree_roots"), INT64)
    if min(x.min(initial=0) for x in (roots, *links)) < 0:
        raise FormatError("a tree refers to a node that does not exist")
    children = (np.where(links[i + 1], -1 - links[i], links[i]) for i in (0, 2))
    # NaN ends each set.
    members = node.take("membership_values", np.zeros(0)).ravel()
    sets = [x[~np.isnan(x)] for x in np.split(members, np.flatnonzero(np.isnan(members)))]
    if len(sets) < len(owners := np.flatnonzero(modes == MEMBER).tolist()):
        raise FormatError("membership_values must have a set for each node that tests one")
    if_true, if_false = children
    nans, by_node = _nan_is_true(node, len(modes)), dict(zip(owners, sets, strict=False))
    forest = Forest(roots, modes, features, splits, if_true, if_false, nans, by_node)
    targets, amounts = _columns(node, "leaf", "targetids", "weights")
    shape = len(targets), node.take("n_targets")
    function, transform = node.take("aggregate_function", 1), node.take("post_transform", 0)
    if function not in range(len(_AGGREGATES)) or transform not in range(len(scores.TRANSFORMS)):
        raise FormatError("its aggregate_function or post_transform is unknown")
    x, weights = (
        node.input(0),
        _Weights(np.arange(len(targets)), targets, amounts, shape, "leaf_weights"),
    )
    total = weights.aggregated(node, forest.leaves(node, x), _AGGREGATES[function])
    return in_dtype(scores.transformed(total, scores.TRANSFORMS[transform]), x.dtype)


def _old_ensemble(node: OnnxNode, prefix: str, count: int) -> tuple[Variable, _Weights]:
    """The leaves reached, and their weights. Leaves are listed among the nodes, under ids."""
    links = "treeids", "nodeids", "truenodeids", "falsenodeids"
    trees, ids, true_ids, false_ids, features, splits, names = _columns(
        node, "nodes", *links, "featureids", "values", "modes"
    )
    known = {b"LEAF": -1} | {f"BRANCH_{name}".encode(): i for i, name in enumerate(MODES[:MEMBER])}
    if unknown := set(np.unique(names).tolist()) - known.keys():
        raise FormatError(f"a node has the unknown mode {min(unknown)!r}")
    modes = np.array([known[x] for x in names.tolist()], INT64)
    is_branch = modes >= 0
    places = np.where(is_branch, is_branch.cumsum() - 1, -(~is_branch).cumsum())
    keys = trees * 2**32 + ids
    order = np.argsort(keys)

    def find(tree_ids: Array, node_ids: Array) -> Array:
        wanted = tree_ids * 2**32 + node_ids
        found = order[np.searchsorted(keys, wanted, sorter=order) % max(len(keys), 1)]
        if (keys[found] != wanted).any():
            raise FormatError("a tree refers to a node that does not exist")
        result: Array = places[found]
        return result

    roots = places[np.unique(trees, return_index=True)[1]]
    if_true, if_false = (find(trees[is_branch], x[is_branch]) for x in (true_ids, false_ids))
    tests = modes[is_branch], features[is_branch], splits[is_branch]
    nans = _nan_is_true(node, len(modes))[is_branch]
    reached = Forest(roots, *tests, if_true, if_false, nans, {}).leaves(node, scores.rows_of(node))
    is_tensor = node.has(f"{prefix}_weights_as_tensor")
    *owners, targets, amounts = _columns(node, prefix, "treeids", "nodeids", "ids", "weights")
    name, shape = f"{prefix}_weights{'_as_tensor' * is_tensor}", (int((~is_branch).sum()), count)
    amounts = amounts if is_tensor else amounts.astype(FLOAT32)
    return reached, _Weights(-1 - find(*owners), targets, amounts, shape, name)


def _base_values(node: OnnxNode) -> Array:
    tensor = node.take("base_values_as_tensor", None)
    return np.ravel(node.take("base_values", []) if tensor is None else tensor).astype(FLOAT64)


@converts("ai.onnx.ml.TreeEnsembleRegressor")
def _regressor(node: OnnxNode) -> Variable:
    reached, weights = _old_ensemble(node, "target", node.take("n_targets"))
    function = choice(node, "aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    total, base = weights.aggregated(node, reached, function), _base_values(node)
    total = total + base if base.size else total
    return in_dtype(scores.transformed(total, scores.transform_of(node)), FLOAT32)


@converts("ai.onnx.ml.TreeEnsembleClassifier")
def _classifier(node: OnnxNode) -> Converted:
    labels, transform = scores.class_labels(node, "classlabels_int64s"), scores.transform_of(node)
    reached, weights = _old_ensemble(node, "class", len(labels))
    base = _base_values(node)
    if len(labels) != 2 or len(np.unique(weights.targets)) != 1:
        total = weights.aggregated(node, reached, "SUM")
        total = in_dtype(total + base if base.size else total, FLOAT32)
        return indexing.gather(labels, total.argmax(1)), scores.transformed(total, transform)
    # With two classes, exporters give only the second one's score, under either number.
    is_probability = bool((weights.amounts >= 0).all()) and transform != "LOGISTIC"
    # Runtimes tell probabilities by their signs, which tuning could change.
    name, shape = None if is_probability else weights.attribute, (weights.shape[0], 1)
    single = _Weights(weights.leaves, weights.targets * 0, weights.amounts, shape, name)
    total = single.aggregated(node, reached, "SUM")
    total = in_dtype(total + base[0] if base.size else total, FLOAT32)
    is_second = total[:, 0] > (0.5 if is_probability else 0)
    both = scores.both_classes(total, transform, is_probability=is_probability)
    return indexing.gather(labels, in_dtype(is_second, INT64)), both
