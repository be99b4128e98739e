"""A repeated small call takes the native fast path, which must notice every change."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import samediff
from samediff import SameDiff
from samediff.backends.cpu.executable import CpuExecutable

ROWS, PICKS = np.arange(6.0).reshape(2, 3), np.array([1, 0])


@pytest.fixture
def warm():
    sd = SameDiff()
    x, picks = sd.placeholder("x", "float64", (None, 3)), sd.placeholder("picks", "int64", (2,))
    y = (samediff.gather(x, picks, 0) * sd.var("w", np.float64(2))).rename("y")
    function = sd.function([x, picks], [y, y.sum()])
    for _ in range(3):
        function(ROWS, PICKS)
    return sd, function


def test_the_fast_path_runs_hardly_any_python_and_gives_new_arrays(warm):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    try:
        first, total = warm[1](ROWS, PICKS)
    finally:
        sys.setprofile(None)
    assert calls.count("call") <= 2
    second, _ = warm[1](ROWS + 1, PICKS)
    np.testing.assert_equal([first, second], [ROWS[::-1] * 2, ROWS[::-1] * 2 + 2])
    assert (total.shape, total.item(), first.flags.owndata) == ((), 30, True)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS.tolist(),
        ROWS.astype("int32"),
        ROWS.astype(">f8"),
        np.asfortranarray(ROWS),
        np.arange(12.0).reshape(4, 3),
        np.frombuffer(b"x" + ROWS.tobytes(), offset=1).reshape(2, 3),
    ],
)
def test_other_feeds_are_converted(warm, rows):
    np.testing.assert_array_equal(warm[1](rows, PICKS)[0], np.array(rows)[[1, 0]] * 2)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ((ROWS,), "takes 2 feeds"),
        ((ROWS.T.copy(), PICKS), "has shape"),
        ((ROWS[0], PICKS), "rank 1"),
        ((ROWS, PICKS + 1), "index 2 is out of range"),
    ],
)
def test_errors_are_raised(warm, feeds, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        warm[1](*feeds)


def test_a_new_weight_is_seen(warm):
    sd, function = warm
    sd["w"].value = np.float64(3)
    assert [function(ROWS, PICKS)[1] for _ in range(3)] == [45] * 3


def test_no_reference_is_lost_or_leaked(warm):
    def counts():
        return [sys.getrefcount(x) for x in (ROWS, PICKS, ROWS.dtype)]

    before = counts()
    for _ in range(1000):
        warm[1](ROWS, PICKS)
    assert counts() == before


def test_repeated_calls_make_new_random_draws():
    sd = SameDiff()
    function = sd.function([], [sd.random.normal(shape=(2,))])
    assert len({function()[0].tobytes() for _ in range(5)}) == 5


def test_a_slow_thread_does_not_bring_old_weights_back(monkeypatch):
    sd = SameDiff(backend="cpu")
    weight = sd.var("weight", np.zeros(100))
    function = sd.function([], [weight.sum()])
    function()
    prepare = CpuExecutable.prepare
    has_read, is_overtaken, has_stored, is_checked = (threading.Event() for _ in range(4))

    def slow_prepare(executable, weights):
        if has_read.is_set():
            return prepare(executable, weights)
        has_read.set()
        is_overtaken.wait(0.1)
        resident = prepare(executable, weights)
        has_stored.set()
        is_checked.wait(0.1)
        return resident

    monkeypatch.setattr(CpuExecutable, "prepare", slow_prepare)
    weight.value = np.ones(100)
    slow = threading.Thread(target=function)
    slow.start()
    has_read.wait()
    weight.value = np.full(100, 2.0)
    function()
    is_overtaken.set()
    has_stored.wait()
    assert function() == (200,)
    is_checked.set()
    slow.join()


def test_the_call_that_compiles_does_not_keep_its_arrays(backend):
    sd = samediff.SameDiff()
    x = sd.placeholder("x", "float32", (None, 4))
    function = sd.function([x], [x * 2, sd.grad((x * x).sum(), x)], backend=backend)
    fed = np.ones((100, 4), "float32")
    is_alive = weakref.ref(fed)
    gc.disable()
    try:
        function(fed)
        del fed
        assert is_alive() is None
    finally:
        gc.enable()
