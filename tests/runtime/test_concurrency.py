"""Many threads, forked and spawned processes, small stacks, and exiting with calls in flight."""

import contextlib
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding
import numpy as np
import numpy.testing  # now, since a fork in the middle of an import leaves its lock held
import pytest
from processes import forked, run_python, status_in_fork

import samediff
from samediff import SameDiff, math, nn
from samediff.backends.executable import compiling
from samediff.graph import random_state
from samediff.runtime import cache, snapshot
from samediff.training import Sgd

THREADS = 8
WEIGHT = np.random.default_rng(0).normal(size=(70, 90)) / 8


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    samediff.set_num_threads(2)
    yield
    sys.setswitchinterval(usual)


def race(action):
    """What `action(number)` gives in each of the threads, which start together."""
    start = threading.Barrier(THREADS)
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(lambda number: (start.wait(), action(number))[1], range(THREADS)))


def layer():
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float64", (None, 70))
    return sd.function([x], [math.tanh(x @ sd.constant("w", WEIGHT))])


def check(function, rows):
    x = np.random.default_rng(rows).normal(size=(rows, 70))
    # Not `@`: OpenBLAS hangs in a child that was forked while another thread was inside it.
    expected = np.tanh(np.einsum("ik,kj", x, WEIGHT))
    np.testing.assert_allclose(function(x)[0], expected, atol=1e-12)


def check_a_new_layer():
    check(layer(), 300)
    assert samediff.random.normal(shape=(3,)).shape == (3,)


def test_first_calls_new_shapes_and_repeated_calls_race():
    function = layer()
    race(lambda number: [check(function, rows) for rows in [*[3] * 20, 100 + number, number] * 3])
    assert function.compilations == 1


def test_eager_ops_and_outputs_race():
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "int64", (None,))
    outputs = [x + 1, x * x]

    def work(number):
        for length in range(0, 20_000, 1999):
            feed = np.arange(length) + number
            np.testing.assert_array_equal(math.sub(feed, number), np.arange(length))
            np.testing.assert_array_equal(outputs[1].eval({x: feed}), feed * feed)
            np.testing.assert_array_equal(outputs[0].eval({x: feed}), feed + 1)

    race(work)


def test_racing_calls_never_share_a_draw():
    sd = SameDiff()
    function = sd.function([], [sd.random.normal(shape=(4,))])
    draws = race(lambda _: [function()[0].tobytes() for _ in range(50)])
    assert len({draw for each in draws for draw in each}) == 50 * THREADS


def test_a_call_sees_an_assigned_weight_whole_and_never_an_older_one():
    sd = SameDiff(backend="cpu")
    x, w = sd.placeholder("x", "float64", (None, 100)), sd.var("w", np.zeros((100, 100)))
    function = sd.function([x], [x @ w])

    def work(number):
        for version in range(1, 60):
            if number == 0:
                w.value = np.full((100, 100), version)
            least = w.value[0, 0]
            (y,) = function(np.eye(100)[: 1 + number])
            assert y.min() == y.max() >= least

    race(work)


def test_a_call_sees_the_weights_of_one_training_step(monkeypatch):
    sd = SameDiff(backend="cpu")
    weights = samediff.concat([sd.var(f"w{i}", np.zeros(100)) for i in range(4)], 0)
    step, function = sd.train_step(loss=weights.sum(), updater=Sgd(1.0)), sd.function([], [weights])
    step(), function()

    def work(number):
        for _ in range(100):
            if number == 0:
                step()
            else:
                assert np.ptp(function()[0]) == 0

    race(work)
    assert set(function()[0]) == {-101}
    # The worst that another thread can do: a step after each weight that the call reads.
    read, _ = snapshot.Snapshot.__getitem__, step()
    monkeypatch.setattr(snapshot.Snapshot, "__getitem__", lambda *x: (read(*x), step())[0])
    assert set(function()[0]) == {-102}


@pytest.mark.parametrize(
    "lock",
    [compiling, llvmlite.binding.ffi.lib._lock, random_state._lock, cache._lock],
    ids=["compiler", "LLVM", "random state", "cache"],
)
@forked
def test_a_fork_waits_for_a_lock_that_another_thread_holds(lock):
    is_held = threading.Event()

    def hold():
        with lock:
            is_held.set()
            threading.Event().wait(0.1)

    check_a_new_layer()
    threading.Thread(target=hold).start()
    is_held.wait()
    assert status_in_fork(check_a_new_layer) == 0


@forked
def test_forks_while_other_threads_compile_and_run():
    function, is_over = layer(), threading.Event()

    def work(number):
        if number == 0:
            with contextlib.ExitStack() as stack:
                stack.callback(is_over.set)
                return [status_in_fork(lambda: check(function, 500)) for _ in range(6)]
        while number < 4 and not is_over.is_set():
            check(layer() if number == 1 else function, 400)
        return None

    assert race(work)[0] == [0] * 6


def test_a_spawned_process_works_beside_its_parent():
    check_a_new_layer()
    child = multiprocessing.get_context("spawn").Process(target=check_a_new_layer)
    child.start()
    check_a_new_layer()
    child.join()
    assert child.exitcode == 0


@forked
def test_threads_with_small_stacks(monkeypatch):
    def work():
        function = layer()
        for rows in (2, 2, 2, 2, 500):
            check(function, rows)
        x = np.ones((2, 300, 16), "float32")
        np.testing.assert_allclose(nn.dot_product_attention(x, x, x), x, rtol=1e-5)

    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", "")
    threading.stack_size(128 * 1024)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()
    assert threading.stack_size() == 128 * 1024


def test_the_interpreter_can_exit_with_calls_in_flight():
    leaving = """
import threading, numpy as np, samediff
sd, started = samediff.SameDiff(), threading.Barrier(5)
x = sd.placeholder("x", "float64", (None,))
function = sd.function([x], [(x[:, None] * x).max()])

def work(length):
    function(np.ones(2)), started.wait()
    while True:
        function(np.ones(length))

for length in (2, 1000, 30_000, 3_000_000):
    threading.Thread(target=work, args=[length], daemon=True).start()
started.wait(), threading.Event().wait(0.1)
"""
    run_python(leaving, SAMEDIFF_NUM_THREADS=3)
