"""Threads that call, save, copy, assign and train one graph all see whole steps, and lose none."""

import gc
import pickle
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samediff
from samediff import SameDiff
from samediff.graph.random_state import RandomState
from samediff.training import Adam, Listener, Sgd


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def while_repeating(background, action, times):
    """What `action` gives each time, while another thread repeats `background`."""
    is_over = threading.Event()

    def repeat():
        while not is_over.is_set():
            background()

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            return [action() for _ in range(times)]
        finally:
            is_over.set()
            repeating.result()


def counters(length=10):
    """Each step adds 1 to every element of every weight."""
    sd = SameDiff(backend="cpu")
    weights = [sd.var(f"w{i}", np.zeros(length)) for i in range(8)]
    step = sd.train_step(loss=-sum(w.sum() for w in weights), updater=Sgd(1.0))
    step()
    return sd, step


def steps_in(sd):
    return {sd.iteration, *(x for w in sd.variables(kind="variable") for x in w.value[::999])}


@pytest.mark.parametrize("length", [10, 10_000], ids=["fresh memory", "recycled memory"])
@pytest.mark.parametrize("how", ["copy", "cut", "pickle", "samediff"])
def test_a_copy_or_a_file_holds_the_state_of_one_step(how, length, tmp_path):
    sd, step = counters(length)
    path = tmp_path / "m.samediff"
    take = {
        "copy": sd.copy,
        "cut": sd.cut,
        "pickle": lambda: pickle.loads(pickle.dumps(sd)),
        "samediff": lambda: sd.save(path) or samediff.load(path),
    }[how]
    assert {len(steps_in(twin)) for twin in while_repeating(step, take, 8)} == {1}


@pytest.mark.parametrize("suffix", ["onnx", "fb"])
def test_an_exported_file_holds_the_state_of_one_step(suffix, tmp_path):
    sd, step = counters()

    def weights():
        sd.save(tmp_path / f"m.{suffix}")
        loaded = samediff.load(tmp_path / f"m.{suffix}")
        return {loaded[f"w{i}"].value[0] for i in range(8)}

    assert set(map(len, while_repeating(step, weights, 4))) == {1}


def test_a_copy_made_during_a_fit_has_the_position_of_its_weights():
    sd = SameDiff(backend="cpu")
    loss = (sd.placeholder("x", "float64", ("n",)) * sd.var("w", 0.0)).sum()
    options = {"loss": loss, "updater": Sgd(1.0), "batch_size": 1}
    sd.fit({"x": np.ones(50)}, **options)
    for twin in while_repeating(lambda: sd.fit({"x": np.ones(50)}, **options), sd.copy, 20):
        twin.fit({"x": np.ones(50)}, resume=True, backend="reference")
        assert twin["w"].value == -twin.iteration == -50 * twin.epoch


def test_steps_from_several_threads_all_count():
    sd, step = counters()
    steps = [step, step, sd.train_step(), sd.train_step()]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda each: [each() for _ in range(50)], steps))
    assert steps_in(sd) == {201}


def test_an_assignment_during_a_step_is_neither_lost_nor_kept_waiting():
    sd, assigned = SameDiff(backend="cpu"), []
    a, b = sd.var("a", 0.0), sd.var("b", 0.0)

    @samediff.op("assigning", result_type=lambda x: (x.dtype, x.shape))
    def assigning(x):
        with ThreadPoolExecutor(1) as thread:
            assigned.append(thread.submit(setattr, a, "value", 100.0).result(60))
        return x

    pause = assigning(sd.placeholder("x", "float64", ()))
    sd.train_step(loss=a + b + pause, updater=Sgd(1.0))({"x": 0})
    assert (len(assigned), a.value, b.value) == (1, 100, -1)


def test_a_size_and_its_elements_come_from_one_version_of_a_weight():
    sd = SameDiff(backend="cpu")
    versions = [np.where(np.arange(500) < n, 1.0, -1.0) for n in (10, 400)]
    w, least = sd.var("w", versions[0]), sd.constant("least", 0.0)
    function = sd.function([], [w[w > least], (w > least).sum()])

    def assign():
        versions.reverse()
        w.value = versions[0]

    for kept, count in while_repeating(assign, function, 200):
        assert kept.tolist() == [1] * int(count)


def test_an_array_that_is_held_only_in_a_cycle_is_not_written_over():
    sd, step = counters(10_000)
    held = [sd["w0"].value[5:]]
    held.append(held)
    for _ in range(5):
        step()
    assert set(held[0]) == {1}


def test_a_key_that_another_thread_drew_is_not_drawn_again():
    state = RandomState()
    first = state.next_key()[0]
    state.rewind(0)
    assert state.next_key()[0] == first
    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(state.next_key).result()[0]
    state.rewind(0)
    assert {int(state.next_key()[0]) for _ in range(3)}.isdisjoint([int(theirs)])


def test_a_call_changes_no_setting_of_the_process(monkeypatch):
    def forbidden(*arguments, **options):
        raise AssertionError("a setting of the process was changed")

    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float32", (None, 3))
    y = np.tanh(x * 0.123456 + sd.var("w", np.ones(3, "float32")))
    with monkeypatch.context() as patch:
        patch.setattr(gc, "disable", forbidden)
        patch.setattr(warnings, "catch_warnings", forbidden)
        patch.setattr(warnings, "simplefilter", forbidden)
        for feed in np.ones((2, 3)), np.ones((2, 3), "int64"):
            np.testing.assert_allclose(y.eval({x: feed}), np.tanh(1.123456), rtol=1e-6)
        sd.fit({"x": np.ones((2, 3))}, loss=y.sum(), updater=Adam(), listeners=Listener())
