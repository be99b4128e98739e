"""Calls and training on the cuda back end. The simulated GPU also counts the transfers."""

import gc
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samediff
from samediff import SameDiff, nn
from samediff.backends.cuda.gpu import Gpu
from samediff.backends.llvm import jit, object_cache
from samediff.training import Adam

RNG = np.random.default_rng(0)
ROWS, LABELS = RNG.normal(size=(48, 20)).astype("f4"), RNG.integers(0, 3, 48)
DATA = {"x": ROWS, "labels": LABELS}


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def counts(gpu):
    if gpu is None:
        pytest.skip("only the simulated GPU keeps counts")
    gpu.counts.clear()
    return gpu.counts


def classifier(backend):
    sd, numbers = SameDiff(backend=backend), np.random.default_rng(1)
    x = sd.placeholder("x", "float32", ("batch", 20))
    labels = sd.placeholder("labels", "int64", ("batch",))
    hidden = nn.gelu(x @ sd.var("w1", numbers.normal(size=(20, 100)).astype("f4") / 4))
    logits = (hidden @ sd.var("w2", numbers.normal(size=(100, 3)).astype("f4") / 9)).rename(
        "logits"
    )
    sd.loss.sparse_softmax_cross_entropy(logits, labels).mean().rename("loss")
    return sd


def adam_step(sd, **options):
    return sd.train_step(loss="loss", updater=Adam(0.01), **options)


def assert_same_state(sd, oracle):
    for name in ("w1", "w2"):
        np.testing.assert_allclose(sd[name].value, oracle[name].value, atol=2e-5, strict=True)
        for key, want in oracle.updater_state(name).items():
            np.testing.assert_allclose(sd.updater_state(name)[key], want, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("cupy_module", "cause"),
    [
        ("None", r"pip install 'samediff[cuda]'"),
        ("without_driver()", "found no GPU that it can use: no driver"),
    ],
)
def test_without_a_gpu_nothing_runs(cupy_module, cause):
    script = f"""
import sys, unittest.mock, numpy, samediff

def without_driver():
    cupy = unittest.mock.Mock()
    cupy.cuda.runtime.CUDARuntimeError = cupy.cuda.driver.CUDADriverError = OSError
    cupy.cuda.runtime.getDevice.side_effect = OSError("no driver")
    return cupy

sys.modules["cupy"] = {cupy_module}
sd = samediff.SameDiff(backend="cuda")
y = (sd.var("w", 1.0) * sd.placeholder("x", "float64", (1,))).sum()
training = dict(loss=y, updater=samediff.training.Adam())
for ask in (
    lambda: sd.function(["x"], [y]),
    lambda: sd.output({{"x": [1.0]}}, [y]),
    lambda: sd.train_step(**training),
    lambda: sd.fit({{"x": [1.0]}}, **training),
    lambda: samediff.math.exp(numpy.ones(1), backend="cuda"),
):
    try:
        ask()
    except samediff.DeviceError as error:
        print(error.cause)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.count(cause) == 5, done.stdout + done.stderr


def test_an_old_gpu_is_refused(cupy, gpu, counts, monkeypatch):
    monkeypatch.setattr(gpu, "capability", "61")
    with pytest.raises(samediff.DeviceError, match=r"7\.0 or later, but this GPU has 6\.1"):
        Gpu(cupy)


def test_volta_needs_cuda_12(cupy, gpu, counts, monkeypatch):
    monkeypatch.setattr(gpu, "capability", "70")
    with pytest.raises(samediff.DeviceError, match=r"7\.0, which CUDA 13.*samediff\[cuda12\]"):
        Gpu(cupy)
    monkeypatch.setattr(gpu, "cuda_version", 12090)
    assert Gpu(cupy).number == 0


def test_a_new_thread_makes_no_context_on_another_gpu(cupy, gpu, counts, monkeypatch):
    monkeypatch.setattr(gpu, "contexts", set())

    def on_second_gpu():
        cupy.cuda.runtime.setDevice(1)
        return Gpu(cupy)

    def use():
        with second.in_use():
            assert gpu.number == 1
        return gpu.context

    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(on_second_gpu).result()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(use).result() == 0
    assert gpu.contexts == {1}


def test_a_call_stays_on_its_gpu_while_another_is_chosen(gpu, counts, monkeypatch):
    predict = classifier("cuda").function(["x"], ["logits"])
    first = predict(ROWS)
    monkeypatch.setattr(gpu, "number", 1)
    np.testing.assert_array_equal(predict(ROWS), first)
    assert gpu.number == 1


def test_fitting_gives_what_the_reference_does(gpu):
    sd, oracle = classifier("cuda"), classifier("reference")
    for each in (sd, oracle):
        each.fit(DATA, loss="loss", updater=Adam(0.01), epochs=3, batch_size=20, shuffle=False)
    assert_same_state(sd, oracle)
    assert_same_state(pickle.loads(pickle.dumps(sd)), oracle)


def test_a_repeated_step_is_one_graph_and_its_state_stays(counts):
    step = adam_step(classifier("cuda"))
    for _ in range(8):
        step(DATA)
    counts.clear()
    step(DATA)
    assert (counts["graphs"], counts["kernels"], counts["products"]) == (1, 0, 0)
    assert counts["uploaded"] < ROWS.nbytes + LABELS.nbytes + 100
    assert counts["downloaded"] < 100


def test_other_functions_read_trained_weights_where_they_are(counts):
    sd = classifier("cuda")
    step, predict = adam_step(sd), sd.function(["x"], ["logits"])
    predict(ROWS)
    step(DATA)
    counts.clear()
    (logits,) = predict(ROWS)
    assert (counts["uploaded"], counts["downloaded"]) == (ROWS.nbytes, logits.nbytes)
    want = sd.output({"x": ROWS}, ["logits"], backend="reference")["logits"]
    np.testing.assert_allclose(logits, want, atol=1e-5)


def test_strings_in_a_program_leave_its_weights_where_they_are(counts):
    sd = classifier("cuda")
    step, tag = adam_step(sd), sd.placeholder("tag", "string", ())
    predict = sd.function(["x", tag], ["logits", tag])
    predict(ROWS, "a"), step(DATA)
    counts.clear()
    logits, echo = predict(ROWS, "b")
    assert (echo, counts["downloaded"]) == ("b", logits.nbytes + 8)


def test_programs_share_one_copy_of_a_weight(counts):
    sd = classifier("cuda")
    sd.output(DATA, ["loss"])
    counts.clear()
    sd.output({"x": ROWS}, ["logits"])
    assert counts["uploaded"] == ROWS.nbytes


def test_snapshots_assignments_and_other_back_ends_between_steps(gpu):
    sd, oracle = classifier("cuda"), classifier("reference")
    on_gpu, on_cpu, want = adam_step(sd), adam_step(sd, backend="cpu"), adam_step(oracle)
    snapshots = []
    for number, step in enumerate([on_gpu] * 5 + [on_cpu, on_gpu, on_cpu] + [on_gpu] * 4):
        assert step(DATA) == pytest.approx(want(DATA), rel=1e-4)
        snapshots.append((sd["w1"].value, oracle["w1"].value))
        if number == 3:
            sd["w2"].value, oracle["w2"].value = [oracle["w2"].value / 2] * 2
    for got, expected in snapshots:
        np.testing.assert_allclose(got, expected, atol=2e-5)
    assert_same_state(sd, oracle)


def test_each_replay_draws_anew(gpu):
    def losses(backend):
        sd = classifier(backend)
        sd.random.seed(1)
        step = sd.train_step(loss=(nn.dropout(sd["logits"]) ** 2).mean(), updater=Adam(1e-4))
        return [step({"x": ROWS}) for _ in range(8)]

    assert losses("cuda") == pytest.approx(losses("reference"), rel=1e-4)


def test_a_step_that_fails_changes_nothing(gpu):
    sd, oracle = classifier("cuda"), classifier("reference")
    step, want = adam_step(sd), adam_step(oracle)
    for _ in range(6):
        step(DATA), want(DATA)
        with pytest.raises(samediff.NonFiniteError):
            step(DATA | {"x": ROWS * np.nan})
        with pytest.raises(samediff.OutOfRangeError, match="77"):
            step(DATA | {"labels": np.r_[LABELS[1:], 77]})
    assert_same_state(sd, oracle)


def test_arrays_on_the_gpu_pass_without_a_copy(cupy, gpu):
    sd = classifier("cuda")
    predict, rows = sd.function(["x"], ["logits"]), cupy.asarray(ROWS)
    (want,) = predict(ROWS)
    before = gpu and gpu.counts.copy()
    (logits,) = predict(rows)
    assert isinstance(logits, cupy.ndarray)
    assert not gpu or {"uploaded", "downloaded"}.isdisjoint(gpu.counts - before)
    predict(cupy.asarray(-ROWS))
    np.testing.assert_array_equal(logits.get(), want, strict=True)
    for other in (np.asfortranarray(ROWS), ROWS.astype("float64")):
        np.testing.assert_array_equal(predict(cupy.asarray(other))[0].get(), want, strict=True)
    with pytest.raises(samediff.ShapeError):
        predict(cupy.asarray(ROWS.T.copy()))
    with pytest.raises(samediff.DTypeError, match="'x'"):
        sd.output({"x": rows}, ["logits"], backend="cpu")


def test_feeds_that_the_gpu_cannot_read(gpu, counts):
    predict = classifier("cuda").function(["x"], ["logits"])
    misaligned, elsewhere, spread = (gpu.asarray(ROWS) for _ in range(3))
    misaligned.data.ptr += 1
    with pytest.raises(samediff.DTypeError, match=r"'x'.* not aligned"):
        predict(misaligned)
    elsewhere.device_number = 1
    with pytest.raises(samediff.DeviceError, match="'x' is on GPU 1"):
        predict(elsewhere)
    spread.__dlpack_device__ = spread.__dlpack__
    with pytest.raises(samediff.DTypeError, match="'x'"):
        predict(spread)


def test_training_on_arrays_of_the_gpu(cupy):
    sd, oracle = classifier("cuda"), classifier("reference")
    batch = {name: cupy.asarray(x) for name, x in DATA.items()}
    assert adam_step(sd)(batch) == pytest.approx(adam_step(oracle)(DATA), rel=1e-5)
    sd.fit([batch, batch]), oracle.fit([DATA, DATA])
    assert_same_state(sd, oracle)


def test_a_shape_that_is_fed_on_the_gpu(cupy):
    sd = SameDiff(backend="cuda")
    x, axis = sd.placeholder("x", "float32", (48, 20)), sd.placeholder("axis", "int64", ())
    function = sd.function([x, axis], [samediff.sum(x, axis)])
    for each in (0, 1):
        (total,) = function(ROWS, cupy.asarray(np.array(each)))
        np.testing.assert_allclose(total.get(), ROWS.sum(each), atol=1e-5, strict=True)


def test_kernels_after_a_failed_check_touch_no_stray_memory(gpu):
    sd = SameDiff(backend="cuda")
    table, indices = (
        sd.placeholder("table", "f4", (48, 20)),
        sd.placeholder("indices", "int64", (9,)),
    )
    function = sd.function(
        [table, indices], sd.grad(samediff.gather(table, indices, 0) ** 2, [table])
    )
    for _ in range(3):
        with pytest.raises(samediff.OutOfRangeError, match=str(2**40)):
            function(ROWS, [*range(8), 2**40])
        (gradient,) = function(ROWS, range(9))
        np.testing.assert_array_equal(gradient, np.r_[2 * ROWS[:9], np.zeros((39, 20))])


def test_each_kernel_reports_its_own_check(gpu):
    sd = SameDiff(backend="cuda")
    indices, divisors = (
        sd.placeholder("indices", "int64", (2,)),
        sd.placeholder("by", "int64", (3,)),
    )
    function = sd.function(
        [indices, divisors], [samediff.gather(divisors, indices, 0), 6 // divisors]
    )
    with pytest.raises(samediff.OutOfRangeError, match="index 9"):
        function([0, 9], [1, 2, 3])
    with pytest.raises(samediff.ExecutionError, match="zero"):
        function([0, 1], [1, 0, 3])


def test_loops_branches_and_host_steps(gpu):
    def results(backend):
        sd = SameDiff(backend=backend)
        x = sd.placeholder("x", "float64", (None, 20))
        w = sd.var("w", ROWS[:20].astype(float) / 5)

        def advance(state, row):
            state = samediff.cond(row.sum() > 0, lambda: state + row, lambda: state * 0.5)
            return sd.math.tanh(state @ w), state

        _, states = samediff.scan(advance, x[0], x)
        total = (samediff.sort(states, axis=1)[:, :3] ** 2).sum()
        function = sd.function([x], [total, *sd.grad(total, [x, w])])
        return [y for count in (7, 7, 7, 1) for y in function(ROWS[:count])]

    for got, want in zip(results("cuda"), results("reference"), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-10, strict=True)


def test_a_failed_capture_falls_back_to_plain_launches(gpu, counts, monkeypatch):
    monkeypatch.setattr(gpu, "spoils_captures", True)
    predict = classifier("cuda").function(["x"], ["logits"])
    first, *later = (predict(ROWS) for _ in range(3))
    np.testing.assert_array_equal(later, [first, first])
    assert not counts["graphs"]


def test_an_interrupt_leaves_no_capture_open(gpu, counts, monkeypatch):
    predict = classifier("cuda").function(["x"], ["logits"])
    first = predict(ROWS)
    with monkeypatch.context() as patch:
        patch.setattr(gpu, "interrupts_captures", True)
        with pytest.raises(KeyboardInterrupt):
            predict(ROWS)
    assert not gpu.queued
    np.testing.assert_array_equal(predict(ROWS), first)
    assert counts["graphs"] == 1


def test_threads_share_a_function(gpu):
    predict = classifier("cuda").function(["x"], ["logits"])
    feeds = [ROWS[: 40 + number % 2] * number for number in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(predict, feeds))
    for feed, (got,) in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(got, predict(feed)[0])


def test_more_memory_than_the_gpu_has(gpu):
    with pytest.raises(samediff.AllocationError, match=r"4,000,0[\d,]+ bytes on the GPU"):
        outer_total()(10**6)


def outer_total():
    """A function whose temporaries take a square of float32."""
    sd = SameDiff(backend="cuda")
    x = sd.placeholder("x", "float32", (None, 1))
    function = sd.function([x], [samediff.cumsum(x * x.T, 0).sum()])
    return lambda side: function(np.ones((side, 1), "f4"))


def test_runs_share_one_arena_which_is_freed_with_its_function(gpu, counts):
    small, large, square = outer_total(), outer_total(), 4 * 1000**2
    small(9), gc.collect()
    before = gpu.bytes_lent()
    large(900), large(1000)
    counts.clear()
    large(1000), small(500)
    assert counts["allocated"] < square / 100
    assert gpu.bytes_lent() - before < 1.1 * square
    del large
    gc.collect()
    assert gpu.bytes_lent() <= before


def test_an_idle_arena_is_freed_to_make_room_for_a_weight(gpu, counts, monkeypatch):
    total, sd = outer_total(), SameDiff(backend="cuda")
    total(1000), gc.collect()
    monkeypatch.setattr(gpu, "capacity", gpu.bytes_lent())
    assert sd.var("w", np.ones(100_000)).sum().eval() == 100_000
    assert total(2) == (6,)


def test_compiling_in_a_thread_with_a_small_stack(gpu, monkeypatch):
    """LLVM's stack grows with the kernel, and it ends the process if that runs out."""
    compile_module, stacks = jit.compile_module, []

    def spy(*arguments):
        stacks.append(threading.current_thread().name)
        return compile_module(*arguments)

    monkeypatch.setattr(jit, "compile_module", spy)
    monkeypatch.setattr(object_cache, "fetch", lambda *_: None)
    sd = SameDiff(backend="cuda")
    y = sd.var("w", np.ones(17)) * 3.25
    usual = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1, "small") as pool:
            assert pool.submit(y.eval).result().tolist() == [3.25] * 17
    finally:
        threading.stack_size(usual)
    assert stacks == ["samediff-call"]


def test_a_result_too_large_for_any_grid(gpu):
    sd = SameDiff(backend="cuda")
    x = sd.placeholder("x", "int8", (None, 1))
    with pytest.raises(samediff.AllocationError):
        sd.output({x: np.ones((10**6, 1), "int8")}, [x * x.T])
