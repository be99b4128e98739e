"""Matrix products, diagonals and factorisations."""

import numpy as np

import samediff
from nd4j.case import Case, native, uniform
from nd4j.cases import reduction_faults as faults
from nd4j.jvm import java
from samediff import linalg, math

A, B, CUBE = uniform(2, 3), uniform(3, 4), uniform(2, 3, 4)
SQUARES, SIDES = uniform(2, 3, 3), uniform(2, 3, 2)
POSITIVE = SQUARES @ SQUARES.mT + np.eye(3)
WHOLE = np.int32([[3, -7, 1], [2, 5, -4]])
CASES = []


def add(*args, **kwargs):
    CASES.append(Case(*args, **kwargs))


def both(op, label, inputs, ours, *arguments, **more):
    """Java's method takes the inputs and then `arguments`. `ours` takes the inputs."""
    namespace, name = op.split(".")

    def theirs(sd, *inputs):
        owner = sd if namespace == "samediff" else getattr(sd, namespace)()
        return getattr(owner, name)(*inputs, *arguments)

    add(op, label, inputs, theirs, ours and (lambda sd, *a: ours(*a)), **more)


def single(*arrays):
    return [x.astype("float32") for x in arrays]


PRODUCTS = {
    "matrices": [A, B],
    "float32": single(A, B),
    "float16": [A.astype("float16"), B.astype("float16")],
    "batches": [SQUARES, CUBE],
    "batch-by-matrix": [SQUARES, B],
    "matrix-by-batch": [A, CUBE],
    "matrix-by-vector": [A, B[:, 0]],
    "vector-by-matrix": [A[0], B],
    "vectors": [A[0], A[1]],
    "row": [A[:1], B],
    "column": [A, B[:, :1]],
    "outer": [A[:, :1], B[:1]],
    "no-rows": [A[:0], B],
}
PRODUCT_FAULTS = {
    x: {"fault": faults.MIXED_RANKS, "expected": np.matmul}
    for x in ("batch-by-matrix", "matrix-by-batch")
}
PRODUCT_FAULTS["vectors"] = {"gradient_fault": faults.VECTORS_GRADIENT}
for label, inputs in PRODUCTS.items():
    both("samediff.mmul", label, inputs, samediff.mmul, **PRODUCT_FAULTS.get(label, {}))
for label, inputs in {
    "int32": [WHOLE, WHOLE.T],
    "broadcast": [SQUARES[:1], CUBE],
    "ranks": [SQUARES[:, None], CUBE],
    "batch-by-vector": [CUBE, B[0]],
    "int64": [WHOLE.astype("int64") + 2**28, WHOLE.T.astype("int64") + 2**28],
    "bool": [WHOLE > 0, WHOLE.T > 2],
}.items():
    add("samediff.mmul", label, inputs, None, lambda sd, a, b: a @ b)
add("samediff.mmul", "no-terms", [A, B], None, lambda sd, a, b: a[:, :0] @ b[:0])
both("linalg.matmul", "matrices", [A, B], linalg.matmul)
for flips in np.ndindex(2, 2, 2):
    for label, (a, b) in {"matrices": (A, B), "batches": (SIDES.mT, CUBE)}.items():

        def ours(a, b, flips=flips):
            product = linalg.mmul(a, b, transpose_a=flips[0] > 0, transpose_b=flips[1] > 0)
            return samediff.permute(product, [*range(a.ndim - 2), -1, -2]) if flips[2] else product

        inputs = [a.mT if flips[0] else a, b.mT if flips[1] else b]
        both("linalg.mmul", f"{label}-{''.join(map(str, flips))}", inputs, ours, *map(bool, flips))
add(
    "linalg.mmul",
    "imported",
    [A.T, B],
    lambda sd, *a: native(
        sd, "matmul", a, ints=[1, 0, 0], floats=[0.5, 0], bools=[True, False, False]
    ),
    gradient_fault=faults.VECTORS_GRADIENT,
)
add(
    "linalg.mmul",
    "beta",
    [A, B],
    lambda sd, *a: native(sd, "matmul", a, ints=[0, 0, 0], floats=[1, 1]),
)

for label, inputs, flips in [
    ("square", [*SQUARES, *POSITIVE], (False, False)),
    ("oblong", [A, A * 2, B, B + 1], (False, False)),
    ("flipped", single(A.T, A.T * 2, B.T, B.T + 1), (True, True)),
]:
    add(
        "samediff.batchMmul",
        label,
        inputs,
        # On other than square matrices, Java's writes beyond its buffers.
        (lambda sd, *a: sd.batchMmul(a[:2], a[2:], False, False)) if label == "square" else None,
        lambda sd, *a, flips=flips: samediff.batch_mmul(
            a[:2], a[2:], transpose_a=flips[0], transpose_b=flips[1]
        ),
        fault=faults.BATCH_MMUL,
        expected=lambda *a: [a[0] @ a[2], a[1] @ a[3]],
    )
for label, inputs, axes in [
    ("one", [CUBE, A], ([1], [1])),
    ("matrices", single(A, B), ([1], [0])),
    ("negative", [CUBE, B], ([-1], [-1])),
]:
    both(
        "samediff.tensorMmul",
        label,
        inputs,
        lambda a, b, axes=axes: samediff.tensor_mmul(a, b, axes),
        *axes,
    )
both("samediff.tensorMmul", "flags", [SQUARES[0], SQUARES[1]], None, [1], [0], True, False, True)
for label, inputs, axes in [
    ("class", [CUBE, SIDES], ([0, 1], [2, 1])),
    ("all", [A, SIDES[0]], ([0, 1], [1, 0])),
]:
    add(
        "samediff.tensorMmul",
        label,
        inputs,
        lambda sd, a, b, axes=axes: java.TensorMmul(sd, a, b, axes).outputVariable(),
        lambda sd, a, b, axes=axes: samediff.tensor_mmul(a, b, axes),
    )

for space, ours in {"math": math, "linalg": linalg}.items():
    both(
        f"{space}.cross", "vectors", [A[0], A[1]], ours.cross, gradient_fault=faults.CROSS_GRADIENT
    )
    both(f"{space}.diag", "vector", [A[0]], ours.diag)
both("math.cross", "rows", single(*SQUARES), math.cross, gradient_fault=faults.CROSS_GRADIENT)
both("math.cross", "int32", [WHOLE, WHOLE[::-1]], math.cross)
both("math.diag", "matrix", [WHOLE], math.diag)
both("math.diagPart", "square", [SQUARES[0]], math.diag_part)
both("linalg.diag_part", "int32", [WHOLE[:, :2]], linalg.diag_part)
both("linalg.diag_part", "rank-4", [uniform(2, 2, 2, 2)], linalg.diag_part)
for label, x in {
    "square": SQUARES[0],
    "batch": SQUARES.astype("float32"),
    "wide": CUBE,
    "int64": WHOLE.astype("int64"),
}.items():
    if label != "int64":
        both("math.trace", label, [x], math.trace)
    both("math.setDiag", label, [x, x[..., 0] * 3], math.set_diag)
add("op.matrix_diag", "batch", [A], lambda sd, x: native(sd, "matrix_diag", [x]))
add("op.matrix_diag_part", "batch", [CUBE], lambda sd, x: native(sd, "matrix_diag_part", [x]))

for label, x, k in [("main", B, 0), ("above", CUBE.astype("float32"), 1), ("below", B.T, -1)]:
    both("linalg.triu", label, [x], lambda x, k=k: linalg.triu(x, k), k)
for label, k in [("above", 1), ("below", -1)]:
    add(
        "linalg.TriuBp",
        label,
        list(CUBE),
        lambda sd, *a, k=k: java.TriuBp(sd, *a, k).outputVariable(),
        lambda sd, *a, k=k: linalg.triu_bp(*a, k),
        differentiable=False,
    )
for label, x, band in [
    ("band", B, (1, 2)),
    ("lower", CUBE, (-1, 0)),
    ("upper", B.T.astype("float32"), (0, -1)),
]:
    both(
        "linalg.matrixBandPart",
        label,
        [x],
        lambda x, band=band: linalg.matrix_band_part(x, *band),
        *band,
    )
add(
    "linalg.matrixBandPart",
    "inputs",
    [B, np.array(0, "int32"), np.array(1, "int32")],
    lambda sd, *a: java.MatrixBandPart(sd, *a).outputVariable(),
    lambda sd, *a: linalg.matrix_band_part(*a),
)
for theirs, dtype, sizes in [
    ("FLOAT", "float32", (3, 4, 0)),
    ("DOUBLE", "float64", (4, 3, -1)),
    ("INT", "int32", (2, 5, 2)),
]:
    add(
        "linalg.tri",
        dtype,
        [],
        lambda sd, a=(theirs, *sizes): sd.linalg().tri(*a),
        lambda sd, a=sizes, dtype=dtype: sd.linalg.tri(*a, dtype=dtype),
    )

LARGER = uniform(5, 5)
for label, x in {
    "matrix": SQUARES[0],
    "batch": SQUARES,
    "float32": SQUARES.astype("float32"),
    "five": LARGER,
    "one": A[:1, :1],
    "small": np.stack([np.eye(4), np.eye(4)[::-1] * 2]) / 64 + 2**-12,
    "pivot": np.array([[0, 2.0], [3, 0]]),
}.items():
    small = {"fault": faults.SMALL_INVERSE, "expected": np.linalg.inv} if label == "small" else {}
    both("math.matrixDeterminant", label, [x], math.matrix_determinant)
    both(
        "math.matrixInverse",
        label,
        [x],
        math.matrix_inverse,
        gradient_fault=faults.INVERSE_GRADIENT,
        **small,
    )
    both("linalg.lu", label, [x], linalg.lu, same=False)
both(
    "math.matrixDeterminant",
    "singular",
    [np.array([[1, 2.0], [2, 4]])],
    math.matrix_determinant,
    differentiable=False,
)
add(
    "op.log_matrix_determinant",
    "batch",
    [np.stack([SQUARES[0], -SQUARES[0]])],
    lambda sd, x: native(sd, "log_matrix_determinant", [x]),
)
for label, x in {
    "matrix": POSITIVE[0],
    "batch": POSITIVE,
    "float32": POSITIVE.astype("float32"),
}.items():
    both("linalg.cholesky", label, [x], linalg.cholesky)
    both("linalg.logdet", label, [x], linalg.logdet)
add(
    "linalg.logdet",
    "asymmetric",
    [POSITIVE + np.triu(SQUARES) / 4],
    None,
    lambda sd, x: linalg.logdet(x),
)

for label, inputs in {
    "matrix": [SQUARES[0], B],
    "batch": [SQUARES, SIDES],
    "float32": single(POSITIVE[0], B),
    "five": [LARGER, uniform(5, 1)],
}.items():
    for adjoint in (False, True):
        both(
            "linalg.solve",
            f"{label}-{adjoint}",
            inputs,
            lambda a, b, adjoint=adjoint: linalg.solve(a, b, adjoint=adjoint),
            adjoint,
        )
add("linalg.solve", "vector", [SQUARES[0], A[0]], None, lambda sd, a, b: linalg.solve(a, b))
add(
    "linalg.solve",
    "pivot",
    [np.array([[0, 2.0], [3, 0]]), A],
    None,
    lambda sd, a, b: linalg.solve(a, b),
)
for lower, adjoint in np.ndindex(2, 2):
    flags = {"lower": bool(lower), "adjoint": bool(adjoint)}
    for label, inputs in {
        "matrix": [POSITIVE[0] + SQUARES[0] / 4, B],
        "batch": single(POSITIVE, SIDES),
    }.items():
        both(
            "linalg.triangularSolve",
            f"{label}-{lower}{adjoint}",
            inputs,
            lambda a, b, flags=flags: linalg.triangular_solve(a, b, **flags),
            *flags.values(),
        )
TALL = uniform(4, 3)
for label, inputs, penalty in [
    ("tall", [TALL, B.T[:, :2]], 0.0),
    ("penalty", [B, SIDES[0]], 0.5),
    ("batch", [SIDES, CUBE], 0.0),
]:
    both(
        "linalg.lstsq",
        label,
        inputs,
        lambda a, b, penalty=penalty: linalg.lstsq(a, b, l2_regularizer=penalty),
        penalty,
        True,
    )
for label, inputs, fast in [("slow", [TALL, B.T[:, :2]], False), ("wide", [B, SIDES[0]], True)]:
    both(
        "linalg.lstsq",
        label,
        inputs,
        None,
        0.0,
        fast,
        fault=faults.LSTSQ,
        expected=lambda a, b: np.linalg.lstsq(a, b)[0],
    )


def is_qr(outputs, x):
    q, r = outputs
    np.testing.assert_allclose(q @ r, x, atol=1e-9)
    np.testing.assert_allclose(q.mT @ q - np.eye(q.shape[-1]), 0, atol=1e-9)
    np.testing.assert_allclose(np.tril(r, -1), 0, atol=1e-9)


def is_svd(outputs, x):
    s, u, v = outputs
    count = s.shape[-1]
    np.testing.assert_allclose(s, np.linalg.svdvals(x), atol=1e-9)
    np.testing.assert_allclose(u[..., :count] * s[..., None, :] @ v[..., :count].mT, x, atol=1e-9)
    for each in (u, v):
        np.testing.assert_allclose(each.mT @ each - np.eye(each.shape[-1]), 0, atol=1e-9)


for label, x, full in [("reduced", TALL, False), ("full", TALL, True), ("batch", SQUARES, False)]:
    both("linalg.qr", label, [x], None, full, holds=is_qr)
for label, x, full in [("reduced", TALL, False), ("full", B, True), ("batch", CUBE, False)]:
    add(
        "linalg.svd",
        label,
        [x],
        lambda sd, x, full=full: java.Svd(sd, x, full, True).outputVariables(),
        holds=is_svd,
    )
    both(
        "linalg.svd", f"values-{label}", [x], lambda x: linalg.svd(x, compute_uv=False), full, False
    )
UNTRIED = {"linalg.qr": "it cannot be written, since the signs of the factors would be ND4J's own"}
