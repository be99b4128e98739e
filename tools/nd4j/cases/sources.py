"""Ops that make arrays from sizes and numbers."""

import numpy as np

import samediff
from nd4j.case import Fault, uniform
from nd4j.case_list import CaseList
from nd4j.jvm import data_type, java

X, I32 = uniform(2, 3), np.int32
CASES = CaseList()
case, imported = CASES.case, CASES.imported

EYE = Fault(
    "eye",
    "It throws for scalar variables as sizes.",
    "eye(rows, cols) works only if each is a vector of one.",
)
NO_INDICES = Fault(
    "oneHot",
    "An empty array of indices crashes the JVM.",
    "Indices of shape (0, 3) at depth 4 should give the shape (0, 3, 4).",
)
SHORT_MASK = Fault(
    "sequenceMask",
    "If maxLen is a variable and less than the longest length, the mask is wrong.",
    "The lengths [1, 3, 0] with maxLen 2 give the rows 110, 000, 000.",
)
SPACED_GRADIENT = Fault(
    "linspace",
    "The gradients of the start and the stop are 0.",
    "The first element is the start, so its gradient is 1.",
)


for kind, x in {"float64": X, "bool": X > 0, "scalar": I32(3), "empty": np.zeros((0, 3))}.items():
    for name in ("zeros", "ones"):
        case(
            f"samediff.{name}Like",
            kind,
            [x],
            lambda sd, x, name=name: getattr(sd, f"{name}Like")(x),
            lambda sd, x, name=name: getattr(samediff, f"{name}_like")(x),
        )
case(
    "samediff.onesLike",
    "dtype",
    [X],
    lambda sd, x: sd.onesLike(x, "INT"),
    lambda sd, x: samediff.ones_like(x, "int32"),
)
case("samediff.zerosLike", "dtype", [X], ours=lambda sd, x: samediff.zeros_like(x, "int32"))
for dtype, shape, value in [
    ("float64", [2, 3], 0.1),
    ("float32", [3], -2.5),
    ("int32", [1, 2], 7),
    ("bool", [2], True),
    ("float16", [0, 2], 1.5),
]:
    case(
        "samediff.fill",
        dtype,
        [I32(shape)],
        # Java fills only with numbers.
        None
        if dtype == "bool"
        else lambda sd, shape, t=dtype, v=value: sd.fill(shape, data_type(t), float(v)),
        lambda sd, shape, t=dtype, v=value: samediff.fill(shape, v, t),
    )
case("samediff.fill", "large", [I32([2])], ours=lambda sd, n: samediff.fill(n, 2**60 + 1, "int64"))
case("samediff.fill", "scalar", [X[0, 0]], ours=lambda sd, x: samediff.fill((), x))
case("samediff.fill", "row", [X[0]], ours=lambda sd, x: samediff.fill((2, 3), x))
imported("fill", "value-input", [I32([2, 3]), X[0, 0]], dtypes=["float64"])
for dtype, order in [("float32", "c"), ("int64", "f")]:
    case(
        "op.create",
        dtype,
        [np.array([2, 3])],
        lambda sd, shape, t=dtype, order=order: sd.create(shape, data_type(t), order, True),
    )

for label, dtype, bounds in [
    ("float64", "float64", (0.1, 1.0, 0.25)),
    ("float32", "float32", (2.0, -1.0, -0.5)),
    ("int32", "int32", (1, 9, 3)),
    ("int64", "int64", (5, -2, -2)),
    ("none", "int64", (3, 3, 1)),
]:
    case(
        "samediff.range",
        label,
        [],
        lambda sd, t=dtype, b=bounds: sd.range(*map(float, b), data_type(t)),
        lambda sd, t=dtype, b=bounds: samediff.range(
            *(sd.constant(f"b{i}", np.array(x, t)) for i, x in enumerate(b)), dtype=t
        ),
    )
    case(
        "samediff.range",
        f"{label}-inputs",
        [np.array(x, dtype) for x in bounds],
        lambda sd, *x, t=dtype: sd.range(*x, data_type(t)),
        lambda sd, *x, t=dtype: samediff.range(*x, dtype=t),
        differentiable=False,
    )
for label, bounds in {"large": (2**60 + 1, 2**60 + 8, 3), "crossed": (5, 2, 1)}.items():
    case(
        "samediff.range", label, list(map(np.array, bounds)), ours=lambda sd, *x: samediff.range(*x)
    )
imported("range", "integers", [], ints=[1, 8, 2], dtypes=["int32"])
for dtype, bounds in [
    ("float64", (0.1, 2.0, 5)),
    ("float32", (3.0, -1.0, 3)),
    ("float64", (1.5, 4.0, 1)),
]:
    case(
        "samediff.linspace",
        f"{dtype}-{bounds[2]}",
        [],
        lambda sd, t=dtype, b=bounds: sd.linspace(data_type(t), *b),
        lambda sd, t=dtype, b=bounds: samediff.linspace(
            sd.constant("start", np.array(b[0], t)), *b[1:], t
        ),
    )
case(
    "samediff.linspace",
    "inputs",
    [X[0, 0], X[0, 1], np.array(4)],
    lambda sd, *x: sd.linspace(*x, "DOUBLE"),
    lambda sd, *x: samediff.linspace(*x, "float64"),
    gradient_fault=SPACED_GRADIENT,
)
case(
    "op.linspace_random",
    "legacy",
    [],
    lambda sd: java["random.impl.Linspace"](sd, 1.0, 3.0, 5).outputVariable(),
)

for label, theirs, ours in [
    ("square", [3], lambda sd: sd.math.eye(3, dtype="float32")),
    ("wide", [2, 3], lambda sd: sd.math.eye(2, 3, "float32")),
    ("batch", [3, 2, "FLOAT", [2, 1]], lambda sd: sd.math.eye(3, 2, "float32", batch_shape=(2, 1))),
]:
    case("math.eye", label, [], lambda sd, a=theirs: sd.math().eye(*a), ours)
for sizes in ([3], [2, 3]):
    case(
        "math.eye",
        f"inputs-{len(sizes)}",
        list(map(I32, sizes)),
        lambda sd, *x: sd.math().eye(*x),
        lambda sd, *x: sd.math.eye(*x, dtype="float32"),
        fault=EYE,
        expected=lambda *x: np.eye(*x, dtype="float32"),
    )
case("math.eye", "vectors", [I32([2]), I32([3])], lambda sd, *x: sd.math().eye(*x))

IDS = np.array([[2, 0, 1], [3, -1, 2]])
for label, ids, theirs, ours in [
    ("default", I32(IDS[0]), [4], {"dtype": "float32"}),
    ("outside", IDS, [3], {"dtype": "float32"}),
    ("scalar", np.array(1), [3], {"dtype": "float32"}),
    ("empty", IDS[:0], [4], {"dtype": "float32"}),
    ("axis", IDS, [4, 1, 2.5, -1.0], {"axis": 1, "on": 2.5, "off": -1.0, "dtype": "float32"}),
    (
        "float64",
        IDS,
        [4, 0, 0.9, 0.1, "DOUBLE"],
        {"axis": 0, "on": 0.9, "off": 0.1, "dtype": "float64"},
    ),
    ("int32", IDS, [4, -1, 5.0, 2.0, "INT"], {"on": 5, "off": 2, "dtype": "int32"}),
    ("axis-2", IDS, [4, -2, 1.0, 0.0], {"axis": -2, "dtype": "float32"}),
]:
    case(
        "samediff.oneHot",
        label,
        [ids],
        lambda sd, x, a=theirs: sd.oneHot(x, *a),
        lambda sd, x, depth=theirs[0], a=ours: samediff.one_hot(x, depth, **a),
        **(
            {}
            if ids.size
            else {"fault": NO_INDICES, "expected": lambda x: np.zeros((0, 3, 4), "f4")}
        ),
    )
case("samediff.oneHot", "bool", [IDS], ours=lambda sd, x: samediff.one_hot(x, 4, dtype="bool"))
case(
    "samediff.oneHot",
    "large",
    [IDS],
    ours=lambda sd, x: samediff.one_hot(x, 4, -1, 2**60 + 1, 0, "int64"),
)
imported(
    "onehot",
    "inputs",
    [IDS, I32(4), np.float32(2), np.float32(-1)],
    ints=[-1, 4],
    floats=[1, 0],
    differentiable=False,
)

LENGTHS = I32([1, 3, 0])
for label, lengths, arguments in [
    ("longest", LENGTHS, ["bool"]),
    ("fixed", LENGTHS, [5, "float32"]),
    ("matrix", np.array([[1, 2], [4, 0]]), [4, "int32"]),
]:
    case(
        "samediff.sequenceMask",
        label,
        [lengths],
        lambda sd, x, a=arguments: sd.sequenceMask(x, *a[:-1], data_type(a[-1])),
        lambda sd, x, a=arguments: samediff.sequence_mask(x, *a[:-1], dtype=a[-1]),
    )
for length in (2, 5):
    case(
        "samediff.sequenceMask",
        f"input-{length}",
        [LENGTHS, I32(length)],
        lambda sd, *x: sd.sequenceMask(*x, "FLOAT"),
        lambda sd, *x: samediff.sequence_mask(*x, "float32"),
        same=length > LENGTHS.max(),
        fault=None if length > LENGTHS.max() else SHORT_MASK,
        expected=lambda x, n: np.float32(np.arange(max(n, x.max())) < x[:, None]),
    )
