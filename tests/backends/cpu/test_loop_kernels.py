"""Loop kernels on short axes, strided and looked-up elements, and results that are streamed."""

import dataclasses

import numpy as np
import pytest
import scipy.special
from guard_pages import SIDES, guard_pages

import samediff
from samediff import SameDiff, math, nn
from samediff.backends.cpu.kernels.loops import loop_module
from samediff.backends.cpu.runtime import loader
from samediff.backends.llvm.target import host
from samediff.compiler.loop_ir.steps import LoopKernel


def same(function):
    return function, function


def forces(x):
    offsets = x[None] - x[:, None]
    return (offsets / ((offsets * offsets).sum(-1, keepdims=True) + 1)).sum(1)


def picks(x):
    return (abs(x[:, 0]) > 0.5).astype("int64")


# Our function, NumPy's, and the shape of a row.
CASES = {
    "sum of 2": (*same(lambda x: (x * x).sum(-1)), (2,)),
    "max of 7": (*same(lambda x: x.max(-1)), (7,)),
    "softmax of 3": (nn.softmax, lambda x: scipy.special.softmax(x, -1), (3,)),
    "scaled rows of 4": (*same(lambda x: x * x[:, :1]), (4,)),
    "flags of 3": (*same(lambda x: x > x[:, 1:2]), (3,)),
    "column sums of 3": (*same(lambda x: (x[6:] * x[6:, 2:]).sum(0)), (3,)),
    "column sums of 20": (*same(lambda x: x[6:].sum(0)), (20,)),
    "matrices times vectors": (*same(lambda x: (x * x[:, None, 0]).sum(-1)), (3, 3)),
    "two reduced axes": (*same(lambda x: (x[:, :, :2] * x[:, :, 2:]).min((1, 2))), (11, 3)),
    "channels last": (*same(lambda x: x.transpose(0, 2, 1) + 1), (3, 19)),
    "last column": (*same(lambda x: x[:, 2] + 1), (3,)),
    "looked-up rows": (
        lambda x: samediff.gather(x[-1].reshape(2, 3), picks(x)),
        lambda x: x[-1].reshape(2, 3)[picks(x)],
        (6,),
    ),
    "forces": (*same(lambda x: forces(x[6:])), (3,)),
}


@pytest.mark.parametrize("name", CASES)
def test_short_last_axes(name):
    ours, numpys, row = CASES[name]
    sd = SameDiff(backend="cpu")
    fed = sd.placeholder("x", "float32", ("n", *row))
    function = sd.function([fed], [ours(fed)])
    for count in (7, 16, 77):
        x = np.random.default_rng(count).standard_normal((count, *row), np.float32)
        x[3].flat[1] = np.nan
        for side in SIDES:
            with guard_pages(side):
                np.testing.assert_allclose(function(x)[0], numpys(x), rtol=1e-5, atol=1e-5)


def test_streamed_results_with_rows_of_any_alignment(monkeypatch):
    def with_a_small_cache(name, kernel, signature, target):
        module = loop_module(name, kernel, signature, dataclasses.replace(target, cache_bytes=4096))
        texts.append(str(module))
        return module

    texts = []
    monkeypatch.setitem(loader._EMITTERS, LoopKernel, with_a_small_cache)
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", "")
    sd = SameDiff(backend="cpu")
    x, y = sd.placeholder("x", "float32", ("m", "n")), sd.placeholder("y", "float32", ("n",))
    function = sd.function([x, y], [math.maximum(x * 37, y), (x - y).astype("float64")])
    for shape in ((0, 300), (2, 9), (70, 1024), (70, 1027)):
        a = np.random.default_rng(0).standard_normal(shape, np.float32)
        b = np.linspace(-1, 1, shape[1], dtype="float32")
        for got, want in zip(function(a, b), (np.maximum(a * 37, b), a - b), strict=True):
            np.testing.assert_array_equal(got, want)
    assert any("nontemporal" in text and "sfence" in text for text in texts) == host().is_x86
