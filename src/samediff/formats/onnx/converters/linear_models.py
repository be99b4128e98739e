"""The linear models and support vector machines of the domain ai.onnx.ml."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import FLOAT32, INT64
from samediff.core.errors import FormatError
from samediff.formats.onnx.converters import scores
from samediff.formats.onnx.converters.scores import floats
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, iota
from samediff.graph_api import control
from samediff.graph_api.variable import Variable
from samediff.ops import activations, indexing, logic, lookups, shapes

# libsvm's bounds on a pairwise probability, and on the sweeps that couple them.
_LEAST_PROBABILITY, _MAX_SWEEPS = 1e-7, 100


def _matrix(values: Any, rows: int, name: str) -> Any:
    (count,) = values.shape
    if rows < 1 or not count or count % rows:
        raise FormatError(f"its {count} {name} do not make {rows} rows")
    return values.reshape(rows, -1)


def _learned(node: OnnxNode, name: str) -> Any:
    return node.scope.parameter(floats(node, name, []), name)


def _affine(node: OnnxNode, rows: int, intercepts: Variable) -> Any:
    weights = _matrix(_learned(node, "coefficients"), rows, "coefficients")
    product = in_dtype(scores.rows_of(node), FLOAT32) @ weights.T
    return product if intercepts.shape == (0,) else product + intercepts


@converts("ai.onnx.ml.LinearRegressor")
def _linear_regressor(node: OnnxNode) -> Converted:
    result = _affine(node, node.take("targets", 1), _learned(node, "intercepts"))
    return scores.transformed(result, scores.transform_of(node))


@converts("ai.onnx.ml.LinearClassifier")
def _linear_classifier(node: OnnxNode) -> Converted:
    # This says only how the model was trained.
    node.ignore("multi_class")
    labels, transform = scores.class_labels(node, "classlabels_ints"), scores.transform_of(node)
    intercepts = _learned(node, "intercepts")
    rows = intercepts.shape[0] or len(labels)
    result = _affine(node, rows, intercepts)
    if (rows, len(labels)) == (1, 2):
        label = indexing.gather(labels, in_dtype(result[:, 0] > 0, INT64))
        return label, scores.both_classes(result, transform, is_probability=True)
    return indexing.gather(labels, result.argmax(1)), scores.transformed(result, transform)


def _kernel_values(node: OnnxNode, count: int) -> Any:
    """The kernel of each row with each support vector."""
    kind = choice(node, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = node.take("kernel_params", None) or (0.0, 0.0, 0.0)
    vectors = _matrix(floats(node, "support_vectors"), count, "support_vectors")
    x = in_dtype(scores.rows_of(node), FLOAT32)
    if kind == "RBF":
        gaps = x[:, :, None] - vectors.T
        return np.exp((gaps * gaps).sum(1) * -gamma)
    products = x @ vectors.T
    if kind == "LINEAR":
        return products
    scaled = products * gamma + offset
    return scaled**degree if kind == "POLY" else np.tanh(scaled)


def _without_vectors(node: OnnxNode, rows: int) -> Any:
    node.ignore("kernel_type", "kernel_params", "support_vectors")
    return _affine(node, rows, _learned(node, "rho")[:1])


@converts("ai.onnx.ml.SVMRegressor")
def _svm_regressor(node: OnnxNode) -> Converted:
    if count := node.take("n_supports", 0):
        weights = _learned(node, "coefficients")[:, None]
        intercept = _learned(node, "rho")[:1]
        result = _kernel_values(node, count) @ weights + intercept
    else:
        result = _without_vectors(node, 1)
    if node.take("one_class", 0):
        result = logic.where(result > 0, np.float32(1), np.float32(-1))
    return scores.transformed(result, scores.transform_of(node))


@converts("ai.onnx.ml.SVMClassifier")
def _svm_classifier(node: OnnxNode) -> Converted:
    labels, transform = scores.class_labels(node, "classlabels_ints"), scores.transform_of(node)
    counts, classes = node.take("vectors_per_class", []), len(labels)
    slopes, shifts = floats(node, "prob_a", []), floats(node, "prob_b", [])
    if not sum(counts):
        result = _without_vectors(node, classes)
        return indexing.gather(labels, result.argmax(1)), scores.transformed(result, transform)
    if len(counts) != classes or classes < 2 or min(counts) < 0:
        raise FormatError("it needs two or more classes, and a count of vectors for each")
    kernels = _kernel_values(node, sum(counts))
    margins = kernels @ _pair_weights(node, counts) + _learned(node, "rho")
    firsts, seconds = np.triu_indices(classes, 1)
    winners = logic.where(margins > 0, firsts, seconds)
    votes = (winners[:, :, None] == iota(node, classes)).sum(1)
    label = indexing.gather(labels, votes.argmax(1))
    if slopes.size:
        chances = activations.sigmoid(-(margins * slopes + shifts))
        chances = chances.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return label, scores.transformed(_coupled(node, chances, classes), transform)
    if classes == 2:
        return label, scores.both_classes(margins, transform, is_probability=transform != "NONE")
    return label, scores.transformed(margins, transform)


def _pair_weights(node: OnnxNode, counts: list[int]) -> Any:
    """A column for each pair of classes, from libsvm's row for each other class."""
    coefficients = _matrix(_learned(node, "coefficients"), len(counts) - 1, "coefficients")
    shape = sum(counts), len(counts) * (len(counts) - 1) // 2
    limits.check_tensor(shape, INT64.itemsize, "the table of coefficients")
    rows, ends = np.full(shape, -1), np.cumsum([0, *counts])
    for column, (i, j) in enumerate(itertools.combinations(range(len(counts)), 2)):
        for own, row in (i, j - 1), (j, i):
            rows[ends[own] : ends[own + 1], column] = row
    return logic.where(rows < 0, 0, lookups.take_along_axis(coefficients.T, rows.clip(0), 1))


def _coupled(node: OnnxNode, chances: Any, classes: int) -> Any:
    """Probabilities from those of each pair: the second method of Wu, Lin and Weng (2004)."""
    pairs, upper = np.zeros((classes, classes), INT64), np.triu_indices(classes, 1)
    pairs[upper] = range(len(upper[0]))
    is_upper, is_own = np.triu(np.ones_like(pairs), 1) > 0, np.eye(classes, dtype=bool)
    each = indexing.gather(chances, pairs + pairs.T, 1)
    wins = logic.where(is_upper, each, logic.where(is_own, 0, 1 - each))
    diagonal = (wins * wins).sum(1)
    q = logic.where(is_own, diagonal[:, None], -wins * wins.transpose(0, 2, 1))

    def residuals(p: Variable) -> Any:
        product = (q * p[:, None]).sum(2)
        return product - (p * product).sum(1, keepdims=True)

    def is_open(p: Variable) -> Any:
        return abs(residuals(p)).max(1, keepdims=True) >= 0.005 / classes

    def improve(p: Variable, column: Variable) -> tuple[Any, list[Variable]]:
        change = logic.where(iota(node, classes) == column, -residuals(p) / diagonal, 0)
        return (p + change) / (1 + change.sum(1, keepdims=True)), []

    def sweep(count: Variable, p: Variable) -> list[Any]:
        swept, _ = control.add_scan(node.graph, improve, p, iota(node, classes), None, False, None)
        return [count + 1, logic.where(is_open(p), swept, p)]

    start = shapes.broadcast_to(np.float32(1 / classes), shapes.shape_of(diagonal))
    return control.add_while_loop(
        node.graph,
        lambda count, p: (count < _MAX_SWEEPS) & is_open(p).any(),
        sweep,
        [0, start],
        None,
    )[1]
