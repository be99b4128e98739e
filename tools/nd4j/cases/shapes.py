"""Ops that rearrange all the elements of their inputs, or tell their sizes."""

import numpy as np

import samediff
from nd4j.case import Fault, uniform
from nd4j.case_list import CaseList
from nd4j.jvm import java

X, Y, V, CUBE = uniform(2, 3), uniform(2, 3), uniform(4), uniform(2, 3, 4)
SCALAR, EMPTY = uniform(), np.zeros((0, 3))
# Neither float32 nor float64 holds these.
LARGE = np.arange(6).reshape(2, 3) * 3 + 2**60 + 1
KINDS = {"float64": X, "float16": X.astype("f2"), "int64": LARGE, "bool": X > 0, "empty": EMPTY}
I32 = np.int32
CASES = CaseList()
case, alike, imported = CASES.case, CASES.alike, CASES.imported

ROLL = Fault(
    "Roll",
    "Some shifts put the elements in a wrong order.",
    "[0, 1, 2, 3, 4] by -2 gives [2, 3, 4, 1, 0], where NumPy gives [2, 3, 4, 0, 1].",
)
MIRROR_GRADIENT = Fault(
    "pad",
    "In the modes REFLECT and SYMMETRIC, the gradient leaves out the mirrored elements.",
    "It is the middle of the result's gradient, as for CONSTANT.",
)
GRID_GRADIENT = Fault(
    "meshgrid",
    "With cartesian=true, the first two gradients are summed over the wrong axes.",
    "For vectors of 4 and 3, the gradient of the first has 3 elements.",
)
INPUT_GRADIENT = Fault(
    "ExpandDims Transpose",
    "The gradient ignores axes that are given as an input.",
    "For x of shape (2, 3, 4) transposed by [1, 2, 0], it has the shape (2, 4, 3).",
)
REST = Fault(
    "splitV",
    "A size of -1 throws.",
    "In TensorFlow's SplitV, which is imported as this op, -1 takes what is left.",
)
ASSIGN = Fault(
    "assign",
    "It throws if both inputs are placeholders or constants.",
    "The session looks for them among the results of other ops, and that list is empty.",
)
ASSIGN_GRADIENT = Fault(
    "assign",
    "The gradient of a value that is broadcast is not summed.",
    "For a row of 3 assigned to a matrix of (2, 3), it has the shape (2, 3).",
)
COLUMN_MAJOR = Fault(
    "Reshape",
    "The order 'f' is ignored.",
    "0 to 11 as (4, 3), reshaped to (2, 6), starts 0, 1, 2, where NumPy's order F starts 0, 6, 1.",
)


def joined(method, label, inputs, axis, in_java=True):
    sides = (
        (lambda sd, *x: getattr(sd, method)(axis, list(x))) if in_java else None,
        lambda sd, *x: getattr(samediff, method)(list(x), axis),
    )
    case(f"samediff.{method}", label, inputs, *sides)


for kind, x in KINDS.items():
    alike("reshape", "reshape", kind, [x], [3, len(x)])
    alike("permute", "permute", kind, [x], [1, 0])
    alike("expandDims", "expand_dims", kind, [x], 1)
    alike("reverse", "reverse", kind, [x], [1])
    alike("tile", "tile", kind, [x], [2, 3])
    joined("stack", kind, [x, x[::-1]], 1)
    # Java's own take only numbers.
    joined("concat", kind, [x, x[:, :2]], 1, in_java=kind != "bool")
    alike("unstack", "unstack", kind, [x], 1, 3, in_java=kind != "bool")
    alike("split", "split", kind, [x], 3, 1, in_java=kind != "bool")
for kind, x in {"cube": CUBE, "scalar": SCALAR, "empty": EMPTY}.items():
    for method in ("shape", "size", "rank", "identity", "transpose"):
        # Java's rank is int32.
        alike(method, method, kind, [x], same=method != "rank")
for axis in (0, -1):
    alike("sizeAt", "size_at", f"axis{axis}", [CUBE], axis)
    alike("expandDims", "expand_dims", f"scalar{axis}", [SCALAR], axis)
    alike("squeeze", "squeeze", f"axis{axis}", [X.reshape(1, 2, 3, 1)], axis)
    joined("concat", f"axis{axis}", [X, Y, X], axis)
    joined("stack", f"axis{axis}", [X, Y], axis)
    alike("unstack", "unstack", f"axis{axis}", [CUBE], axis, CUBE.shape[axis])
    alike("split", "split", f"axis{axis}", [CUBE], 2, axis)
alike("sizeAt", "size_at", "empty", [EMPTY], 1)
alike("expandDims", "expand_dims", "axis-2", [X], -2)
alike("squeeze", "squeeze", "to-scalar", [V[:1]], 0)
alike("squeeze", "squeeze", "empty", [np.zeros((0, 1, 3))], 1)
alike("reshape", "reshape", "inferred", [CUBE], [4, -1])
alike("reshape", "reshape", "from-scalar", [SCALAR], [1, 1])
alike("reshape", "reshape", "empty-inferred", [EMPTY], [-1, 3, 2])
alike("reshape", "reshape", "input", [CUBE, np.array([-1, 2, 3])])
alike("permute", "permute", "cube", [CUBE], [1, 2, 0])
alike("permute", "permute", "unchanged", [CUBE], [0, 1, 2])
alike("permute", "permute", "input", [CUBE, I32([2, 0, 1])])
alike("reverse", "reverse", "two-axes", [CUBE], [0, 2])
alike("reverse", "reverse", "negative", [CUBE], [-2])
alike("tile", "tile", "input", [X, I32([3, 2])])
alike("tile", "tile", "cube", [CUBE], [1, 2, 1])
alike("unstack", "unstack", "vector", [V], 0, 4)
joined("concat", "one", [X], 1)
joined("concat", "with-empty", [EMPTY, X], 0)
joined("stack", "scalars", [SCALAR, -SCALAR], 0)
joined("stack", "one", [X], 0)
for dtype in ("int32", "int64"):
    alike("invertPermutation", "invert_permutation", dtype, [np.array([2, 0, 3, 1], dtype)])
    case(
        "samediff.BroadcastDynamicShape",
        dtype,
        [np.array([2, 1, 3], dtype), np.array([4, 1], dtype)],
        lambda sd, x, y: java.BroadcastDynamicShape(sd, x, y).outputVariable(),
        lambda sd, x, y: samediff.broadcast_dynamic_shape(x, y),
        # Java's result is int32 for any inputs.
        same=dtype == "int32",
    )
# Java's default for the steps is the last axis.
alike("reverseSequence", "reverse_sequence", "default", [CUBE, I32([3, 2])], same=False)
alike("reverseSequence", "reverse_sequence", "axes", [CUBE, np.array([4, 0, 2])], 2, 1)
alike("reverseSequence", "reverse_sequence", "time-first", [LARGE, np.array([2, 1, 2])], 0, 1)
for order in "cf":
    case(
        "samediff.Flatten",
        order,
        [X, CUBE, SCALAR],
        lambda sd, *x, order=order: sd.flatten(list(x), order),
        lambda sd, *x, order=order: samediff.flatten(list(x), order.upper()),
    )
for label, x, shift in [("flat", X, 2), ("back", CUBE, -5), ("far", V, 9), ("none", LARGE, 0)]:
    case(
        "samediff.Roll",
        label,
        [x],
        lambda sd, x, shift=shift: java.Roll(sd, x, shift).outputVariable(),
        lambda sd, x, shift=shift: samediff.roll(x, shift),
        fault=ROLL if label == "back" else None,
        expected=lambda x, shift=shift: np.roll(x, shift),
    )
for label, shifts, axes in [("axes", [1, 2], [0, 2]), ("last", [3], [2]), ("back", [-1], [1])]:
    case(
        "samediff.Roll",
        label + "-input",
        [CUBE],
        lambda sd, x, a=(shifts, axes): java.Roll(
            sd, x, *(sd.constant(I32(each)) for each in a)
        ).outputVariable(),
        lambda sd, x, a=(shifts, axes): samediff.roll(x, *a),
        fault=None if label == "axes" else ROLL,
        expected=lambda x, a=(shifts, axes): np.roll(x, *a),
    )
for mode in ("CONSTANT", "REFLECT", "SYMMETRIC"):
    for label, x, widths in [("matrix", X, [[1, 0], [2, 1]]), ("vector", LARGE[0], [[1, 2]])]:
        case(
            "nn.pad",
            f"{mode}-{label}",
            [x],
            lambda sd, x, m=mode, w=widths: sd.nn().pad(x, sd.constant(I32(w)), m, 7.0),
            lambda sd, x, m=mode, w=widths: sd.nn.pad(
                x, w, m.lower(), 7 if m == "CONSTANT" else None
            ),
            gradient_fault=None if mode == "CONSTANT" else MIRROR_GRADIENT,
        )
for label, x in {"input": X, "empty": EMPTY, "bool": X > 0}.items():
    case(
        "nn.pad",
        label,
        [x, np.array([[1, 2], [0, 1]])],
        None if label == "bool" else lambda sd, x, widths: sd.nn().pad(x, widths, 0.0),
        lambda sd, x, widths: sd.nn.pad(x, widths),
    )
for cartesian in (True, False):
    case(
        "math.meshgrid",
        f"cartesian-{cartesian}",
        [V, X[0], X[:, 0]],
        lambda sd, *x, c=cartesian: sd.math().meshgrid(list(x), c),
        lambda sd, *x, c=cartesian: sd.math.meshgrid(list(x), indexing="xy" if c else "ij"),
        gradient_fault=GRID_GRADIENT if cartesian else None,
    )

# Calls that only Java has.
for label, inputs, build in [
    ("concat-scalars", [SCALAR, V], lambda sd, x, y: sd.concat(0, [x, y])),
    ("reverse-no-axes", [X], lambda sd, x: sd.reverse(x, [])),
    ("split_v-sizes", [CUBE], lambda sd, x: sd.splitV(x, sd.constant(I32([1, 3])), 2, 2)),
    ("assign-same", [X, Y], lambda sd, x, y: sd.assign(x.mul(1.0), y.mul(1.0))),
    ("assign-number", [X], lambda sd, x: x.assign(1.5)),
]:
    name, _, label = label.partition("-")
    case(f"op.{name}", label, inputs, build)
case(
    "op.split_v",
    "rest",
    [CUBE],
    lambda sd, x: sd.splitV(x, sd.constant(I32([-1, 1])), 2, -2),
    fault=REST,
    expected=lambda x: np.split(x, [2], -2),
)
case(
    "op.assign",
    "inputs",
    [X, Y],
    lambda sd, *x: sd.assign(*x),
    fault=ASSIGN,
    expected=lambda x, y: y,
)
case(
    "op.assign",
    "row",
    [X, Y[0]],
    lambda sd, x, y: sd.assign(x.mul(1.0), y.mul(1.0)),
    gradient_fault=ASSIGN_GRADIENT,
)
# `sd.repeat` is left out: it crashes the JVM, and its file lacks the axis.
imported(
    "reshape",
    "column-major",
    [CUBE],
    ints=[-102, 4, 6],
    fault=COLUMN_MAJOR,
    expected=lambda x: x.reshape((4, 6), order="F"),
)
imported("ParallelConcat", "plain", [X[:1], Y[:1]], ints=[0])
imported("reshape", "order-and-input", [CUBE, np.array([4, 6])], ints=[-99])
imported("broadcast_to", "plain", [X[:, :1], I32([2, 2, 3])])
imported("flatten_2d", "plain", [CUBE], ints=[2])
imported("flatten_2d", "negative", [CUBE], ints=[-2])
imported("concat", "axis-input", [LARGE, -LARGE, np.array(1)], ints=[0], bools=[True])
imported("expand_dims", "axis-input", [X, I32(1)], gradient_fault=INPUT_GRADIENT)
imported("squeeze", "all", [X.reshape(1, 2, 1, 3)])
imported("squeeze", "two", [X.reshape(1, 2, 1, 3, 1)], ints=[0, -1])
imported("transpose", "axes-input", [CUBE, I32([1, 2, 0])], gradient_fault=INPUT_GRADIENT)
imported("tile", "integers-and-input", [X, I32([1, 1])], ints=[2, 1])
imported("reverse", "axes-input", [CUBE, I32([1])])
imported("reverse_v2", "plain", [CUBE, I32([1])])
imported("repeat", "integers", [X], ints=[2, 1])
imported("repeat", "integers-each", [X], ints=[2, 1, 3, -1])
imported("roll", "integers", [CUBE], ints=[1, 1, 2])
imported("mirror_pad", "reflect", [X, I32([[1, 0], [2, 1]])], ints=[0])
imported("mirror_pad", "symmetric", [X, I32([[1, 0], [2, 1]])], ints=[1], bools=[True])
imported("pad", "value-input", [X, I32([[1, 0], [2, 1]]), SCALAR], ints=[0], floats=[0])
for name in ("shape_of", "rank", "identity", "zeroslike", "invert_permutation"):
    imported(name, "in-place-flag", [I32([2, 0, 1])], bools=[False])
imported("tile", "importer", [X, I32([2, 3])], ints=[0], bools=[True], differentiable=False)
imported("parallel_stack", "plain", [X, Y])
imported("identity_n", "plain", [X, V])
imported("shapes_of", "plain", [X, V])
for keeps in (True, False):
    case(
        "op.evaluate_reduction_shape",
        f"keepdims-{keeps}",
        [np.array([2, 3, 4])],
        lambda sd, x, k=keeps: java.ReductionShape(
            sd, x, sd.constant(I32([0, -1])), k
        ).outputVariable(),
    )

# Calls that only we have.
for op, label, inputs, build in [
    ("samediff.reshape", "to-scalar", [V[:1]], lambda sd, x: x.reshape(())),
    ("samediff.reshape", "transposed", [CUBE], lambda sd, x: x.T.reshape((-1,))),
    ("samediff.permute", "negative", [CUBE], lambda sd, x: samediff.permute(x, [-1, 0, 1])),
    ("samediff.squeeze", "unordered", [X], lambda sd, x: x.reshape((2, 1, 3, 1)).squeeze((3, 1))),
    ("samediff.expandDims", "several", [X], lambda sd, x: samediff.expand_dims(x, (0, -1))),
    ("samediff.squeeze", "all", [X], lambda sd, x: samediff.squeeze(x.reshape((2, 1, 3, 1)))),
    ("samediff.squeeze", "several", [X], lambda sd, x: x.reshape((2, 1, 3, 1)).squeeze((1, 3))),
    ("samediff.reverse", "all", [X], lambda sd, x: samediff.reverse(x)),
    ("samediff.reverse", "transposed", [CUBE], lambda sd, x: samediff.reverse(x.T, 0)),
    ("samediff.tile", "more", [V], lambda sd, x: samediff.tile(x, [2, 3])),
    ("samediff.tile", "fewer", [X], lambda sd, x: samediff.tile(x, 2)),
    ("samediff.tile", "zero", [X], lambda sd, x: samediff.tile(x, [0, 2])),
    ("samediff.tile", "transposed", [X], lambda sd, x: samediff.tile(x.T, [2, 2])),
    ("samediff.concat", "dtypes", [X, I32(Y * 9)], lambda sd, x, y: samediff.concat([x, y], 1)),
    ("samediff.concat", "transposed", [X, Y], lambda sd, x, y: samediff.concat([x.T, y.T], 1)),
    ("samediff.concat", "all-empty", [EMPTY], lambda sd, x: samediff.concat([x, x], 0)),
    ("samediff.split", "positions", [CUBE], lambda sd, x: samediff.split(x, [1, 1, 3], 2)),
    ("samediff.split", "transposed", [CUBE], lambda sd, x: samediff.split(x.T, 2, 0)),
    ("samediff.Flatten", "empty", [EMPTY, X], lambda sd, *x: samediff.flatten(list(x))),
    ("nn.pad", "cropping", [X], lambda sd, x: sd.nn.pad(x, [[1, -1], [-1, 2]])),
    ("nn.pad", "large", [LARGE], lambda sd, x: sd.nn.pad(x, 1, constant=2**60 + 1)),
    ("nn.pad", "transposed", [X], lambda sd, x: sd.nn.pad(x.T, [[1, 0], [2, 1]])),
    ("nn.pad", "edge", [X], lambda sd, x: sd.nn.pad(x, 2, "edge")),
    ("op.flatten_2d", "ours", [CUBE], lambda sd, x: samediff.flatten_2d(x, 2)),
]:
    case(op, label, inputs, ours=build)
for label, x in {"one": CUBE[:1], "none": CUBE[:0]}.items():
    case(
        "op.strided_slice",
        f"batch-of-{label}",
        [x],
        ours=lambda sd, x: [x[:, -1], x[:, ::2], x[1:], x[::-1], samediff.flatten_2d(x), x.T],
    )
for kind, x in (KINDS | {"scalar": SCALAR}).items():
    shape = (2, *(x.shape or (3,)))
    case(
        "op.broadcast_to",
        kind,
        [x],
        ours=lambda sd, x, shape=shape: samediff.broadcast_to(x, shape),
    )
for label, inputs, build in [
    ("large", [LARGE, np.array([7, -7, 2**31])], lambda sd, x, y: [x // y, -x // y, x % y, -x % y]),
    ("remainder", [X], lambda sd, x: sd.nn.pad(x, [[0, 0], [0, -samediff.size_at(x, 1) % 5]])),
    ("sizes", [CUBE], lambda sd, x: x.reshape((-1, 2))[1::5].reshape((-1,))),
]:
    case("op.floordiv", f"emitter-{label}", inputs, ours=build)
for dtype in ("uint32", "uint64"):
    case(
        "op.add",
        f"{dtype}-constant",
        [np.array([1, 2], dtype)],
        ours=lambda sd, x: x + int(np.iinfo(x.dtype).max - 2),
    )
UNTRIED = {"op.noop": "Java gives it an empty result that has no value to compare"}
