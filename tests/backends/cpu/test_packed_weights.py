"""One set of packed weights, which a graph's functions share and repack one weight at a time."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from samediff import SameDiff
from samediff.backends.cpu.kernels.gemm.packing import PackedLayout
from samediff.backends.cpu.runtime import allocation, weight_store
from samediff.training import Sgd

numbers = np.random.default_rng(0)


def integers(*shape):
    return numbers.integers(-2, 3, shape).astype(float)


@pytest.fixture
def derived(monkeypatch):
    """Weak references to the arrays that setup phases compute."""
    made, add = [], weight_store.add

    def recording(key, array):
        made.append(weakref.ref(array))
        add(key, array)

    monkeypatch.setattr(weight_store, "add", recording)
    return made


def chain(sd, make, shape=(None, 100)):
    arrays = [integers(100, 100) for _ in range(3)]
    y = x = sd.placeholder("x", "float64", shape)
    for number, array in enumerate(arrays):
        y = y @ make(f"w{number}", array)
    return x, y, arrays[0] @ arrays[1] @ arrays[2]


@pytest.mark.parametrize("kind", ["var", "constant"])
def test_functions_variants_and_copies_share_packed_weights(kind, derived, monkeypatch):
    sd = SameDiff(backend="cpu")
    x, y, product = chain(sd, getattr(sd, kind), shape=None)
    monkeypatch.setattr(PackedLayout, "unpack", lambda *_: pytest.fail("a constant was unpacked"))
    functions, copy = [sd.function([x], [y]), sd.function([x], [y + 1])], sd.copy()
    functions.append(copy.function(["x"], [y.name]))
    for function, added in zip(functions, (0, 1, 0), strict=True):
        for rows in (integers(5, 100), integers(2, 3, 100)):
            assert_array_equal(function(rows)[0], rows @ product + added)
    assert len(derived) == 3


def test_a_training_step_shares_frozen_weights_and_holds_them_only_packed(derived):
    sd, rows = SameDiff(backend="cpu"), integers(5, 100)
    x, scale = sd.placeholder("x", "float64", (None, 100)), sd.var("scale", np.ones(100))
    array = integers(100, 100)
    y = (x * scale) @ sd.constant("w", array)
    original, predict = weakref.ref(sd["w"].tensor.array), sd.function([x], [y])
    sd.train_step(loss=(y * y).sum(), updater=Sgd(1))({x: rows})
    assert original() is None
    trained = 1 - (2 * rows @ array @ array.T * rows).sum(0)
    assert_array_equal(predict(rows)[0], rows * trained @ array)
    assert len(derived) == 2  # the matrix and its transpose


def test_an_assignment_redoes_only_what_depends_on_it(derived):
    sd, rows = SameDiff(backend="cpu"), integers(5, 100)
    x, y, _ = chain(sd, sd.var)
    scale, bias = sd.var("scale", integers(100)), sd.var("bias", integers(100))
    function = sd.function([x], [y @ (sd["w0"] * scale) + bias])
    function(rows)
    for name, redone in [("bias", 0), ("w1", 1), ("scale", 1), ("w0", 2)]:
        derived.clear()
        sd[name].value = integers(*sd[name].shape)
        a, b, c = (sd[f"w{number}"].value for number in range(3))
        assert_array_equal(function(rows)[0], rows @ a @ b @ c @ (a * scale.value) + bias.value)
        assert len(derived) == redone


def test_results_that_differ_only_in_a_constant_an_offset_or_an_order_are_not_shared():
    sd, rows, first, second = SameDiff(backend="cpu"), integers(5, 9), *integers(2, 12, 9)
    x, a, b = sd.placeholder("x", "float64", (None, 9)), sd.var("a", first), sd.var("b", second)
    forms = [
        lambda a, b: a[:9],
        lambda a, b: a[1:10],
        lambda a, b: a[2:11],
        lambda a, b: a[:9].T,
        lambda a, b: (a - b)[:9],
        lambda a, b: (b - a)[:9],
        lambda a, b: a[:9] * np.arange(9.0),
        lambda a, b: a[:9] * np.arange(1.0, 10.0),
    ]
    for form, function in [(form, sd.function([x], [x @ form(a, b)])) for form in forms]:
        assert_array_equal(function(rows)[0], rows @ form(first, second))


def test_packed_copies_are_freed_with_their_last_user(derived):
    sd, rows, array = SameDiff(backend="cpu"), integers(5, 100), integers(100, 100)
    x, w = sd.placeholder("x", "float64", (None, 100)), sd.constant("w", array)
    for y in (x @ sd.var("v", array), x @ w, x @ w.T):
        sd.function([x], [y])(rows)
    gc.collect()
    # The last is the constant's only copy.
    assert [each() is not None for each in derived] == [False, False, True]
    assert_array_equal(w.value, array)
    w.value = -array
    assert derived[2]() is None


def test_each_constant_is_freed_before_the_next_is_packed(monkeypatch):
    sd = SameDiff(backend="cpu")
    x, y, _ = chain(sd, sd.constant)
    originals = [weakref.ref(sd[f"w{layer}"].tensor.array) for layer in range(3)]
    take, alive = allocation.Slabs.take, []

    def counting(slabs):
        alive.append(sum(each() is not None for each in originals))
        return take(slabs)

    monkeypatch.setattr(allocation.Slabs, "take", counting)
    sd.function([x], [y])(np.ones((8, 100)))
    assert alive == [3, 2, 1]


def test_slabs_give_aligned_arrays_that_do_not_overlap():
    counts = [0, 1, 5 << 20, 100, 0, 12 << 20, 40 << 20, 63, 64, 65]
    slabs = allocation.Slabs(counts)
    arrays = [slabs.take() for _ in counts]
    assert [len(x) for x in arrays] == counts
    spans = sorted((x.ctypes.data, len(x)) for x in arrays if len(x))
    assert all(start % 64 == 0 for start, _ in spans)
    assert all(a + count <= b for (a, count), (b, _) in itertools.pairwise(spans))
