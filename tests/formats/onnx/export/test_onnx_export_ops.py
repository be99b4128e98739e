"""Every row of the op suite, and its gradient, exported and run in onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest
from exporting import assert_right_at_other_sizes, assert_same, exported
from op_cases import CASES
from op_cases.running import as_tuple, build, is_differentiable, map_inputs

import samediff

# Matrix factorisations and what is built on them, and functions that ONNX lacks.
REFUSED = {
    *("cholesky", "eig", "eigvals", "eigh", "eigvalsh", "lu", "qr", "svd"),
    *("logdet", "lstsq", "matrix_inverse", "pinv", "slogdet", "solve", "triangular_solve"),
    *("try_cholesky", "try_inv", "try_solve"),
    "random_gamma",
    *("bessel_i", "bessel_j", "bessel_k", "bessel_y", "erfcx", "erfinv", "ndtri", "tgamma"),
    # These give or take complex tensors, which may only be intermediates.
    *("complex", "fft", "ifft", "rfft", "fftn", "ifftn", "rfftn"),
}
EXPORTED = [case for case in CASES if case.op not in REFUSED]
# The last size of their indices decides a rank, so it must be fixed.
INDEXED_BY_ROWS = {"gather_nd", "scatter_nd", "scatter_nd_add", "scatter_nd_update"}


def with_floats_as(dtype, case):
    args = map_inputs(case.args, lambda x: x.astype(dtype) if x.dtype.kind == "f" else x)
    return replace(case, args=args)


def with_dynamic_sizes(case):
    def shape_of(x):
        kept = x.shape[-1:] if case.op in INDEXED_BY_ROWS and x.dtype.kind == "i" else ()
        return (None,) * (x.ndim - len(kept)) + kept

    return build(case, shape_of)


def assert_expected(results, case, outputs):
    expected = as_tuple(case.expected(*with_floats_as(float, case).args))
    typed = [np.asarray(x, y.dtype) for x, y in zip(expected, outputs, strict=True)]
    assert_same(results, typed, 1e-5)


@pytest.mark.parametrize("case", [x for x in CASES if x.op in REFUSED], ids=str)
def test_refusal(case, tmp_path):
    sd, _, outputs = build(case, np.shape)
    with pytest.raises(samediff.UnsupportedError, match=rf"\n  {case.op} \("):
        sd.save(tmp_path / "m.onnx", outputs=outputs)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("case", EXPORTED, ids=str)
@pytest.mark.sampled(2)
def test_fixed_sizes_and_loading_back(case, tmp_path):
    case = with_floats_as("float32", case)
    sd, feeds, outputs = build(case, np.shape)
    assert_expected(exported(sd, outputs, tmp_path)(feeds), case, outputs)
    back = samediff.load(tmp_path / "m.onnx", backend="reference")
    results = back.output({x.name: feeds[x] for x in feeds if x.name in back.inputs})
    assert_expected(results.values(), case, outputs)


@pytest.mark.parametrize("case", EXPORTED, ids=str)
def test_dynamic_sizes(case, tmp_path):
    sd, feeds, outputs = with_dynamic_sizes(with_floats_as("float32", case))
    assert_right_at_other_sizes(exported(sd, outputs, tmp_path), sd, feeds, outputs, 1e-5)


@pytest.mark.parametrize(
    "case",
    # A determinant's derivatives are cofactors, which come from a factorisation.
    [x for x in EXPORTED if is_differentiable(x) and x.op != "matrix_determinant"],
    ids=str,
)
@pytest.mark.sampled(2)
def test_gradients_at_dynamic_sizes(case, tmp_path):
    sd, feeds, outputs = with_dynamic_sizes(with_floats_as("float32", case))
    total = sum(samediff.math.sin(y).sum() for y in outputs if y.dtype.kind == "f")
    gradients = sd.grad(total, [x for x in feeds if x.dtype.kind == "f"])
    assert_right_at_other_sizes(exported(sd, gradients, tmp_path), sd, feeds, gradients, 5e-5)
