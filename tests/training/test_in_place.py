"""Steps overwrite weights and updater state, but never an array that something else can see."""

import itertools
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samediff
from samediff import SameDiff
from samediff.training import L2, Adam, AMSGrad, Nesterovs, NonFiniteError, Sgd, finiteness, program

ROWS, WIDTH = 600, 64
START = np.random.default_rng(0).normal(size=(ROWS, WIDTH))
BATCH = {"ids": np.array([3, 7, 3]), "scale": 1.0}


@pytest.fixture(autouse=True)
def small_models_in_place(monkeypatch):
    monkeypatch.setattr(program, "MIN_IN_PLACE_STATE_BYTES", 0)


def model(dtype="float32", backend="cpu"):
    """A table that is looked up, a large dense weight and a small one."""
    sd = SameDiff(backend=backend)
    table, dense = (sd.var(name, START, dtype) for name in ("table", "dense"))
    rows = table[sd.placeholder("ids", "int64", (None,))]
    scale = sd.placeholder("scale", dtype, ())
    sd.train_step(
        loss=[rows * rows, dense * dense * scale, sd.var("small", 2.0, dtype) ** 2], updater=Sgd()
    )
    return sd


def arrays_of(sd):
    names = "table", "dense", "small"
    return [x for name in names for x in (sd[name].value, *sd.updater_state(name).values())]


def contents(sd):
    return sd.iteration, [x.tobytes() for x in arrays_of(sd)]


def addresses(sd):
    return [x.ctypes.data for x in arrays_of(sd) if x.ndim]


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("float32", {"updater": Sgd(0.1)}),
        ("float32", {"updater": AMSGrad(), "clip_norm": 9.0, "clip_global_norm": 2.0}),
        ("float32", {"updater": Nesterovs(), "regularization": L2(0.1), "clip_value": 0.5}),
        ("bfloat16", {"updater": Adam(), "accumulate": 2}),
    ],
)
def test_state_stays_where_it_is_and_gets_the_values_of_numpy(dtype, settings):
    sd, twin = model(dtype), model(dtype, "reference")
    steps, seen = [x.train_step(**settings) for x in (sd, twin)], []
    for _ in range(3):
        for step in steps:
            step(BATCH)
        seen.append(addresses(sd))
    for step in steps:
        step.flush()
    assert seen == [addresses(sd)] * 3
    for ours, theirs in zip(arrays_of(sd), arrays_of(twin), strict=True):
        np.testing.assert_allclose(ours.astype("float64"), theirs.astype("float64"), rtol=1e-6)
    assert "updated in place: " in steps[0].explain()


@pytest.mark.parametrize("name", ["table", "dense"])
def test_whatever_holds_a_weight_keeps_its_values(name):
    sd = model("float64")
    step, read = sd.train_step(updater=Sgd(0.25)), sd.function([], [sd[name][3, 0]])
    holders = [lambda: sd[name].value[3], lambda: memoryview(sd[name].value[3]), sd.copy]
    for count, hold in enumerate(holders):
        step(BATCH | {"ids": [3]})
        held = hold()
        step(BATCH | {"ids": [3]})
        row = held[name].value[3] if isinstance(held, SameDiff) else held
        assert list(row) == list(START[3] / 2 / 4**count)
        assert read() == (START[3, 0] / 4 / 4**count,)
    with pytest.raises(ValueError, match="WRITEABLE"):
        sd[name].value.flags.writeable = True


def test_a_graph_and_its_copy_train_apart():
    sd = model("float64")
    step = sd.train_step(updater=Sgd(0.25))
    step(BATCH)
    twin = sd.copy()
    twin.train_step()(BATCH)
    step(BATCH), step(BATCH)
    assert (sd["dense"].value == START / 8).all()
    assert (twin["dense"].value == START / 4).all()


def test_the_array_that_a_step_replaces_is_freed():
    sd = model()
    first = weakref.ref(sd["dense"].value)
    sd.train_step(updater=Adam())(BATCH)
    assert first() is None


def test_a_failed_step_changes_nothing():
    sd = model()
    step = sd.train_step(updater=Sgd(1e30))
    sd["table"].value = sd["dense"].value = np.full(START.shape, 1e-30)
    sd["small"].value = 0
    step(BATCH)
    before = contents(sd)
    with pytest.raises(NonFiniteError, match="the update of 'dense'"):
        step(BATCH | {"scale": 1e20})
    with pytest.raises(samediff.OutOfRangeError):
        step(BATCH | {"ids": [1, ROWS]})
    assert contents(sd) == before


def test_an_update_is_tried_out_only_while_the_state_is_unknown(monkeypatch):
    trials, try_out = [], finiteness.InPlaceCheck._try_out
    sd = model()
    step = sd.train_step(updater=Adam())
    monkeypatch.setattr(
        finiteness.InPlaceCheck, "_try_out", lambda *x: trials.append(sd.iteration) or try_out(*x)
    )
    for iteration in range(8):
        if iteration == 5:
            sd["dense"].value = START
        step(BATCH)
    assert trials == [0, 5]
    # The loss and the gradient are finite, but the gradient's square is not.
    with pytest.raises(NonFiniteError, match="the update of 'dense'"):
        step(BATCH | {"scale": 1e25})


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_weight_that_creeps_up_is_stopped_at_the_last_finite_value(dtype):
    sd, stride = SameDiff(backend="cpu"), float(np.finfo(dtype).max) / 6.5
    w = sd.var("w", np.zeros(START.shape), dtype)
    step = sd.train_step(loss=-(w[5, 7] * 0.5), updater=Sgd(stride * 2))
    for _ in range(6):
        step()
    with pytest.raises(NonFiniteError, match="the update of 'w'"):
        step()
    assert float(w.value[5, 7]) == pytest.approx(6 * stride, rel=1e-3)
    assert "updated in place: w" in step.explain()


def test_ctrl_c_at_any_line_of_a_commit_leaves_a_whole_number_of_steps():
    sd, twin = model(), model()
    step, twin_step = (x.train_step(updater=Sgd(0.001)) for x in (sd, twin))
    assert step(BATCH) == twin_step(BATCH)
    outcomes, tracer = set(), sys.gettrace()
    for line in itertools.count():
        lines, inside = itertools.count(), []

        def trace(frame, event, argument, line=line, lines=lines, inside=inside):
            if frame.f_code.co_name == "commit":
                inside.append(True)
            is_ours = frame.f_globals["__name__"].startswith("samediff")
            if inside and is_ours and event != "call" and next(lines) == line:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            step(BATCH)
            break
        except KeyboardInterrupt:
            outcomes.add(sd.iteration - twin.iteration)
        finally:
            sys.settrace(tracer)
        if sd.iteration > twin.iteration:
            twin_step(BATCH)
        assert contents(sd) == contents(twin)
    assert outcomes == {0, 1}


def test_a_signal_handler_sees_whole_steps():
    sd = SameDiff(backend="cpu")
    dense, small = sd.var("dense", np.zeros(START.shape)), sd.var("small", 0.0)
    step, seen = sd.train_step(loss=-dense.sum() - small, updater=Sgd(1.0)), []
    step()

    def trace(frame, event, argument):
        # A handler may run between any two lines of the main thread.
        if "training" in frame.f_code.co_filename:
            twin = sd.copy()
            ends = twin["dense"].value.flat[[0, -1]]
            seen.append({twin.iteration, *ends, float(twin["small"].value)})
            return trace
        return None

    tracer = sys.gettrace()
    sys.settrace(trace)
    try:
        step()
    finally:
        sys.settrace(tracer)
    assert set(map(frozenset, seen)) == {frozenset([1]), frozenset([2])}


def test_an_assignment_during_a_step_counts_as_made_after_it():
    sd = SameDiff(backend="cpu")
    w = sd.var("w", START)

    @samediff.op("assigning_start", result_type=lambda x: (x.dtype, x.shape))
    def assigning(x):
        w.value = START
        return x

    pause = assigning(sd.placeholder("x", "float64", ()))
    step = sd.train_step(loss=w.sum() + pause, updater=Nesterovs(1.0, momentum=0.5))
    step({"x": 0}), step({"x": 0})
    assert (w.value == START).all()
    assert (sd.updater_state(w)["V"] == -1.5).all()


def test_other_threads_see_whole_steps():
    sd = SameDiff(backend="cpu")
    table, dense = (sd.var(name, np.zeros(START.shape)) for name in ("table", "dense"))
    step = sd.train_step(loss=-table[np.arange(100)].sum() - dense.sum(), updater=Sgd(1.0))
    read, is_over = sd.function([], [table[:100], dense]), threading.Event()

    def copied():
        twin = sd.copy()
        return twin["table"].value[:100], twin["dense"].value, twin.iteration

    def train():
        while not is_over.is_set():
            step()

    step(), read()
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(train)
        try:
            for look in [read, copied, lambda: [dense.value]] * 10:
                assert len({x for array in look() for x in np.unique(array)}) == 1
        finally:
            is_over.set()
            training.result()
