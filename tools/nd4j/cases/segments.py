"""Running totals, segments, counts and order statistics."""

import numpy as np

import samediff
from nd4j.case import Case, native, uniform
from nd4j.cases import reduction_faults as faults
from nd4j.jvm import java
from samediff import math

X, ROWS = uniform(2, 3, 4), uniform(5, 2)
WHOLE = np.int32([[3, -7], [2, 5], [-1, 4], [-6, 2], [9, 1]])
GRADIENT_FAULTS = {"cumsum": faults.CUMSUM_GRADIENT, "cumprod": faults.CUMPROD_GRADIENT}
CASES = []


def add(*args, **kwargs):
    CASES.append(Case(*args, **kwargs))


def cumulate(name, label, x, axis, exclusive=False, reverse=False, **more):
    add(
        f"samediff.{name}",
        label,
        [x],
        lambda sd, x: getattr(sd, name)(x, exclusive, reverse, [axis]),
        lambda sd, x: getattr(samediff, name)(x, axis, exclusive=exclusive, reverse=reverse),
        gradient_fault=GRADIENT_FAULTS[name] if name == "cumprod" or axis or reverse else None,
        **more,
    )


for name in ("cumsum", "cumprod"):
    cumulate(name, "plain", X, 1)
    cumulate(name, "first", X, 0)
    cumulate(name, "exclusive", X, 2, exclusive=True)
    cumulate(name, "reverse", X.astype("float32"), -1, reverse=True)
    cumulate(name, "both", X, 1, True, True)
    cumulate(name, "zero", np.array([2.0, 0, 3]), 0)
    cumulate(name, "empty", np.zeros((0, 3)), 1)
    op = f"samediff.{name}"
    add(
        op,
        "axes",
        [X],
        lambda sd, x, name=name: getattr(sd, name)(x, False, False, [0, 2]),
        gradient_fault=GRADIENT_FAULTS[name],
    )
    add(
        op,
        "flat",
        [X],
        None,
        lambda sd, x, name=name: getattr(samediff, name)(x),
        gradient_fault=faults.CUMPROD_GRADIENT if name == "cumprod" else None,
    )
    add(
        op,
        "no-axis",
        [X[0]],
        lambda sd, x, name=name: native(sd, name, [x], ints=[0, 1]),
        differentiable=False,
    )
    add(
        op,
        "axis-input",
        [X],
        lambda sd, x, name=name: native(
            sd, name, [x, sd.constant(np.array(-2, "int32"))], ints=[1, 0], bools=[True, False]
        ),
        differentiable=False,
    )
cumulate("cumprod", "int32", WHOLE, 0, same=False)
# Java's `cumsum` takes only floats.
add(
    "samediff.cumsum",
    "int64",
    [WHOLE.astype("int64") * (2**55 + 1)],
    None,
    lambda sd, x: samediff.cumsum(x, 0),
)


def segment(kind, label, x, ids, count=None, **more):
    theirs = f"segment{kind}" if count is None else f"unsortedSegment{kind}"
    ours = f"{'' if count is None else 'unsorted_'}segment_{kind.replace('N', '_n').lower()}"
    counts = [] if count is None else [count]
    add(
        f"samediff.{theirs}",
        label,
        [x, ids],
        lambda sd, x, ids: getattr(sd, theirs)(x, ids, *counts),
        lambda sd, x, ids: getattr(samediff, ours)(x, ids, *counts),
        **more,
    )


def first_segment(kind):
    if kind in ("Sum", "Mean"):
        return {}
    summary = getattr(np, kind.lower())
    return {
        "fault": faults.FIRST_SEGMENT,
        "expected": lambda x, ids: np.array([summary(x[ids == i]) for i in range(3)]),
    }


for kind in ("Sum", "Prod", "Max", "Min", "Mean", "SqrtN"):
    if kind != "SqrtN":
        segment(kind, "matrix", ROWS, np.int32([0, 0, 1, 2, 2]))
        segment(
            kind,
            "vector",
            ROWS[:, 0].astype("float32"),
            np.int64([0, 1, 1, 1, 2]),
            **first_segment(kind),
        )
        segment(kind, "gaps", ROWS, np.int32([1, 1, 3, 3, 3]))
        for label, x, ids in [("column", ROWS[:3, :1], [0, 1, 1]), ("row", ROWS[:1], [0])]:
            ours = getattr(samediff, f"segment_{kind.lower()}")
            add(
                f"samediff.segment{kind}",
                label,
                [x, np.int32(ids)],
                None,
                lambda sd, *a, f=ours: f(*a),
            )
    segment(kind, "matrix", ROWS, np.int32([2, 0, 1, 2, 0]), 3)
    segment(kind, "vector", ROWS[:, 0].astype("float32"), np.int64([1, 0, 1, 1, 0]), 2)
    segment(kind, "gaps", ROWS, np.int32([3, 1, 3, 1, 1]), 5)
    for label, x, ids in [("column", ROWS[:3, :1], [1, 0, 1]), ("row", ROWS[:1], [1])]:
        ours = getattr(samediff, f"unsorted_segment_{kind.replace('N', '_n').lower()}")
        add(
            f"samediff.unsortedSegment{kind}",
            label,
            [x, np.int32(ids)],
            None,
            lambda sd, *a, f=ours: f(*a, 2),
        )
    if kind not in ("Mean", "SqrtN"):
        segment(kind, "int32", WHOLE, np.int32([0, 0, 1, 2, 2]))
        segment(kind, "int32", WHOLE, np.int32([2, 0, 1, 2, 0]), 3)
    # Java cannot build `unsortedSegmentSqrtN` with its count as an input.
    if kind != "SqrtN":
        add(
            f"samediff.unsortedSegment{kind}",
            "count-input",
            [ROWS, np.int32([2, 0, 1, 2, 0])],
            lambda sd, x, ids, kind=kind: getattr(sd, f"unsortedSegment{kind}")(
                x, ids, sd.constant(np.array(3, "int32"))
            ),
        )

LABELS, GUESSES = np.int32([0, 2, 2, 1, 2]), np.int32([1, 2, 2, 1, 0])
for label, inputs, theirs, ours in [
    ("float32", [], ["FLOAT"], {"dtype": "float32"}),
    ("classes", [], [4], {"num_classes": 4, "dtype": "int32"}),
    ("weights", [np.int32([1, 2, 3, 4, 5])], [], {"dtype": "int32"}),
    ("float-weights", [ROWS[:, 0] * 4], [], {"dtype": "int32"}),
]:
    add(
        "math.confusionMatrix",
        label,
        [LABELS, GUESSES, *inputs],
        lambda sd, *a, more=theirs: sd.math().confusionMatrix(*a, *more),
        lambda sd, *a, more=ours: math.confusion_matrix(*a, **more),
    )


def top_three(x):
    positions = np.argsort(-x, kind="stable")[..., :3]
    return np.take_along_axis(x, positions, -1), positions.astype("int32")


def top_k(sd, x, is_sorted=True):
    return native(sd, "top_k", [x, sd.constant(np.array(3, "int32"))], ints=[3], bools=[is_sorted])


add(
    "op.top_k",
    "method",
    [X],
    lambda sd, x: sd.nn().topK(x, 3.0, True),
    fault=faults.TOP_K_ARGUMENTS,
    expected=top_three,
)
add("op.top_k", "input", [X], top_k)
add("op.top_k", "unsorted", [X], lambda sd, x: top_k(sd, x, False))
add(
    "op.top_k",
    "ties",
    [np.float32([0, 0, -1, 0, 0])],
    top_k,
    fault=faults.TOP_K_TIES,
    expected=top_three,
    differentiable=False,
)
add(
    "op.top_k",
    "long",
    [np.where(np.arange(80) % 9, np.arange(80) % 7, np.nan).reshape(2, 40)],
    None,
    lambda sd, x: samediff.argsort(x, descending=True),
)
SORTED = {
    "distinct": X,
    "ties": np.float32([[1, 4, 4, 2, 4], [0, 0, 1, 0, 0]]),
    "nan": np.array([1, np.nan, -np.inf, 3, np.inf]),
    "int64": np.int64([2**60 + 1, 2**60 + 2, -5, 2**60]),
    "empty": np.zeros((0, 3)),
}
for label, x in SORTED.items():
    smooth = {"differentiable": label == "distinct"}
    add("op.top_k", f"ours-{label}", [x], None, lambda sd, x: samediff.top_k(x, 3), **smooth)
    add(
        "op.top_k",
        f"least-{label}",
        [x],
        None,
        lambda sd, x: samediff.top_k(x, 1, largest=False),
        **smooth,
    )
    add(
        "op.top_k",
        f"sort-{label}",
        [x],
        None,
        lambda sd, x: [samediff.sort(x), samediff.argsort(x)],
        **smooth,
    )

SCORES = np.float32([[1, 3, 2, 0], [5, 5, 5, 1], [0, 1, 2, 3]])
add(
    "op.in_top_k",
    "plain",
    [X[0].astype("float32"), np.int32([2, 0, 3])],
    lambda sd, x, y: java.InTopK(sd, x, y, 2).outputVariable(),
)
add(
    "op.in_top_k",
    "ties",
    [SCORES, np.int32([2, 2, 1])],
    lambda sd, x, y: java.InTopK(sd, x, y, 2).outputVariable(),
)
for label, x, reverse in [("least", X, 0), ("greatest", X, 1), ("vector", WHOLE[:, 0], 0)]:
    add(
        "op.nth_element",
        label,
        [x],
        lambda sd, x, r=reverse: native(
            sd, "nth_element", [x, sd.constant(np.array(1, "int32"))], ints=[r], bools=[bool(r)]
        ),
    )

for label, x in [("int32", np.int32([4, 1, 4, 2, 1, 4])), ("float64", np.array([0.5, -1, 0.5, 3]))]:
    for name in ("Unique", "UniqueWithCounts"):
        add(
            "op.unique" if name == "Unique" else "op.unique_with_counts",
            label,
            [x],
            lambda sd, x, name=name: java[name](sd, x).outputVariables(),
            lambda sd, x, name=name: samediff.unique(
                x, sorted=False, return_inverse=True, return_counts=name != "Unique"
            ),
            same=False,
            differentiable=False,
        )
for label, x, y in [
    ("int32", np.int32([5, 1, 3, 1, 7]), np.int32([3, 9])),
    ("float", np.array([0.5, 2, 4]), np.array([2.0])),
    ("none-left", np.int32([1, 2]), np.int32([2, 1])),
]:
    add(
        "math.listDiff",
        label,
        [x, y],
        lambda sd, x, y: sd.math().listDiff(x, y),
        lambda sd, x, y: math.list_diff(x, y),
        same=False,
        differentiable=False,
        **(
            {"fault": faults.NONE_LEFT, "expected": lambda x, y: (x[:0], x[:0])}
            if label == "none-left"
            else {}
        ),
    )

for label, weights, ints in [("plain", [ROWS[:, 0]], []), ("least", [ROWS[:, 0]], [5])]:
    add(
        "op.bincount",
        label,
        [LABELS, *weights],
        lambda sd, *a, ints=ints: native(sd, "bincount", a, ints=ints),
    )
for label, sizes in [("size", [5]), ("sizes", [2, 2])]:
    add(
        "op.bincount",
        label,
        [LABELS, ROWS[:, 0]],
        lambda sd, *a, sizes=sizes: native(
            sd, "bincount", [*a, *(sd.constant(np.array(x, "int32")) for x in sizes)]
        ),
        **(
            {"fault": faults.BINCOUNT, "expected": lambda x, weights: np.bincount(x, weights, 5)}
            if label == "size"
            else {}
        ),
    )
add(
    "op.histogram_fixed_width",
    "argument",
    [X, np.array([-1, 1.5])],
    lambda sd, *a: native(sd, "histogram_fixed_width", a, ints=[4]),
)
add(
    "op.histogram_fixed_width",
    "input",
    [X, np.array([-1, 1.5])],
    lambda sd, *a: native(sd, "histogram_fixed_width", [*a, sd.constant(np.array(3, "int32"))]),
)
