"""Reductions of one tensor: sums, norms, statistics and positions."""

import numpy as np
from scipy import special

import samediff
from nd4j.case import Case, native, uniform
from nd4j.cases import reduction_faults as faults
from nd4j.jvm import java
from samediff import math

X, CHANCES = uniform(2, 3, 4), uniform(2, 3, 4, low=0.05, high=0.9)
WHOLE = np.array([[3, -7, 0, 2], [0, 5, -1, 4], [-6, 0, 0, 1]], "int32")
EMPTY = np.zeros((0, 3))
CASES = []


def add(*args, **kwargs):
    CASES.append(Case(*args, **kwargs))


def method(sd, name):
    namespace, _, name = name.rpartition(".")
    return getattr(sd.math() if namespace == "math" else sd, name)


def reduce(op, label, x, ours, axes=(), keep=False, *, flags=(), sides="both", **more):
    """Java's method takes `flags`, then whether to keep the axes, then the axes."""
    name = RENAMED.get(op, op)
    add(
        op,
        label,
        [x],
        (lambda sd, x: method(sd, name)(x, *flags, keep, list(axes))) if sides != "ours" else None,
        (lambda sd, x: ours(x, axes or None, keepdims=keep)) if sides != "java" else None,
        **more,
    )


RENAMED = {"math.amax": "math.reduceAMax", "math.amin": "math.reduceAmin"}
RENAMED |= {"math.amean": "math.reduceAmean"}
ARITHMETIC = {
    "samediff.sum": samediff.sum,
    "samediff.prod": samediff.prod,
    "samediff.max": samediff.max,
    "samediff.min": samediff.min,
    "samediff.mean": samediff.mean,
    "samediff.norm1": samediff.norm1,
    "samediff.norm2": samediff.norm2,
    "samediff.normmax": samediff.normmax,
    "samediff.squaredNorm": samediff.squared_norm,
    "math.asum": math.asum,
    "math.amax": math.amax,
    "math.amin": math.amin,
    "math.amean": math.amean,
}
for op, ours in ARITHMETIC.items():
    reduce(op, "all", X, ours)
    reduce(op, "outer-kept", X, ours, (0, 2), True)
    reduce(op, "negative-float32", X.astype("float32"), ours, (-2,))
    # Our sums of integers take 64 bits, and our means are float64.
    reduce(op, "int32", WHOLE, ours, (1,), same=False)
    reduce(op, "scalar", X[0, 0, 0], ours, sides="ours")
    reduce(op, "all-kept", X, ours, (), True, sides="ours")
    reduce(op, "single", X[:, :1], ours, (1,), sides="ours")
    reduce(op, "row", X[0, :1], ours, (0,), sides="ours")
    reduce(op, "column", X[0, :, :1], ours, (-1,), True, sides="ours")
    reduce(op, "empty", EMPTY, ours, (0,), sides="ours")
    reduce(op, "empty-all", EMPTY, ours, sides="ours")
    reduce(op, "empty-rows", EMPTY, ours, (1,), sides="ours")
    reduce(op, "nan", np.where(X > 1.5, np.nan, X), ours, (2,), sides="ours", differentiable=False)
    reduce(
        op,
        "infinite",
        np.array([[np.inf] * 2, [-np.inf] * 2, [1, np.inf]]),
        ours,
        (1,),
        sides="ours",
        differentiable=False,
    )
    add(op, "no-axes", [X], None, lambda sd, x, f=ours: f(x, ()))
    if op not in ("math.amax", "math.amin", "math.amean", "samediff.normmax"):
        add(op, "fed-axes", [X, np.array([2, -3])], None, lambda sd, x, axes, f=ours: f(x, axes))
for op in ("samediff.sum", "samediff.max", "samediff.mean"):
    reduce(op, "java-all-kept", X, ARITHMETIC[op], (), True, sides="java")
    reduce(
        op,
        "java-row",
        X[0, :1],
        None,
        (0,),
        sides="java",
        fault=faults.SINGLE_LINE,
        expected=lambda x: x[0],
    )
    reduce(op, "java-empty", EMPTY, ARITHMETIC[op], (0,), sides="java")
    reduce(op, "float16", X.astype("float16"), ARITHMETIC[op], (1,))
reduce("samediff.sum", "large-int64", WHOLE.astype("int64") * (2**55 + 1), samediff.sum, (0,))
reduce("samediff.max", "uint8", WHOLE.astype("uint8"), samediff.max, (0,))
reduce("samediff.min", "bool", WHOLE != 0, samediff.min, (0,), sides="ours")
reduce("samediff.sum", "bool", WHOLE != 0, samediff.sum, (0,), sides="ours")
reduce(
    "samediff.prod",
    "zeros",
    WHOLE.astype(float),
    samediff.prod,
    (1,),
    gradient_fault=faults.PRODUCT_GRADIENT,
)
reduce("samediff.max", "least-uint8", np.zeros((2, 2), "uint8"), samediff.max, (0,), sides="ours")
reduce("samediff.max", "least-int32", np.full(2, -(2**31), "int32"), samediff.max, sides="ours")
reduce(
    "samediff.norm2",
    "huge",
    X.astype("float32") * 1e30,
    samediff.norm2,
    (1,),
    sides="ours",
    differentiable=False,
)

for name in ("sum", "mean", "prod", "reduceMax", "norm2", "normMax", "reduceAmin"):
    add(
        f"op.{name}",
        "axes-input",
        [X],
        lambda sd, x, name=name: getattr(sd.math(), name)(x, sd.constant(np.int32([-1, 0])), True),
    )
add(
    "op.sum",
    "fed-axes",
    [X, np.int32([1])],
    lambda sd, x, axes: sd.math().sum(x, axes, False),
    fault=faults.FED_AXES,
    expected=lambda x, _: x.sum(1),
)
add("op.sum", "no-axes", [X], lambda sd, x: sd.math().sum(x, sd.constant(np.int32([])), False))

for op, ours in {
    "math.countZero": math.count_zero,
    "math.countNonZero": math.count_non_zero,
}.items():
    reduce(op, "all", WHOLE, ours)
    reduce(op, "kept", WHOLE / 8, ours, (-1,), True)
    reduce(op, "bool", WHOLE > 0, ours, (0,), sides="ours")
    reduce(op, "empty", EMPTY, ours, (0,), sides="ours")

for name, ours in {"any": samediff.any, "all": samediff.all}.items():
    for label, x, axes in [
        ("bool", WHOLE > 0, ()),
        ("axis", WHOLE != 0, (0,)),
        ("int32", WHOLE, (-2,)),
        ("float", WHOLE / 8, (0,)),
        ("empty", EMPTY > 0, (0,)),
    ]:
        add(
            f"samediff.{name}",
            label,
            [x],
            lambda sd, x, name=name, axes=axes: getattr(sd, name)(x, list(axes)),
            lambda sd, x, f=ours, axes=axes: f(x, axes or None),
        )
for name in ("IsNaN", "IsInf"):
    add(
        f"op.has{name[2:].lower()}",
        "axis",
        [np.array([[1, np.nan], [-np.inf, 2], [3, 4]])],
        lambda sd, x, name=name: java[f"reduce.bool.{name}"](sd, x, [1]).outputVariable(),
    )

ENTROPIES = {
    "entropy": math.entropy,
    "shannonEntropy": math.shannon_entropy,
    "logEntropy": math.log_entropy,
}
AT_ZERO = {"entropy": np.array, "shannonEntropy": lambda x: x / np.log(2), "logEntropy": np.log}
for name, ours in ENTROPIES.items():
    reduce(f"math.{name}", "all", CHANCES, ours)
    reduce(f"math.{name}", "kept", CHANCES, ours, (0, 2), True)
    reduce(f"math.{name}", "float32", CHANCES.astype("float32"), ours, (-1,))
    reduce(
        f"math.{name}",
        "zero",
        np.array([0.5, 0, 0.25]),
        ours,
        differentiable=False,
        fault=faults.ENTROPY_AT_ZERO,
        expected=lambda x, f=AT_ZERO[name]: f(special.entr(x).sum()),
    )

for label, x, axes in [("all", X, ()), ("axes", X, (0, -1)), ("large", X * 500, (1,))]:
    add(
        "math.logSumExp",
        label,
        [x],
        lambda sd, x, axes=axes: sd.math().logSumExp(x, list(axes)),
        lambda sd, x, axes=axes: math.log_sum_exp(x, axes or None),
        expected=lambda x, axes=axes: special.logsumexp(x, axes or None),
        fault=faults.LOG_SUM_EXP if label == "large" else None,
    )
add(
    "math.logSumExp",
    "kept",
    [X],
    lambda sd, x: java.LogSumExp(sd, x, True, [1]).outputVariable(),
    lambda sd, x: math.log_sum_exp(x, 1, keepdims=True),
    gradient_fault=faults.LOG_SUM_EXP_GRADIENT,
)
for x in (WHOLE.astype("float32"), WHOLE):
    add(
        "math.zeroFraction",
        x.dtype.name,
        [x],
        lambda sd, x: sd.math().zeroFraction(x),
        lambda sd, x: math.zero_fraction(x),
        same=x.dtype.kind == "f",
        differentiable=False,
    )

for name, f in {
    "variance": samediff.variance,
    "standardDeviation": samediff.standard_deviation,
}.items():
    for ddof in (0, 1):
        op, flags = f"samediff.{name}", [bool(ddof)]
        ours = lambda *args, f=f, ddof=ddof, **more: f(*args, ddof=ddof, **more)  # noqa: E731
        # Java's gradient has a factor in float32.
        more = {"flags": flags, "tolerance": 1e-6}
        if name == "variance" and not ddof:
            more["gradient_fault"] = faults.VARIANCE_GRADIENT
        reduce(op, f"all-{ddof}", X, ours, **more)
        reduce(op, f"kept-{ddof}", X, ours, (0, 2), True, **more)
        reduce(op, f"float32-{ddof}", X.astype("float32"), ours, (-1,), **more)
        reduce(op, f"single-{ddof}", X[:, :1], ours, (1,), sides="ours", differentiable=False)
        reduce(op, f"empty-{ddof}", EMPTY, ours, (0,), sides="ours")
    reduce(
        op,
        "int32",
        WHOLE,
        ours,
        (1,),
        flags=flags,
        same=False,
        fault=faults.WHOLE_VARIANCE,
        expected=lambda x, f=np.var if name == "variance" else np.std: f(x, 1, ddof=1).astype(
            "float32"
        ),
    )

for label, x, axes, keep in [
    ("axes", X, (0, 2), False),
    ("kept", X.astype("float32"), (-2,), True),
    ("all", X, (), False),
]:
    add(
        "math.moments",
        label,
        [x],
        lambda sd, x, axes=axes, keep=keep: sd.math().moments(x, list(axes), keep),
        lambda sd, x, axes=axes, keep=keep: math.moments(x, axes or None, keepdims=keep),
        # Java's gradient has a factor in float32.
        tolerance=1e-6,
    )
for label, shift in [("plain", 0.0), ("shifted", 0.75)]:
    add(
        "math.normalizeMoments",
        label,
        [np.array(5.0), X[0], abs(X[1]) + 3],
        lambda sd, *a, shift=shift: sd.math().normalizeMoments(*a, shift),
        lambda sd, *a, shift=shift: math.normalize_moments(*a, shift),
    )
add(
    "op.sufficient_statistics",
    "axes",
    [X],
    lambda sd, x: java.SufficientStatistics(
        sd, x, sd.constant(np.int32([0, 2])), None
    ).outputVariables(),
)
add(
    "op.sufficient_statistics",
    "shift",
    [X, np.array(0.5)],
    lambda sd, x, s: java.SufficientStatistics(
        sd, x, sd.constant(np.int32([1])), s
    ).outputVariables(),
)

for label, x, axes in [
    ("last", X, (-1,)),
    ("two", X.astype("float32"), (0, 2)),
    ("first", X, (0, 1)),
]:
    add(
        "math.standardize",
        label,
        [x],
        lambda sd, x, axes=axes: sd.math().standardize(x, list(axes)),
        lambda sd, x, axes=axes: math.standardize(x, axes),
    )
add(
    "math.standardize",
    "constant",
    [np.ones((2, 3))],
    lambda sd, x: sd.math().standardize(x, [1]),
    lambda sd, x: math.standardize(x, 1),
    differentiable=False,
)
add("math.standardize", "all", [X], None, lambda sd, x: math.standardize(x))


def _clipped(x):
    average = np.sqrt((x * x).sum((0, 2), keepdims=True)) / 8
    return x * np.minimum(1, 0.25 / average)


CLIP_FAULTS = {
    ("clipByNorm", x): {"gradient_fault": faults.CLIP_GRADIENT} for x in ("axis", "axes")
}
CLIP_FAULTS["clipByAvgNorm", "axes"] = {"fault": faults.CLIP_FLOAT32, "expected": _clipped}
for name, ours, limit in [
    ("clipByNorm", math.clip_by_norm, 2.0),
    ("clipByAvgNorm", math.clip_by_avg_norm, 0.25),
]:
    for label, x, axes in [
        ("all", X, ()),
        ("axis", X, (1,)),
        ("axes", X.astype("float32"), (0, -1)),
        ("within", X / 64, ()),
    ]:
        add(
            f"math.{name}",
            label,
            [x],
            lambda sd, x, name=name, a=(limit, list(axes)): getattr(sd.math(), name)(x, *a),
            lambda sd, x, f=ours, a=(limit, axes or None): f(x, *a),
            **CLIP_FAULTS.get((name, label), {}),
        )

TIES = np.array([[1, 4, 4, -4], [-2, -2, 0, 0]], "int32")
POSITIONS = {
    "samediff.argmax": samediff.argmax,
    "samediff.argmin": samediff.argmin,
    "math.iamax": math.iamax,
    "math.iamin": math.iamin,
}
for op, ours in POSITIONS.items():
    same = op.startswith("samediff")
    # Java's `iamax` and `iamin` need an axis.
    whole = "both" if same else "ours"
    reduce(op, "all", X, ours, sides=whole)
    reduce(op, "kept", X.astype("float32"), ours, (-2,), True, same=same)
    reduce(op, "ties", TIES, ours, (1,), same=same)
    reduce(op, "all-kept", X, ours, (), True, same=False, sides=whole)
    reduce(op, "axes", X, ours, (0, 2), sides="java")
    reduce(op, "nan", np.where(X > 1, np.nan, X), ours, (2,), sides="ours")
    reduce(op, "empty", EMPTY, ours, (1,), sides="ours")
    reduce(op, "single", X[:, :1], ours, (1,), sides="ours")
    reduce(op, "bool", TIES > 0, ours, (1,), sides="ours")
add(
    "samediff.argmax",
    "axis-input",
    [X],
    lambda sd, x: native(sd, "argmax", [x, sd.constant(np.array(1, "int32"))], bools=[False]),
)
for label, keep, axes in [("all", False, []), ("kept", True, [1])]:
    add(
        "op.argamax",
        label,
        [X],
        lambda sd, x, a=(keep, axes): java.ArgAmax(sd, [x], *a).outputVariable(),
    )
add(
    "op.argamin",
    "all",
    [X],
    lambda sd, x: java.ArgAmin(sd, [x], False, []).outputVariable(),
    fault=faults.ARGAMIN,
    expected=lambda x: abs(x).argmin(),
)

for name, ours in {"math.firstIndex": math.first_index, "math.lastIndex": math.last_index}.items():
    for label, x, axes, keep in [
        ("vector", X[0, 0], (0,), False),
        ("axis", X, (1,), False),
        ("kept", WHOLE, (-1,), True),
    ]:
        add(
            name,
            label,
            [x],
            lambda sd, x, name=name, a=(keep, list(axes)): method(sd, name)(
                x, java.Conditions.greaterThan(1.0), *a
            ),
            lambda sd, x, f=ours, axes=axes, keep=keep: f(
                x, "gt", 1.0, axes or None, keepdims=keep
            ),
        )
for label, x, condition, axes, keep in [
    ("all", X, "lessThan lt", (), False),
    ("kept", X, "absGreaterThan abs_gt", (0, 2), True),
    ("int32", WHOLE, "equals eq", (-1,), False),
]:
    theirs, ours = condition.split()
    add(
        "samediff.matchConditionCount",
        label,
        [x],
        lambda sd, x, c=theirs, a=(keep, list(axes)): sd.matchConditionCount(
            x, getattr(java.Conditions, c)(1.0), *a
        ),
        lambda sd, x, c=ours, axes=axes, keep=keep: samediff.match_condition_count(
            x, c, 1.0, axes or None, keepdims=keep
        ),
    )
for label, x in [("vector", X[0, 0]), ("cube", X.astype("float32")), ("ties", TIES)]:
    add("math.isMax", label, [x], lambda sd, x: sd.math().isMax(x), lambda sd, x: math.is_max(x))
add(
    "math.isMax",
    "axis",
    [X],
    lambda sd, x: native(sd, "ismax", [x], ints=[1]),
    lambda sd, x: math.is_max(x, 1),
)

for name, ours in {
    "isNonDecreasing": math.is_non_decreasing,
    "isStrictlyIncreasing": math.is_strictly_increasing,
}.items():
    for label, x in [
        ("rising", np.sort(X, None).reshape(4, 6)),
        ("level", np.int32([1, 2, 2])),
        ("falling", np.float32([1, 3, 2])),
        ("one", X[0, 0, :1]),
        ("close", np.array([1, 1 + 1e-9, 1 + 2e-9])),
        ("close-falling", np.array([1, 1 - 1e-9])),
    ]:
        add(
            f"math.{name}",
            label,
            [x],
            lambda sd, x, name=name: getattr(sd.math(), name)(x),
            lambda sd, x, f=ours: f(x),
        )
for x in (X, WHOLE):
    add(
        "samediff.isNumericTensor",
        x.dtype.name,
        [x],
        lambda sd, x: sd.isNumericTensor(x),
        lambda sd, x: samediff.is_numeric_tensor(x),
    )
