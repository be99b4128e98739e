"""Slices, gathers and scatters."""

import numpy as np

import samediff
from nd4j.case import Fault, uniform
from nd4j.case_list import CaseList
from nd4j.jvm import java

X, V, CUBE, ROWS = uniform(4, 3), uniform(5), uniform(2, 3, 4), uniform(3, 3)
EMPTY, LARGE = np.zeros((0, 3)), np.arange(12).reshape(4, 3) * 3 + 2**60 + 1
I32, NO_INDICES = np.int32, np.zeros(0, "int64")
CASES = CaseList()
case, alike, imported = CASES.case, CASES.alike, CASES.imported

BACKWARD = Fault(
    "stridedSlice",
    "A negative stride gives an empty array, or reads outside the input.",
    "[0, 1, 2, 3, 4] from 3 to 0 in steps of -1 gives [], where TensorFlow gives [3, 2, 1].",
)
BEYOND = Fault(
    "stridedSlice",
    "An end beyond the size throws.",
    "A vector of 5 from 0 to 6 in steps of 2 throws; TensorFlow's op, which it copies, clamps.",
)
ELLIPSIS = Fault(
    "stridedSlice",
    "The bounds that follow an ellipsis of two or more axes are lost.",
    "x[..., 1:3] of shape (2, 3, 4) has the shape (2, 3, 0).",
)
ELEMENT_GRADIENT = Fault(
    "stridedSlice",
    "The gradient of a single element of a matrix goes to another element.",
    "For x[3:4, 2:3] of shape (4, 3), it is not at row 3, column 2.",
)
GATHER_GRADIENT = Fault(
    "gather",
    "On axis 0 the gradient is wrong unless the indices are 0, 1, 2 and so on.",
    "It puts row indices[i] of the result's gradient, not row i, at indices[i].",
)
LAST = Fault(
    "stridedSlice",
    "An end of -1 includes the last element if the bounds are variables.",
    "Columns 0 to -1 of 3 are 3 columns, but 2 with the same bounds as numbers.",
)
UPDATE = Fault(
    "scatterUpdate",
    "It throws for any arguments.",
    "The class names the kernel scatter_update, but passes it the inputs of scatter_upd.",
)
REPEATED = Fault(
    "scatterMul scatterDiv",
    "At a repeated index, an update's gradient ignores the other updates.",
    "For x * u * v, the gradient of u is given as x, not x * v.",
)
STITCH_GRADIENT = Fault(
    "dynamicStitch",
    "The gradient is wrong unless each list of indices ascends, and no index is repeated.",
    "For the indices [3, 0, 4], the gradient has the rows 0, 3, 4 in that order.",
)


def strided(label, x, *bounds, **settings):
    names = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    masks = {name: settings.pop(name, 0) for name in names}
    sides = (
        lambda sd, x: sd.stridedSlice(x, *bounds, *masks.values()),
        lambda sd, x: samediff.strided_slice(x, *bounds, **masks),
    )
    case("samediff.stridedSlice", label, [x], *sides, **settings)


for kind, x in {"float32": X.astype("f4"), "int64": LARGE, "bool": X > 0}.items():
    alike("slice", "slice", kind, [x], [1, 0], [3, 2])
    strided(kind, x, [1, 0], [4, 3], [1, 2])
    # Java does not gather bools.
    alike("gather", "gather", kind, [x, I32([2, 0, 2])], 1, in_java=kind != "bool")
    alike("gatherNd", "gather_nd", kind, [x, I32([[3, 1], [0, 2], [3, 1]])], in_java=kind != "bool")
alike("slice", "slice", "rest", [CUBE], [1, 0, 1], [-1, 2, -1])
alike("slice", "slice", "none", [X], [1, 0], [0, 2])
alike("slice", "slice", "empty", [EMPTY], [0, 1], [0, 2])
alike("slice", "slice", "inputs", [X, I32([1, 0]), I32([2, 2])])
strided("negative", X, [-3, 0], [-1, -1], [1, 1])
strided(
    "backward", X, [3, 2], [0, 0], [-2, -1], fault=BACKWARD, expected=lambda x: x[3:0:-2, 2:0:-1]
)
# Java reads outside the input for this one.
case(
    "samediff.stridedSlice",
    "reversed",
    [X],
    ours=lambda sd, x: samediff.strided_slice(x, [0, 0], [0, 0], [-1, 2], begin_mask=3, end_mask=3),
)
strided("beyond", X, [1, -9], [99, 2], [2, 1], fault=BEYOND, expected=lambda x: x[1::2, :2])
strided("one-element", X, [3, 2], [4, 3], [1, 1], gradient_fault=ELEMENT_GRADIENT)
strided("fewer", CUBE, [1], [2], [1])
strided("none", X, [2, 0], [2, 3], [1, 1])
strided("crossed", X, [3, 0], [1, 3], [1, 1])
strided("empty", EMPTY, [0, 1], [0, 3], [1, 1])
strided("masks", CUBE, [1, 1, 1], [2, 2, 2], [1, 1, 1], begin_mask=2, end_mask=4)
strided("shrink", CUBE, [0, 1, 0], [2, 2, 3], [1, 1, 1], shrink_axis_mask=2)
strided("shrink-last", X, [-1], [0], [1], shrink_axis_mask=1)
strided("to-scalar", V, [2], [3], [1], shrink_axis_mask=1)
strided(
    "ellipsis",
    CUBE,
    [0, 1],
    [0, 3],
    [1, 1],
    ellipsis_mask=1,
    fault=ELLIPSIS,
    expected=lambda x: x[..., 1:3],
)
strided("new-axis", X, [1, 0, 0], [3, 0, 2], [1, 1, 1], new_axis_mask=2)
strided(
    "all-masks",
    CUBE,
    [0, 0, 1],
    [0, 0, 2],
    [1] * 3,
    new_axis_mask=1,
    ellipsis_mask=2,
    shrink_axis_mask=4,
)
case(
    "samediff.stridedSlice",
    "inputs",
    [X, I32([1, 0]), I32([4, -1])],
    lambda sd, *x: sd.stridedSlice(*x, sd.constant(I32([2, 1]))),
    lambda sd, *x: samediff.strided_slice(*x, [2, 1]),
    fault=LAST,
    expected=lambda x, *_: x[1:4:2, :-1],
)
for label, build in {
    "point": lambda index: [index.point(1), index.all(), index.point(-1)],
    "kept-point": lambda index: [index.all(), index.point(2, True)],
    "interval": lambda index: [index.all(), index.interval(1, 3), index.interval(0, 2, 4)],
    "open-interval": lambda index: [index.point(0), index.interval(1, -1)],
}.items():
    case("op.strided_slice", label, [CUBE], lambda sd, x, build=build: x.get(build(java.SDIndex)))
for method in ("get", "getView"):
    case(
        "op.strided_slice" if method == "get" else "op.create_view",
        "index-inputs",
        [CUBE, np.array(1), np.array(3)],
        lambda sd, x, i, j, method=method: getattr(x, method)(
            [java.SDIndex.point(i), java.SDIndex.interval(i, j)]
        ),
    )
for label, build in {
    "point": lambda sd, view: [view.createPoint(sd, 1)],
    "all": lambda sd, view: [view.createAll(sd), view.createPoint(sd, 2), view.createAll(sd)],
    "interval": lambda sd, view: [view.createAll(sd), view.createInterval(sd, 1, 3, 1, 0)],
    "inclusive": lambda sd, view: [view.createAll(sd), view.createInterval(sd, 0, 1, 1, 1)],
    "step": lambda sd, view: [*[view.createAll(sd)] * 2, view.createInterval(sd, 1, 4, 2, 0)],
    "new-axis": lambda sd, view: [view.createAll(sd), view.createNewAxis(sd)],
    "computed": lambda sd, view: [view.createPoint(sd, sd.constant(np.array(1)))],
}.items():
    case(
        "op.create_view",
        label,
        [CUBE],
        lambda sd, x, build=build: sd.createView(x, build(sd, java.CreateView)),
    )
for label, key in {
    "point": np.s_[1, :, -1],
    "backward": np.s_[::-1, 2:0:-1, ::-3],
    "new-axis": np.s_[None, ..., 1:, None],
    "none": np.s_[:, 2:1],
    "beyond": np.s_[:, 5:, :9],
    "one-element": np.s_[-1:, 2, 1:2],
    "after-the-end": np.s_[2:, 1:],
    "long-step": np.s_[:, :, 1 :: 2**30],
    "arrays": np.s_[[1, 0], :, [3, -1]],
}.items():
    case("op.strided_slice", f"item-{label}", [CUBE], ours=lambda sd, x, key=key: x[key])

alike("gather", "gather", "listed", [X], [3, 0, 3], 0)
alike("gather", "gather", "one-listed", [X], [2], 0, gradient_fault=GATHER_GRADIENT)
alike("gather", "gather", "scalar", [CUBE, np.array(2)], 1)
alike("gather", "gather", "to-scalar", [V, np.array(2)], 0, gradient_fault=GATHER_GRADIENT)
alike("gather", "gather", "vector", [V, np.array([2])], 0, gradient_fault=GATHER_GRADIENT)
alike("gather", "gather", "matrix", [CUBE, I32([[0, 3], [1, 1], [2, 0]])], -1)
alike(
    "gather",
    "gather",
    "rows",
    [X, I32([[0, 3], [1, 1], [2, 0]])],
    0,
    gradient_fault=GATHER_GRADIENT,
)
# Java's own writes beyond its result for a vector at a matrix of indices.
alike(
    "gather",
    "gather",
    "matrix-of-vector",
    [V, I32([[0, 3], [1, 1], [2, 0]])],
    0,
    in_java=False,
)
alike("gather", "gather", "no-indices", [X, NO_INDICES], 0)
alike("gather", "gather", "empty", [EMPTY, I32([2, 0])], 1)
alike("gatherNd", "gather_nd", "rows", [CUBE, np.array([[[1, 2]], [[0, 1]]])])
alike("gatherNd", "gather_nd", "to-scalar", [X, np.array([1, 2])])
alike("gatherNd", "gather_nd", "no-indices", [X, NO_INDICES.reshape(0, 1)])
for label, ids in {
    "vector": I32([3, 0, 3]),
    "matrix": np.array([[1, 0], [2, 2]]),
    "one": I32([2]),
}.items():
    case(
        "math.embeddingLookup",
        label,
        [X, ids],
        # Java takes only a vector of ids.
        (lambda sd, *x: sd.math().embeddingLookup(*x, "MOD")) if ids.ndim == 1 else None,
        lambda sd, x, ids: sd.math.embedding_lookup(x, ids),
    )


def updated(x, indices, updates):
    result = x.copy()
    result[indices] = updates
    return result


for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Update"):
    method, ours = f"scatter{name}", f"scatter_{name.lower()}"
    faults = {"fault": UPDATE, "expected": updated} if name == "Update" else {}
    alike(method, ours, "rows", [X, I32([3, 0, 1]), ROWS], **faults)
    alike(method, ours, "scalar", [X, np.array(2), ROWS[0]], **faults)
    faults |= {"gradient_fault": REPEATED} if name in ("Mul", "Div") else {}
    alike(method, ours, "repeated", [V, np.array([3, 0, 3]), ROWS[0]], **faults)
    case(
        f"samediff.{method}",
        "columns",
        [X, np.array([-1, 0]), ROWS[0, :2]],
        ours=lambda sd, *x, name=ours: [getattr(samediff, name)(*x, axis=1), x[0] * 2],
    )
alike("scatterAdd", "scatter_add", "int64", [LARGE, I32([3, 3]), LARGE[:2]])
alike("scatterAdd", "scatter_add", "matrix", [X, I32([[3, 0], [1, 3]]), CUBE[:, :2, :3]])
alike("scatterAdd", "scatter_add", "no-indices", [X, NO_INDICES, EMPTY])
alike("scatterUpdate", "scatter_update", "bool", [X > 0, I32([3, 0, 1]), ROWS > 0], in_java=False)
case(
    "samediff.ScatterUpdate",
    "rows",
    [X, I32([3, 0, 1]), ROWS],
    lambda sd, *x: java["impl.scatter.ScatterUpdate"](sd, *x).outputVariable(),
    lambda sd, x, indices, updates: samediff.scatter_update_along(x, updates, indices),
    fault=UPDATE,
    expected=updated,
)
POINTS = I32([[3, 1], [0, 2], [1, 1]])
for name in ("add", "sub", "update"):
    imported(f"scatter_nd_{name}", "points", [X, POINTS, ROWS[0]])
    imported(f"scatter_nd_{name}", "rows", [X, POINTS[:, :1], ROWS], bools=[False, True])
imported("scatter_nd", "points", [POINTS, ROWS[0], I32([4, 3])])
imported("scatter_nd", "repeated", [POINTS[:, 1:], ROWS, I32([4, 3])], bools=[False, False])
imported("gather", "axis-input", [X, I32([2, 0]), I32(1)])
imported("gather_nd", "checked", [X, POINTS], bools=[True])

PARTS = I32([1, 0, 2, 1])
alike("dynamicPartition", "dynamic_partition", "rows", [X, PARTS], 3)
alike("dynamicPartition", "dynamic_partition", "vector", [V[:4], PARTS], 3)
alike("dynamicPartition", "dynamic_partition", "elements", [X, I32(X > 0)], 2)
alike("dynamicPartition", "dynamic_partition", "unused", [X, PARTS], 4)
alike("dynamicPartition", "dynamic_partition", "int64", [LARGE, PARTS], 3)
for label, inputs in {
    "rows": [I32([3, 0, 4]), I32([1, 2]), ROWS, X[:2]],
    "vectors": [I32([3, 0, 4]), I32([1, 2]), ROWS[0], V[:2]],
    "repeated": [I32([2, 0, 1]), I32([1, 2]), ROWS, X[:2]],
    "int64": [np.array([2, 0]), np.array([1, 3]), LARGE[:2], LARGE[2:]],
}.items():
    case(
        "samediff.dynamicStitch",
        label,
        inputs,
        lambda sd, *x: sd.dynamicStitch(x[:2], x[2:]),
        lambda sd, *x: samediff.dynamic_stitch(list(x[:2]), list(x[2:])),
        gradient_fault=None if label == "int64" else STITCH_GRADIENT,
    )

# Java gives the values' bits in the type of the indices, so the two are alike here.
for label, rest in {"zeros": [], "default": [np.array(7)]}.items():
    case(
        "op.compat_sparse_to_dense",
        label,
        [POINTS.astype("i8"), np.array([4, 3]), LARGE[0], *rest],
        lambda sd, *x: sd.sparseToDense(*x),
    )

# Calls that only we have.
for op, label, inputs, build in [
    ("samediff.gather", "negative", [X, I32([-1, 0, -4])], lambda sd, x, i: samediff.gather(x, i)),
    ("samediff.gather", "uint8", [X, np.uint8([3, 0])], lambda sd, x, i: samediff.gather(x, i)),
    ("samediff.gather", "transposed", [CUBE], lambda sd, x: samediff.gather(x.T, [2, 0], 1)),
    ("samediff.gatherNd", "negative", [X, -POINTS], lambda sd, x, i: samediff.gather_nd(x, i)),
    (
        "samediff.gatherNd",
        "batch",
        [X, PARTS[:, None]],
        lambda sd, *x: samediff.gather_nd(*x, batch_dims=1),
    ),
    ("samediff.slice", "transposed", [X], lambda sd, x: samediff.slice(x.T, [1, 0], [2, 3])),
    (
        "samediff.stridedSlice",
        "axes",
        [CUBE],
        lambda sd, x: samediff.strided_slice(x, [1], [2**40], axes=[-1]),
    ),
    (
        "samediff.stridedSlice",
        "transposed",
        [X],
        lambda sd, x: samediff.strided_slice(x.T, [1], [3]),
    ),
    (
        "op.gather",
        "along-axis",
        [X, PARTS[:, None]],
        lambda sd, *x: samediff.take_along_axis(*x, 1),
    ),
    ("op.scatter_nd", "ours", [-POINTS, ROWS[0]], lambda sd, *x: samediff.scatter_nd(*x, (4, 3))),
    ("op.scatter_nd_add", "ours", [X, POINTS, ROWS[0]], lambda sd, *x: samediff.scatter_nd_add(*x)),
    (
        "op.scatter_nd_update",
        "ours",
        [X, POINTS, ROWS[0]],
        lambda sd, *x: samediff.scatter_nd_update(*x),
    ),
]:
    case(op, label, inputs, ours=build)


def of_unknown_rank(build):
    """A reshape to a shape whose length is known only at run time hides the rank."""

    def ours(sd, x, shape, *rest):
        return build(samediff.reshape(x, shape[shape > 0]), *rest)

    return ours


for op, inputs, build in [
    ("stridedSlice", [], lambda x: samediff.strided_slice(x, [1], [2**40], axes=[1])),
    ("gather", [I32([[-1], [0]])], samediff.gather),
    ("gatherNd", [POINTS], samediff.gather_nd),
    ("scatterUpdate", [I32([-1, 0, 1]), ROWS], samediff.scatter_update),
]:
    case(
        f"samediff.{op}",
        "unknown-rank",
        [X, np.array([4, 3]), *inputs],
        ours=of_unknown_rank(build),
    )
case(
    "samediff.stridedSlice",
    "unknown-rank-and-ends",
    [X, np.array([4, 3]), I32([9, -1])],
    ours=of_unknown_rank(lambda x, ends: samediff.strided_slice(x, [1, 0], ends)),
)
CASES.case(
    "samediff.gather",
    "one-index-in-a-matrix",
    [uniform(5, 6), np.array([[3]])],
    ours=lambda sd, x, indices: x[indices] + samediff.gather(x, indices),
)
