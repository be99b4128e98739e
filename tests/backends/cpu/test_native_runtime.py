"""Start-up, the number of threads and other processors."""

import os
import time

import numpy as np
import pytest
from processes import forked, run_python

import samediff
from samediff import SameDiff, math

WORKLOAD = """
import numpy as np, samediff
x = np.random.default_rng(0).uniform(1.5, 3, (67, 131)).astype("float32")
wide = x.astype(float)
weights = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
np.testing.assert_allclose(samediff.nn.softmax(x), weights, rtol=1e-5)
np.testing.assert_allclose(samediff.matmul(x, x, transpose_b=True), wide @ wide.T, rtol=1e-5)
for rows in (x[:2], x):
    np.testing.assert_allclose(samediff.matmul(rows, x.T), rows @ wide.T, rtol=1e-5)
np.testing.assert_allclose(samediff.matmul(x[:3], x, transpose_b=True), x[:3] @ wide.T, rtol=1e-5)
attended = samediff.nn.dot_product_attention(0 * x[None], x[None], x[None])
np.testing.assert_allclose(attended[0, 5], wide.mean(0), rtol=1e-5)
np.testing.assert_allclose(samediff.math.pow(wide, wide), wide**wide, rtol=1e-15)
np.testing.assert_array_equal(samediff.sum(x.astype("int8"), 0), x.astype("int8").sum(0))
np.testing.assert_array_equal(samediff.gather(x, [130, 0, 5], 1), x[:, [130, 0, 5]])
"""
FORBID_COMPILING = """
import samediff.backends.llvm.jit as jit
jit.compile_module = None
"""


def test_the_disk_cache_is_used_and_damage_costs_only_a_compile(tmp_path):
    cache = tmp_path / "cache"
    run_python(WORKLOAD, SAMEDIFF_CACHE_DIR=cache)
    run_python(FORBID_COMPILING + WORKLOAD, SAMEDIFF_CACHE_DIR=cache)
    first, second, third, *_ = sorted(cache.iterdir())
    first.write_bytes(first.read_bytes()[:-9])
    second.write_bytes(third.read_bytes())
    run_python(WORKLOAD, SAMEDIFF_CACHE_DIR=cache)
    run_python(FORBID_COMPILING + WORKLOAD, SAMEDIFF_CACHE_DIR=cache)


@pytest.mark.parametrize("features", ["avx512", "avx,fma,f16c"])
def test_narrower_vectors(features):
    run_python(WORKLOAD, SAMEDIFF_DISABLE_CPU_FEATURES=features)


def test_importing_loads_nothing_heavy():
    loaded = run_python("import samediff, sys; print(*sys.modules)").split()
    assert not {"llvmlite", "onnx", "scipy", "samediff.formats", "samediff.training"} & set(loaded)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_default_to_the_cpus_that_the_process_may_use():
    code = "import os, samediff; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert run_python(code + "print(samediff.get_num_threads())", SAMEDIFF_NUM_THREADS="") == "1\n"


@pytest.fixture
def network():
    numbers = np.random.default_rng(0)
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None, 300))
    w = sd.var("w", numbers.normal(size=(300, 200)) / 17, "float32")
    loss = math.tanh(x @ w).var()
    return sd.function([x], [loss, *sd.grad(loss, [x, w])]), numbers.normal(size=(900, 300))


def test_results_do_not_depend_on_the_number_of_threads(network):
    function, x = network
    results = set()
    for threads in (1, 2, 5, 3):
        samediff.set_num_threads(threads)
        assert samediff.get_num_threads() == threads
        results.add(b"".join(each.tobytes() for each in function(x)))
    assert len(results) == 1


@forked
def test_many_threads_run_each_task_once_whether_they_were_asleep_or_not():
    sd = SameDiff(backend="cpu")
    y = x = sd.placeholder("x", "int64", (None,))
    for _ in range(6):
        y = samediff.identity(y.at[:].add(y[::-1]))
    function = sd.function([x], [y])
    for turn, length in enumerate([400_000, 9_000, 90_000, 400_000, 30_000] * 2):
        samediff.set_num_threads([70, 9, 17, 2][turn % 4])
        time.sleep(0.02 * (turn % 3 == 0))
        assert (function(np.arange(length))[0] == 32 * (length - 1)).all()
