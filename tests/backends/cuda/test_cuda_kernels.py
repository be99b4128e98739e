"""The GPU's kernels and their grids, against formulas and `reference`.

Without `--cuda=real` they run on the simulated GPU, and ptxas assembles them if it is installed.
"""

import contextlib
import os
import re

import numpy as np
import pytest
from agreement import assert_agree
from guard_pages import SIDES
from op_cases import CASES
from op_cases.running import assert_results, build
from random_graphs import RandomGraph
from simulated_gpu import temporaries_apart

import samediff
from samediff import SameDiff, cnn, nn

SEEDS = range(*map(int, os.environ.get("SAMEDIFF_TEST_SEEDS", "0:40").split(":")))
RNG = np.random.default_rng(0)

pytestmark = pytest.mark.usefixtures("gpu")


def compiled_for(backend, function, arrays, fixed):
    sd = SameDiff(backend=backend)
    inputs = [
        sd.placeholder(f"x{i}", x.dtype, x.shape if fixed else (None,) * x.ndim)
        for i, x in enumerate(arrays)
    ]
    results = function(sd, *inputs)
    return sd.function(inputs, results if isinstance(results, list) else [results])


def on_gpu(function, *arrays):
    return compiled_for("cuda", lambda sd, *inputs: function(*inputs), arrays, fixed=False)


def agrees_with_reference(function, *arrays, fixed=False):
    """Three times, since a call is launched, then captured, and then replayed."""
    compiled, oracle = (compiled_for(x, function, arrays, fixed) for x in ("cuda", "reference"))
    first, *later = (compiled(*arrays) for _ in range(3))
    for got, want, *again in zip(first, oracle(*arrays), *later, strict=True):
        assert_agree(got, want, 2.0**-52)
        assert all(got.tobytes() == each.tobytes() for each in again)
    return compiled.explain()


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.sampled(3)
def test_every_row_of_the_op_suite(case):
    sd, feeds, outputs = build(case, lambda x: (None,) * x.ndim)
    results = sd.function(list(feeds), outputs, backend="cuda")(*feeds.values())
    assert_results(results, case.expected(*case.args))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled(2)
def test_random_graphs(seed, gpu):
    graph = RandomGraph(seed)
    wanted = [*graph.outputs, *graph.gradients]
    cuda, reference = (
        graph.sd.function(graph.placeholders, wanted, backend=x) for x in ("cuda", "reference")
    )
    is_guarded = gpu and seed % 3
    with temporaries_apart(gpu, SIDES[seed % 2]) if is_guarded else contextlib.nullcontext():
        for _ in range(1 if graph.large else 3):
            feeds = graph.feeds()
            for got, want in zip(cuda(*feeds), reference(*feeds), strict=True):
                assert_agree(got, want, graph.epsilon)


SHAPES = [(0, 5), (5, 0), (1, 1), (3, 2), (257, 33), (2, 3000), (3000, 3), (1, 70_000), (700, 70)]


@pytest.mark.parametrize("axis", [0, 1, None])
def test_thread_groups_of_every_size_reduce(axis):
    function = on_gpu(lambda x: [x.sum(axis), samediff.any(x > 2, axis)], np.ones((1, 1)))
    for shape in SHAPES:
        x = RNG.normal(size=shape)
        total, any_large = function(x)
        np.testing.assert_allclose(total, x.sum(axis), atol=1e-10, strict=True)
        np.testing.assert_array_equal(any_large, (x > 2).any(axis), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
def test_thread_groups_of_every_size_make_several_passes(axis):
    function = on_gpu(lambda x: nn.softmax(x, axis), np.ones((1, 1)))
    for shape in SHAPES[2:]:
        x = RNG.normal(size=shape)
        np.testing.assert_allclose(function(x)[0], np.exp(x) / np.exp(x).sum(axis, keepdims=True))


@pytest.mark.parametrize("axis", [0, 1])
def test_thread_groups_of_every_size_scan(axis):
    def scans(x):
        return [samediff.cumsum(x, axis), samediff.cumsum(x, axis, exclusive=True, reverse=True)]

    function = on_gpu(scans, np.ones((1, 1), "int64"))
    for shape in SHAPES:
        x = RNG.integers(-9, 9, shape)
        sums, rest = function(x)
        np.testing.assert_array_equal(sums, x.cumsum(axis), strict=True)
        np.testing.assert_array_equal(rest, x.sum(axis, keepdims=True) - sums, strict=True)


def test_scatters_keep_their_order():
    def scatters(*inputs):
        return [samediff.scatter_add(*inputs), samediff.scatter_update(*inputs)]

    function = on_gpu(scatters, np.ones((1, 1), "f4"), np.ones(1, int), np.ones((1, 1), "f4"))
    for rows, count, width in [(3, 0, 4), (1, 9, 1), (7, 300, 1), (40, 100, 37), (600, 50, 3)]:
        table, updates = (RNG.normal(size=(n, width)).astype("f4") for n in (rows, count))
        indices = RNG.integers(0, rows, count)
        added, replaced = table.copy(), table.copy()
        for index, update in zip(indices, updates, strict=True):
            added[index] += update
            replaced[index] = update
        np.testing.assert_array_equal(function(table, indices, updates), [added, replaced])


MATMULS = {
    "plain": (lambda a, b: a @ b, (5, 7), (7, 3), 0),
    "transposed": (lambda a, b: a.T @ b.T, (7, 5), (3, 7), 0),
    "parts of rows": (lambda a, b: a[1:, 2:9] @ b[:7, 1:4], (6, 11), (9, 5), 0),
    "batch": (lambda a, b: a @ b, (4, 5, 9), (4, 9, 3), 0),
    "one left for a batch": (lambda a, b: a @ b, (5, 9), (4, 9, 3), 0),
    "reversed": (lambda a, b: a[::-1] @ b[:, ::2], (5, 7), (7, 6), 2),
    "heads": (lambda a, b: samediff.einsum("bqhd,bkhd->bhqk", a, b), (2, 5, 3, 9), (2, 6, 3, 9), 2),
}


@pytest.mark.parametrize("name", MATMULS)
def test_cublas_reads_operands_in_place_where_it_can(name):
    product, *shapes, copies = MATMULS[name]

    def function(sd, a, b):
        return product(a, b)

    arrays = [RNG.normal(size=shape) for shape in shapes]
    report = agrees_with_reference(function, *arrays, fixed=True)
    assert report.count("cuBLAS") == 1
    assert f"kernels: {copies} " in report
    agrees_with_reference(function, *arrays)
    agrees_with_reference(function, *((9 * x).astype("int8") for x in arrays), fixed=True)


def test_matmuls_with_an_empty_axis():
    function = on_gpu(lambda a, b: a @ b + 1, *np.ones((2, 1, 1, 1), "f4"))
    for empty in range(4):
        batch, rows, depth, columns = (0 if axis == empty else 3 for axis in range(4))
        a, b = np.ones((batch, rows, depth), "f4"), np.ones((batch, depth, columns), "f4")
        np.testing.assert_array_equal(function(a, b)[0], a @ b + 1, strict=True)


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 2)])
def test_convolution_and_pooling_with_gradients(stride, dilation, fixed):
    weights, images = RNG.normal(size=(3, 2, 3, 4)), RNG.normal(size=(2, 3, 9, 11))

    def network(sd, x):
        kernel = sd.var("kernel", weights)
        y = cnn.conv2d(x, kernel, stride=stride, dilation=dilation, padding="same")
        y = cnn.avg_pooling2d(y, 3, stride=2, padding="same")
        return [y, *sd.grad(y**2, [x, kernel])]

    assert "cuBLAS" in agrees_with_reference(network, images, fixed=fixed)


def test_ptx_rounds_as_the_host_does(gpu):
    """Unless told `.rn`, NVIDIA's assembler may fuse a product into a sum."""
    on_gpu(lambda x: samediff.math.sqrt(x * x + 1) / x, np.ones(3, "f4"))(np.ones(3, "f4"))
    for code in gpu.ptx.values() if gpu else ():
        assert not re.search(rb"\.(ftz|approx|full)\b|\b(add|sub|mul)\.f(32|64)\b", code)


def test_a_gather_reads_the_status_through_the_cache(gpu):
    if gpu is None:
        pytest.skip("only the simulated GPU keeps the PTX")
    known, table, indices = set(gpu.ptx), np.arange(5, dtype="uint16"), np.array([3, 1], "int8")
    assert on_gpu(samediff.gather, table, indices)(table, indices)[0].tolist() == [3, 1]
    (name,) = gpu.ptx.keys() - known
    assert b"volatile" not in gpu.ptx[name]
