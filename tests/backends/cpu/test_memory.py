"""Ownership, freeing and refusal of memory. benchmarks/soak.py measures the bytes."""

import ctypes
import gc
import resource
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from guard_pages import guarded
from processes import forked

import samediff
from samediff import AllocationError, SameDiff, math
from samediff.backends.cpu.runtime import allocation
from samediff.backends.llvm import jit
from samediff.core import memory
from samediff.training import Adam, initializers

# Results of the first length come from NumPy, and those of the second from recycled blocks.
LENGTHS = [6, 20_000]
HOLDERS = {
    "view": lambda x: x[1:][::2],
    "memoryview": memoryview,
    "DLPack": np.from_dlpack,
    "ctypes": lambda x: (ctypes.c_double * x.size).from_buffer(x),
    "iterator": lambda x: x.flat,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("length", LENGTHS)
def test_a_result_is_not_changed_while_anything_holds_a_part_of_it(length, holder):
    sd, zeros = SameDiff(backend="cpu"), np.zeros(length)
    x = sd.placeholder("x", "float64", (None,))
    function = sd.function([x], [x + 1])
    held = [HOLDERS[holder](function(zeros + number)[0]) for number in range(6)]
    assert [set(np.array(each)) for each in held] == [{number + 1} for number in range(6)]


def test_a_results_memory_is_used_again_without_running_a_finaliser():
    """A finaliser would swallow a Ctrl-C that arrived while it ran."""
    x, calls = np.zeros(123_456), []
    first = math.add(x, 1, backend="cpu")
    address = first.ctypes.data
    sys.setprofile(lambda frame, event, _: calls.append(event))
    del first
    sys.setprofile(None)
    assert "call" not in calls
    decoy = np.ones(131_072)  # malloc would give it the memory, had that been freed
    assert math.add(x, 3, backend="cpu").ctypes.data == address != decoy.ctypes.data


@pytest.mark.parametrize("length", LENGTHS)
def test_outputs_share_nothing_with_feeds_weights_or_one_another(length, backend):
    sd, feed = SameDiff(backend=backend), np.ones(length)
    x, w, c = sd.placeholder("x", "float64", (length,)), sd.var("w", feed), sd.constant("c", feed)
    y = x * w
    function = sd.function(
        [x], [x, x, w, c, y, y, x * w, x.reshape(-1), w * c, samediff.identity(c)]
    )
    for _ in range(4):
        for result in function(feed):
            assert (result == 1).all()
            result[:] = 9
    assert all((each == 1).all() for each in (feed, w.value, c.value))


@pytest.mark.parametrize("holder", ["view", "memoryview", "iterator"])
@pytest.mark.parametrize("length", LENGTHS)
def test_snapshots_of_a_weight_outlast_training(length, holder):
    sd = SameDiff(backend="cpu")
    w, held, copies = sd.var("w", np.ones(length)), [], []
    step = sd.train_step(loss=(w * w).sum(), updater=Adam(0.01))
    for number in range(12):
        step()
        if number % 3 == 0:
            held.append(HOLDERS[holder](w.value))
            copies.append(np.array(held[-1]))
    np.testing.assert_array_equal([np.array(each) for each in held], copies)
    assert len({copy[0] for copy in copies}) == 4


@forked
def test_feeds_in_read_only_pages(backend):
    def read_only(array):
        return guarded(array.nbytes, "after", array, writable=False).view(array.dtype)

    sd = SameDiff(backend=backend)
    x, picks = sd.placeholder("x", "float64", (None,)), sd.placeholder("picks", "int64", (2,))
    looped = sd.while_loop(lambda y: y[0] < 10, lambda y: y * 2, x)
    outputs = [looped, samediff.sort(x), samediff.scatter_add(x, picks, 1.0), samediff.cumsum(x)]
    feeds = {x: read_only(np.array([3.0, 1, 2])), picks: read_only(np.array([-1, 0]))}
    expected = [[12, 4, 8], [1, 2, 3], [4, 1, 3], [3, 4, 6]]
    assert [each.tolist() for each in sd.output(feeds, outputs).values()] == expected
    assert math.neg(feeds[x], backend=backend).tolist() == [-3, -1, -2]
    step = sd.train_step(loss=(sd.var("w", np.ones(3)) * x).sum(), updater=Adam(1.0))
    assert [round(step({x: feeds[x]})) for _ in range(3)] == [6, 0, -6]


@forked
def test_graphs_that_are_dropped_leave_no_objects_and_no_code():
    def census():
        gc.collect()
        objects = gc.get_objects()
        return len(objects), sum(isinstance(x, jit.Library) for x in objects)

    def use_a_graph(number):
        sd = SameDiff(backend="cpu")
        x = sd.placeholder("x", "float32", (3,))
        function = sd.function([x], [x * sd.var("w", np.ones(3, "float32")) + number])
        assert [function(np.ones(3, "float32"))[0][0] for _ in range(3)] == [1 + number] * 3

    gc.collect(), gc.freeze()
    use_a_graph(1001), use_a_graph(1002)
    objects, libraries = census()
    for number in range(2000, 2040):
        use_a_graph(number)
    after = census()
    assert after[1] == libraries
    assert after[0] - objects < 40


def test_calls_from_before_an_assignment_do_not_keep_the_old_weight():
    sd = SameDiff(backend="cpu")
    x, w = sd.placeholder("x", "float64", (None,)), sd.var("w", np.ones(100))
    function, old = sd.function([x], [x[:, None] * w]), weakref.ref(w.tensor.array)
    for _ in range(3):
        function(np.ones(1))
    w.value = np.zeros(100)
    assert not function(np.ones(2))[0].any()
    assert old() is None


def test_results_of_ever_new_sizes_are_not_all_kept(monkeypatch):
    monkeypatch.setattr(allocation, "_MAX_POOLED_BYTES", 1 << 22)
    monkeypatch.setattr(allocation, "_TRIMMED_EVERY", 0)
    monkeypatch.setattr(allocation, "_blocks", allocation._Blocks())
    results = [
        math.add(np.zeros(length), 1, backend="cpu") for length in range(9000, 200_000, 9000)
    ]
    blocks = [weakref.ref(result.base._block) for result in results]
    assert all((result == 1).all() for result in results)
    del results
    assert 0 < sum(block().capacity for block in blocks if block()) <= 1 << 22


LONG = np.ones(2**20)
BROADCAST = np.broadcast_to(1.0, (2**20, 2**20))
TOO_LARGE = {
    "result": lambda sd, x: (x[:, None] * x).eval({x: LONG}),
    "temporary": lambda sd, x: samediff.cumsum(x[:, None] * x, 0)[-1].eval({x: LONG}),
    "rows of a scan": lambda sd, x: sd.scan(lambda y, row: (y, y * row), x, x)[1].eval({x: LONG}),
    "constant": lambda sd, x: samediff.broadcast_to(sd.constant("c", 1.0), BROADCAST.shape).eval(),
    "feed": lambda sd, x: x.eval({x: np.broadcast_to(1.0, 2**40)}),
    "weight": lambda sd, x: sd.var("w", BROADCAST),
    "initialiser": lambda sd, x: initializers.zeros(BROADCAST.shape, dtype="float64"),
    "eager op": lambda sd, x: math.add(LONG[:, None], LONG, backend=sd._graph.backend),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_cannot_fit_is_refused_with_its_size(name, backend):
    sd = SameDiff(backend=backend)
    with pytest.raises(AllocationError, match=r"cannot allocate 8,796,[\d,]{11} bytes: the pro"):
        TOO_LARGE[name](sd, sd.placeholder("x", "float64", (None,)))


@pytest.mark.parametrize(
    ("shape", "summed"),
    [((2**32, 2**32, 2), (0, 1)), ((0, 2**40, 2**40, 2), None), ((2**70, 2), None)],
)
def test_sizes_do_not_wrap_around(shape, summed, backend):
    x = SameDiff(backend=backend).placeholder("x", "int64", (2,))
    y = samediff.broadcast_to(x, shape)
    with pytest.raises(AllocationError, match=r"cannot allocate [\d,]{25,} bytes"):
        (y.sum(summed) if summed else y).eval({x: [1, 2]})


def test_results_that_fit_one_by_one_are_refused_together(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 100_000_000)
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float64", (None,))
    with pytest.raises(AllocationError, match=r"128,000,\d+ bytes: .* at most 100,000,000"):
        sd.output({x: np.ones(2000)}, [x[:, None] * x + number for number in range(4)])


def test_a_tape_that_cannot_fit_leaves_the_function_usable(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 100_000_000)
    sd = SameDiff(backend="cpu")
    x, iterations = (
        sd.placeholder("x", "float64", (None,)),
        sd.placeholder("iterations", "int64", ()),
    )
    _, y = sd.while_loop(lambda i, y: i < iterations, lambda i, y: (i + 1, math.sin(y)), (0, x))
    gradient = sd.function([x, iterations], sd.grad(y, [x]))
    with pytest.raises(AllocationError, match=r"cannot allocate 1\d\d,\d+,\d+ bytes"):
        gradient(np.zeros(1000), 20_000)
    for length, count in ((1000, 3), (1, 10_000), (1000, 3)):
        assert (gradient(np.zeros(length), count)[0] == 1).all()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
@forked
def test_the_systems_own_refusal_gives_the_size_too(backend):
    assert math.add(np.ones((2, 1)), np.ones(2), backend=backend).sum() == 8
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**27,) * 2)
    with pytest.raises(AllocationError, match="cannot allocate 800,000,000 bytes: the system ref"):
        math.add(np.ones((10_000, 1)), np.ones(10_000), backend=backend)
