"""Reductions of two tensors, and the ops of t-SNE."""

import numpy as np

import samediff
from nd4j.case import Case, uniform
from nd4j.cases import reduction_faults as faults
from nd4j.jvm import java
from samediff import math

X, Y = uniform(2, 2, 3, 4, low=0.1)
WHOLE = np.int32([[3, 7, 0, 2], [0, 5, 1, 4]]), np.int32([[3, 1, 0, 6], [2, 5, 1, 4]])
DISTANCES = {
    "cosineDistance": math.cosine_distance,
    "cosineSimilarity": math.cosine_similarity,
    "euclideanDistance": math.euclidean_distance,
    "manhattanDistance": math.manhattan_distance,
    "jaccardDistance": math.jaccard_distance,
    "hammingDistance": math.hamming_distance,
    "dot": samediff.dot,
}


def distance(name, label, inputs, axes=(), keep=False, *, in_java=True, **more):
    def theirs(sd, x, y):
        if name == "dot":
            return sd.dot(x, y, list(axes))
        return getattr(sd.math(), name)(x, y, keep, False, list(axes))

    def ours(sd, x, y):
        return DISTANCES[name](x, y, axes or None, keepdims=keep)

    op = "samediff.dot" if name == "dot" else f"math.{name}"
    return Case(op, label, inputs, theirs if in_java else None, ours, **more)


CASES = []
for name in DISTANCES:
    CASES += [
        distance(name, "all", [X, Y]),
        distance(name, "kept", [X, Y], (0, 2), True, in_java=name != "dot"),
        distance(name, "float32", [X.astype("float32"), Y.astype("float32")], (1,)),
        # With a negative axis, Java's gradients of the cosine and Jaccard ops corrupt memory.
        distance(
            name, "negative", [X, Y], (-2,), differentiable=not name.startswith(("cos", "jac"))
        ),
        distance(name, "whole", [x.astype(float) for x in WHOLE], (1,), differentiable=False),
        distance(name, "int32", WHOLE, (1,), same=False),
        distance(
            name,
            "broadcast",
            [X[0], Y[0, 0]],
            (1,),
            gradient_fault=faults.BROADCAST_DISTANCE
            if name in faults.BROADCAST_DISTANCE.ops.split()
            else None,
        ),
        distance(name, "zeros", [np.zeros((2, 3))] * 2, (1,), in_java=False, differentiable=False),
        distance(name, "empty", [np.zeros((0, 3))] * 2, (0,), in_java=False),
        distance(name, "no-rows", [np.zeros((0, 3))] * 2, (1,), in_java=False),
        distance(name, "short-axis", [X[0, :1], Y[0, :1]], (0,), in_java=False),
        distance(name, "one-row", [X[0, :1], Y[0, :1]], (1,), in_java=False),
    ]
CASES.append(
    Case(
        "op.equals_with_eps",
        "rows",
        [X, np.stack([X[0] + 1e-7, Y[0]])],
        lambda sd, x, y: java.EqualsWithEps(sd, x, y, [1, 2], 1e-5).outputVariable(),
        differentiable=False,
        fault=faults.EQUALS,
        expected=lambda x, y: np.array([1.0, 0.0]),
    )
)

OFFSETS, COLUMNS = np.int32([0, 2, 3, 5]), np.int32([1, 2, 0, 0, 1])
TSNE = {
    "BarnesEdgeForces": (math.barnes_edge_forces, [OFFSETS, COLUMNS, uniform(5), uniform(3, 2)]),
    "BarnesHutGains": (math.barnes_hut_gains, [uniform(2, 3, low=0), uniform(2, 3), uniform(2, 3)]),
    "KnnMinDistance": (math.knn_min_distance, [np.array([3, 0.5, -2]), np.zeros(3), np.ones(3)]),
    "SpTreeCell": (math.sp_tree_cell, [np.zeros(2), np.ones(2), np.array([0.5, -0.25])]),
}
for name, (ours, inputs) in TSNE.items():
    CASES.append(Case(f"math.{name}", "plain", inputs, None, lambda sd, *a, f=ours: f(*a)))

NO_RESULT_TYPE = "its class declares no result type, so Java cannot put it in a graph"
UNTRIED = {f"math.{name}": NO_RESULT_TYPE for name in [*TSNE, "BarnesHutSymmetrize"]}
for name in ("barnes_edge_forces", "barnes_gains", "knn_mindistance", "cell_contains"):
    UNTRIED[f"op.{name}"] = NO_RESULT_TYPE
