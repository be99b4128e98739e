"""The operators of ai.onnx.ml, against onnxruntime."""

import itertools

import numpy as np
import pytest
from guard_pages import SIDES, guard_pages
from onnx_models import check_node, normal, single_node

import samediff

X = normal(37, 4)
WORDS = np.array(["b", "c", "a"], object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
# Few values, so that many lie on a split.
LEVELS = np.float32([-np.inf, -1, -0.0, 0.5, 2, np.inf])
ROUGH = np.random.default_rng(0).choice(np.append(LEVELS, np.float32("nan")), (203, 4))


def listed(*shape):
    return normal(*shape).ravel().tolist()


def forest(prefix, targets, trees=11, least=-1.0, modes=MODES):
    """Random trees of any depth. The first is only a leaf."""
    numbers, nodes, leaves = np.random.default_rng(trees), [], []

    def grow(tree, ids, depth):
        own, row = next(ids), len(nodes)
        nodes.append((tree, own, 0, 0.0, "LEAF", 0, 0, 0))
        if not tree or depth > 6 or numbers.random() < depth / 8:
            leaves.extend((tree, own, x, numbers.uniform(least, 1) / trees) for x in targets)
            return own
        test = (
            int(numbers.integers(4)),
            float(numbers.choice(LEVELS)),
            f"BRANCH_{numbers.choice(modes)}",
        )
        children = grow(tree, ids, depth + 1), grow(tree, ids, depth + 1)
        nodes[row] = tree, own, *test, *children, int(numbers.integers(2))
        return own

    for tree in range(trees):
        grow(tree, itertools.count(), 0)
    names = (
        "treeids nodeids featureids values modes truenodeids falsenodeids missing_value_tracks_true"
    )
    columns = [f"nodes_{x}" for x in names.split()]
    columns += [f"{prefix}_{x}" for x in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(columns, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("count", "trees"), [(1, 41), (3, 2)])
def test_tree_regressors(function, count, trees):
    settings = {"n_targets": count, "aggregate_function": function, "base_values": listed(count)}
    sd = check_node(
        "ai.onnx.ml.TreeEnsembleRegressor",
        [ROUGH],
        **settings,
        **forest("target", range(count), trees),
    )
    assert "host steps: none" in sd.function(sd.inputs, sd.outputs).explain()


@pytest.mark.parametrize(
    ("labels", "targets", "least", "settings"),
    [
        *(
            ([4, 5, 9], range(3), -1, {"post_transform": x, "base_values": listed(3)})
            for x in TRANSFORMS
        ),
        ([0, 1], [0], 0, {}),
        ([3, 8], [0], -1, {}),
        ([3, 8], [0], -1, {"post_transform": "LOGISTIC", "base_values": [0.1]}),
    ],
)
def test_tree_classifiers(labels, targets, least, settings):
    trees = forest("class", targets, least=least)
    check_node(
        "ai.onnx.ml.TreeEnsembleClassifier",
        [ROUGH],
        2,
        classlabels_int64s=labels,
        **trees,
        **settings,
    )


def test_a_walk_stays_within_tables_of_any_content():
    model, feeds = single_node(
        "ai.onnx.ml.TreeEnsembleRegressor", [ROUGH], n_targets=1, **forest("target", [0])
    )
    sd, numbers = samediff.load(model), np.random.default_rng(0)
    (nodes,) = (x for x in sd.variables(kind="constant") if x.shape[1:] == (3,))
    nodes.value = numbers.choice(np.int32([-(2**31), -1, 0, 1, 7, 90, 2**31 - 1]), nodes.shape)
    expected = sd.output(feeds, "onnx/tree_leaves", backend="reference")
    for side in SIDES:
        with guard_pages(side):
            np.testing.assert_equal(sd.output(feeds, "onnx/tree_leaves", backend="cpu"), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [7, 0, 0]}, "does not exist"),
    ],
)
def test_malformed_trees_are_refused(change, message):
    stump = forest("target", [0], trees=1) | {
        x: [0] * 3 for x in forest("target", [0]) if "nodes_" in x
    }
    stump |= {
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"],
        "nodes_values": [0.0] * 3,
    }
    stump |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]} | change
    with pytest.raises(samediff.FormatError, match=message):
        samediff.load(single_node("ai.onnx.ml.TreeEnsembleRegressor", [X], n_targets=1, **stump)[0])


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    weights = {"coefficients": listed(3, 4), "intercepts": listed(3), "post_transform": transform}
    check_node("ai.onnx.ml.LinearRegressor", [X], targets=3, **weights)
    check_node("ai.onnx.ml.LinearClassifier", [X], 2, classlabels_strings=list(WORDS), **weights)


def test_probit():
    weights = {"coefficients": [1.0], "intercepts": [0.0], "post_transform": "PROBIT"}
    check_node(
        "ai.onnx.ml.LinearRegressor",
        [np.float32([[0.1], [0.7], [0.95]])],
        tolerance=1e-4,
        **weights,
    )


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_regressors(kernel):
    vectors = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "support_vectors": listed(6, 4),
    }
    weights = {
        "n_supports": 6,
        "coefficients": listed(6),
        "rho": [0.2],
        "one_class": int(kernel == "RBF"),
    }
    check_node("ai.onnx.ml.SVMRegressor", [X], **vectors, **weights)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_support_vector_classifiers(classes, has_probabilities):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    settings = {
        "kernel_type": "RBF",
        "kernel_params": [0.3, 0.0, 0.0],
        "classlabels_ints": range(5, 5 + classes),
        "vectors_per_class": counts,
        "support_vectors": listed(sum(counts), 4),
        "coefficients": listed(classes - 1, sum(counts)),
        "rho": (normal(pairs) / 9).tolist(),
    }
    if has_probabilities:
        settings |= {"prob_a": [-3.0] * pairs, "prob_b": listed(pairs)}
    check_node("ai.onnx.ml.SVMClassifier", [X], 2, **settings)


FEATURES = [
    ("Scaler", [X], {"offset": listed(4), "scale": listed(1, 4)}),
    ("Scaler", [np.int64([[1, 2]])], {"offset": [0.5], "scale": [3.0]}),
    ("Imputer", [ROUGH], {"imputed_value_floats": listed(4), "replaced_value_float": np.nan}),
    ("Imputer", [np.int64([[1, 2]])], {"imputed_value_int64s": [7], "replaced_value_int64": 2}),
    *(("Normalizer", [X * (X[:, :1] > 0)], {"norm": x}) for x in ("MAX", "L1", "L2")),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b"]}),
    ("OneHotEncoder", [np.float32([[4], [2]])], {"cats_int64s": [2, 3, 4], "zeros": 0}),
    ("FeatureVectorizer", [X, -X], {"inputdimensions": [3, 6]}),
    (
        "CategoryMapper",
        [WORDS],
        {"cats_strings": ["a", "b"], "cats_int64s": [4, 2], "default_int64": 9},
    ),
    (
        "CategoryMapper",
        [[2, 0]],
        {"cats_strings": ["a", "b"], "cats_int64s": [4, 2], "default_string": "?"},
    ),
    ("LabelEncoder", [WORDS], {"classes_strings": ["a", "b"], "default_int64": 9, "ml": 1}),
    ("ZipMap", [X], {"classlabels_int64s": [1, 2, 3, 4]}),
]


@pytest.mark.parametrize(("name", "inputs", "attributes"), FEATURES, ids=[x[0] for x in FEATURES])
def test_features(name, inputs, attributes):
    check_node(f"ai.onnx.ml.{name}", inputs, **attributes)


def test_an_unknown_category_raises_unless_it_may_be_zeros():
    model, feeds = single_node("ai.onnx.ml.OneHotEncoder", [[4, 5]], cats_int64s=[4], zeros=0)
    with pytest.raises(samediff.ExecutionError, match="category is unknown"):
        samediff.load(model).output(feeds)
