"""Every row of the op suite, and its gradient, exported and run in onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest
from exporting import assert_same, exported
from op_cases import CASES
from test_ops import as_tuple, build, is_differentiable, map_inputs

import samediff

# Matrix factorisations, and what is built on them.
FACTORISING = {
    *("cholesky", "eigh", "eigvalsh", "lu", "qr", "svd"),
    *("logdet", "lstsq", "matrix_inverse", "pinv", "slogdet", "solve", "triangular_solve"),
}


def in_float32(case):
    narrow = map_inputs(case.args, lambda x: x.astype("float32") if x.dtype == float else x)
    return replace(case, args=narrow)


def fixed(array):
    return array.shape


def open_sizes(array):
    return (None,) * array.ndim


@pytest.mark.parametrize("shape_of", [fixed, open_sizes])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case, shape_of, tmp_path):
    narrow = in_float32(case)
    sd, feeds, outputs = build(narrow, shape_of)
    if case.op in FACTORISING:
        with pytest.raises(samediff.UnsupportedError, match=case.op):
            exported(sd, outputs, tmp_path)
        return
    results = exported(sd, outputs, tmp_path)(feeds)
    wide = map_inputs(narrow.args, lambda x: x.astype(float) if x.dtype == "float32" else x)
    expected = as_tuple(case.expected(*wide))
    assert_same(
        results, [np.asarray(x, y.dtype) for x, y in zip(expected, outputs, strict=True)], 1e-5
    )


@pytest.mark.parametrize(
    "case", [x for x in CASES if is_differentiable(x) and x.op not in FACTORISING], ids=str
)
def test_gradients(case, tmp_path):
    sd, feeds, outputs = build(in_float32(case), open_sizes)
    total = sum(samediff.math.sin(y).sum() for y in outputs if y.dtype.kind == "f")
    gradients = sd.grad(total, [x for x in feeds if x.dtype.kind == "f"])
    expected = sd.function(list(feeds), gradients, backend="reference")(*feeds.values())
    assert_same(exported(sd, gradients, tmp_path)(feeds), expected, 5e-5)
