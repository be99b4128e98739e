"""Sizes from data, updates in place and donation on the cuda back end."""

import contextlib
import functools
import os

import numpy as np
import pytest
from agreement import check_aliasing
from simulated_gpu import temporaries_apart

import samediff
from samediff import SameDiff

SEEDS = range(*map(int, os.environ.get("SAMEDIFF_TEST_SEEDS", "2:8").split(":")))
TABLE = np.arange(12.0).reshape(4, 3)


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def counts(gpu):
    if gpu is None:
        pytest.skip("only the simulated GPU keeps counts")
    return gpu.counts


def compiled(build, *shapes, donate=()):
    sd = SameDiff(backend="cuda")
    inputs = [sd.placeholder(f"x{n}", "float64", shape) for n, shape in enumerate(shapes)]
    return sd.function(inputs, build(*inputs), donate=donate)


def test_results_whose_size_comes_from_data(cupy):
    function = compiled(lambda x: [x[x > 4] * 2, x[x[:, 0] > 4] @ x.T, x + 1], (None, 3))
    for x in (TABLE, -TABLE, TABLE[::-1] + 3, TABLE):
        wanted = x[x > 4] * 2, x[x[:, 0] > 4] @ x.T, x + 1
        for on_host, on_gpu, want in zip(
            function(x), function(cupy.asarray(x)), wanted, strict=True
        ):
            np.testing.assert_array_equal(on_host, want, strict=True)
            np.testing.assert_array_equal(on_gpu.get(), want, strict=True)
    assert function.compilations == 1


def test_a_tape_grows_with_its_contents_and_is_seldom_copied(counts):
    sd = SameDiff(backend="cuda")
    fed, x = sd.placeholder("x", "float64", (2,)), np.array([0.99, 1.01])
    _, y = sd.while_loop(lambda i, _: i < 100, lambda i, y: (i + 1, y * fed), (0, fed))
    function = sd.function([fed], [sd.grad(y, fed)])
    counts.clear()
    np.testing.assert_allclose(function(x)[0], 101 * x**100)
    assert 0 < counts["copied"] < 2 * 100 * x.nbytes


def test_a_failed_reservation_leaves_the_function_usable(gpu):
    def build(x):
        kept = x[: (x > 0).sum()]
        return [samediff.cumsum(kept[:, None] * kept, 0).sum()]

    function = compiled(build, (None,))
    assert function([1.0, 1.0, -1.0]) == (6,)
    with pytest.raises(samediff.AllocationError, match="on the GPU"):
        function(np.ones(300_000))
    assert function([2.0]) == (4,)


def test_a_branch_that_is_not_taken_needs_no_memory_and_no_grid(gpu):
    def build(x):
        exact = lambda: samediff.cumsum(x[:, None] * x, 0).sum()  # noqa: E731
        return [samediff.cond(x[0] < 0, exact, x.sum)]

    assert compiled(build, (None,))(np.ones(10**6)) == (10**6,)


def first_row_from(x, y):
    return [x.at[0].set(y[1])]


def test_a_donated_array_on_the_gpu_is_updated_where_it_is(cupy):
    function, want = compiled(first_row_from, (4, 3), (4, 3), donate="x0"), TABLE.copy()
    x = cupy.asarray(TABLE)
    address = x.data.ptr
    for scale in (2, 3, 4):
        (x,), want[0] = function(x, TABLE * scale), TABLE[1] * scale
        assert x.data.ptr == address
        np.testing.assert_array_equal(x.get(), want, strict=True)


def test_a_donated_array_on_the_host(cupy):
    function, want = compiled(first_row_from, (4, 3), (4, 3), donate="x0"), TABLE.copy()
    want[0] = -TABLE[1]
    np.testing.assert_array_equal(function(TABLE.copy(), -TABLE)[0], want, strict=True)
    (on_gpu,) = function(TABLE.copy(), cupy.asarray(-TABLE))
    np.testing.assert_array_equal(on_gpu.get(), want, strict=True)


@pytest.mark.parametrize("build", [first_row_from, lambda x, y: first_row_from(x, x)])
def test_a_donated_array_that_is_fed_twice_is_kept(cupy, build):
    x = cupy.asarray(TABLE)
    (result,) = compiled(build, (4, 3), (4, 3), donate="x0")(x, x)
    np.testing.assert_array_equal(result.get(), TABLE[[1, 1, 2, 3]])
    np.testing.assert_array_equal(x.get(), TABLE)


def test_a_donated_array_of_another_library_is_kept(cupy, counts, monkeypatch):
    class Foreign:
        array = cupy.asarray(TABLE)
        __dlpack_device__ = array.__dlpack_device__

    monkeypatch.setattr(cupy, "from_dlpack", lambda foreign: foreign.array)
    (result,) = compiled(first_row_from, (4, 3), (4, 3), donate="x0")(Foreign(), TABLE)
    np.testing.assert_array_equal(result.get(), TABLE[[1, 1, 2, 3]])
    np.testing.assert_array_equal(Foreign.array.get(), TABLE)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_updates(seed, gpu):
    is_guarded = gpu and seed % 3
    guarded = functools.partial(temporaries_apart, gpu) if is_guarded else contextlib.nullcontext
    check_aliasing(seed, "cuda", guarded)


def test_complex_arrays_stay_on_the_gpu_and_are_donated(cupy):
    sd, z = SameDiff(backend="cuda"), TABLE + 1j * TABLE[::-1]
    x = sd.placeholder("x", "complex128", (None, 3))
    function = sd.function([x], [x * sd.var("w", z[0]), abs(x)], donate=[x])
    on_gpu = [each.get() for each in function(cupy.asarray(z))]
    for product, magnitude in (on_gpu, function(z.copy())):
        np.testing.assert_allclose(product, z * z[0], strict=True)
        np.testing.assert_allclose(magnitude, abs(z), strict=True)
