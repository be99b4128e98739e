"""A program that is restored from the disk cache is the one that compiling would give."""

import os
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samediff
from samediff import SameDiff
from samediff.backends.llvm import target
from samediff.core import disk_cache
from samediff.runtime import dispatch, pickling, program_cache
from samediff.training import Adam, Sgd

X = np.arange(6, dtype="float32").reshape(2, 3) / 4
W = np.random.default_rng(0).standard_normal((3, 40), "float32")


class Compiles:
    """Counts the variants that are traced, as opposed to restored."""

    def __init__(self, folder):
        self.count, self.folder = 0, folder

    def take(self):
        count, self.count = self.count, 0
        return count

    @property
    def entries(self):
        return sorted(self.folder.glob("*.program"))


@pytest.fixture(autouse=True)
def compiles(tmp_path, monkeypatch):
    def counted(*arguments):
        found.count += 1
        return compile_variant(*arguments)

    def path(key, kind):
        """Object code stays in the session's cache, so that each kernel compiles once."""
        usual = usual_path(key, kind)
        return usual if kind == "o" else tmp_path / usual.name

    found, compile_variant = Compiles(tmp_path), dispatch.compile_variant
    usual_path = disk_cache._path
    monkeypatch.setattr(disk_cache, "_path", path)
    monkeypatch.setattr(dispatch, "compile_variant", counted)
    monkeypatch.setattr(program_cache, "_LEAST_VALUES", 0)
    monkeypatch.delenv("SAMEDIFF_VERIFY_IR")
    return found


def function(build, dtype="float32", shape=("n", 3), *, donate=False, training=False):
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", dtype, shape)
    return sd.function([x], [build(sd, x)], donate=[x] * donate, training=training)


def layer(sd, x, w=W):
    return samediff.nn.softmax(x @ sd.constant("w", w))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_a_hit_reads_its_own_weights_at_any_size_and_explains_the_same(compiles):
    first = function(layer)
    text = first.explain(X)
    assert compiles.take() == 1
    second = function(lambda sd, x: layer(sd, x, -W))
    assert second.explain(X) == text
    for x in (X, X[:0], np.tile(X, (9, 1)), X, X, X):
        assert_allclose(second(x)[0], softmax(x @ -W), rtol=1e-5)
    assert (compiles.take(), second.compilations) == (0, 1)
    assert W.tobytes()[:16] not in compiles.entries[0].read_bytes()


def looped(limit=3, step=2.0):
    def build(sd, x):
        return sd.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * step), (0, x))[1]

    return build


def times(value, kind="constant"):
    return lambda sd, x: x * getattr(sd, kind)("c", np.float32(value))


CHANGES = {
    "op": (lambda sd, x: x + x, lambda sd, x: x * x, X * X),
    "wiring": (lambda sd, x: x - x * x, lambda sd, x: x * x - x, X * X - X),
    "attribute": (lambda sd, x: x.sum(0), lambda sd, x: x.sum(1), X.sum(1)),
    "number": (lambda sd, x: x + 2.0, lambda sd, x: x + 3.0, X + 3),
    "sign of zero": (lambda sd, x: x * 0.0, lambda sd, x: x * -0.0, X * -0.0),
    "index": (lambda sd, x: x[:, 1:], lambda sd, x: x[:, :1], X[:, :1]),
    "cast": (lambda sd, x: x.astype("int8"), lambda sd, x: x.astype("int16"), X.astype("int16")),
    "constant": (times(2), times(3), X * 3),
    "kind": (times(2), times(2, "var"), X * 2),
    "weight's shape": (times(np.ones((30, 1, 3))), times(np.ones((31, 1, 3))), np.stack([X] * 31)),
    "loop's body": (looped(), looped(step=3.0), X * 27),
    "loop's test": (looped(), looped(limit=2), X * 4),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_the_graph_misses(compiles, change):
    before, after, expected = CHANGES[change]
    function(before)(X)
    for misses in (2, 0):
        (result,) = function(after)(X)
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert (result.tobytes(), compiles.take()) == (expected.tobytes(), misses)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float64"},
        {"shape": (2, 3)},
        {"shape": ("m", 3)},
        {"donate": True},
        {"training": True},
    ],
)
def test_a_change_of_the_function_misses(compiles, options):
    function(times(2))(X)
    for misses in (2, 0):
        fed = X.copy()
        (result,) = function(times(2), **options)(fed)
        assert_array_equal(result, X * 2)
        assert (compiles.take(), result is fed) == (misses, "donate" in options)


@pytest.mark.parametrize("change", ["aliasing", "limits", "target", "source", "NumPy"])
def test_a_change_of_the_surroundings_misses(compiles, monkeypatch, change):
    function(times(2))(X)
    other, version = replace(target.host(), cpu="other"), disk_cache.source_version
    match change:
        case "aliasing":
            monkeypatch.setenv("SAMEDIFF_ALIASING", "0")
        case "limits":
            monkeypatch.setattr("samediff.core.limits._configured", samediff.Limits(rank=5))
        case "target":
            monkeypatch.setattr(target, "host", lambda: other)
        case "source":
            monkeypatch.setattr(disk_cache, "source_version", lambda *x: x and version(*x))
        case "NumPy":
            monkeypatch.setattr(np, "__version__", "2.99.0")
    function(times(2))(X)
    assert compiles.take() == 2


def test_the_source_is_known_by_each_files_size_and_time(tmp_path, monkeypatch):
    def version_with(text, time):
        source.write_text(text)
        os.utime(source, (time, time))
        return disk_cache.source_version.__wrapped__()

    source = tmp_path / "ops" / "images" / "resize.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(disk_cache, "_PACKAGE", str(tmp_path))
    versions = [version_with(*x) for x in [("a", 1), ("a", 1), ("ab", 1), ("b", 2)]]
    assert (versions[0], len(set(versions))) == (versions[1], 3)
    source.touch()  # this process may not be running what the file now says
    assert disk_cache.source_version.__wrapped__() != disk_cache.source_version.__wrapped__()


def test_an_assignment_to_an_inlined_constant_misses(compiles):
    sd = SameDiff(backend="cpu")
    x, c = sd.placeholder("x", "float32", ("n", 3)), sd.constant("c", np.float32(2))
    function(times(2))(X)
    restored = sd.function([x], [x * c])
    for value, misses in [(2, 1), (5, 1), (2, 0)]:
        c.value = np.float32(value)
        assert_array_equal(restored(X)[0], X * value)
        assert compiles.take() == misses


def test_each_variant_is_restored_for_the_calls_that_its_guards_allow(compiles):
    feeds = [X, X[0], X[None]]
    for order, misses in [(feeds, 3), (feeds[::-1], 0)]:
        total = function(lambda sd, x: x.sum(-1), shape=None)
        for x in order:
            assert_array_equal(total(x)[0], x.sum(-1))
        assert (compiles.take(), total.compilations) == (misses, 3)


def test_a_computation_has_a_bounded_number_of_entries(compiles, monkeypatch):
    monkeypatch.setattr(program_cache, "SLOTS", 2)
    same = function(lambda sd, x: x, shape=None)
    for rank in range(4):
        same(np.zeros((1,) * rank, "float32"))
    assert (compiles.take(), len(compiles.entries)) == (4, 2)


def test_a_guard_on_data_that_fails_leads_to_another_variant(compiles):
    feeds = [np.float32([1, -1, -2]), np.float32([1, 2, 3])]
    for order, misses in [(feeds, 2), (feeds[::-1], 0), (feeds, 0)]:
        added = function(lambda sd, x: x[x > 0] + x, shape=(3,))
        for x in order:
            assert_array_equal(added(x)[0], x[x > 0] + x)
        assert compiles.take() == misses


def test_host_steps_strings_and_gradients_of_loops_are_restored(compiles):
    def build(sd, x):
        slope = sd.grad(looped()(sd, x).sum(), x)
        return samediff.gather(sd.constant("s", ["a", "b", "c"]), samediff.argsort(-x * slope))

    for misses in (1, 0):
        assert function(build)(X)[0].tolist() == [["c", "b", "a"]] * 2
        assert compiles.take() == misses


def test_an_error_names_this_graphs_op_and_line(compiles):
    def first(sd, x):
        return samediff.gather(sd.constant("t", W), x, name="old")

    def second(sd, x):
        return samediff.gather(sd.constant("t", W), x, name="new")

    function(first, "int64", ("n",))([1])
    with pytest.raises(samediff.OutOfRangeError) as caught:
        function(second, "int64", ("n",))([7])
    assert re.search(r"'new'.*name=\"new\"", str(caught.value), re.DOTALL)
    assert ("old" in str(caught.value).replace(__file__, ""), compiles.take()) == (False, 1)


def test_the_profiler_and_the_debug_mode_see_this_graph(compiles):
    def logarithm(name):
        return function(lambda sd, x: samediff.math.log(samediff.nn.softplus(x) - 1, name=name))

    logarithm("old")(X)
    restored = logarithm("new")
    with samediff.inspection.profiling() as profiler:
        restored(X)
    assert "log" in str(profiler)
    with (
        pytest.raises(samediff.inspection.NanError, match="'new'"),
        samediff.inspection.detect_nan(),
    ):
        restored(X)
    assert compiles.take() == 1


def test_dumping_compiles_again(compiles, tmp_path, monkeypatch):
    function(times(2))(X)
    monkeypatch.setenv("SAMEDIFF_DUMP_DIR", str(tmp_path / "dump"))
    function(times(2))(X)
    assert (tmp_path / "dump" / "program-1" / "00-traced.txt").exists()


def test_random_ops_draw_the_same_numbers(compiles):
    def draws(unused_nodes):
        def build(sd, x):
            sd.random.seed(3)
            for _ in range(unused_nodes):
                _ = -x
            return samediff.nn.dropout(x, 0.5, training=True)

        dropped = function(build)
        return [dropped(np.ones((20, 3), "float32"))[0].tobytes() for _ in range(2)]

    compiled = draws(0)
    assert (draws(0), compiles.take()) == (compiled, 1)
    assert len({*compiled, *draws(1)}) == 4


@pytest.mark.parametrize("is_callback", [False, True])
def test_a_users_op_is_not_cached(compiles, is_callback):
    options = {"result_type": lambda x: (x.dtype, x.shape)} if is_callback else {}
    for factor in (2, 3):
        scaled = samediff.op("scaled_for_the_cache", **options)(lambda x: x * factor)  # noqa: B023
        assert_array_equal(function(lambda sd, x: scaled(x))(X)[0], X * factor)  # noqa: B023
    assert not compiles.entries


def test_every_op_of_the_catalogue_can_be_keyed():
    assert [x.name for x in samediff.list_ops() if pickling.owner_of(x.definition) is not x] == []


def test_tiny_and_eager_programs_are_not_stored(compiles, monkeypatch):
    samediff.math.add(np.ones((2, 1, 2, 1, 2), "int16"), 3, backend="cpu")
    monkeypatch.undo()
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", str(compiles.folder))
    monkeypatch.delenv("SAMEDIFF_VERIFY_IR")
    function(times(2))(X)
    assert (compiles.take(), compiles.entries) == (1, [])


@pytest.mark.parametrize("damage", ["cut", "flipped", "not a pickle", "foreign"])
def test_a_damaged_entry_is_replaced(compiles, damage):
    function(times(2))(X)
    (entry,) = compiles.entries
    whole, made = entry.read_bytes(), compiles.folder / "made"

    class Foreign:
        def __reduce__(self):
            return os.mkdir, (str(made),)

    if damage in ("cut", "flipped"):
        entry.write_bytes(whole[:-9] + (b"" if damage == "cut" else b"?" + whole[-8:]))
    else:
        content = pickle.dumps(Foreign()) if damage == "foreign" else b"?"
        entry.write_bytes(disk_cache._digest(entry, content) + content)
    for misses in (2, 0):
        assert_array_equal(function(times(2))(X)[0], X * 2)
        assert (compiles.take(), compiles.entries, made.exists()) == (misses, [entry], False)


def test_a_training_step_is_restored_only_for_its_own_configuration(compiles):
    def trained(updater, **settings):
        sd = SameDiff(backend="cpu")
        x, w = sd.placeholder("x", "float32", ("n", 3)), sd.var("w", np.ones(3, "float32"))
        sd.train_step(loss=(x * w).sum(), updater=updater, **settings)({x: X})
        return w.value, compiles.take()

    slope = X.sum(0)
    for updater, settings, expected in [
        (Sgd(0.5), {}, 1 - slope / 2),
        (Sgd(0.5), {"maximize": True}, 1 + slope / 2),
        (Sgd(0.5), {"clip_value": 1.0}, 1 - slope.clip(max=1) / 2),
        (Adam(0.5), {}, [0.5] * 3),
    ]:
        for misses in (1, 0):
            weights, count = trained(updater, **settings)
            assert_allclose(weights, expected, rtol=1e-5)
            assert count == misses


def test_a_program_on_complex_arrays_is_restored(compiles):
    z = (X + 1j).astype("complex64")
    for traced in (1, 0):
        (found,) = function(lambda sd, x: x / sd.var("w", z[0]), "complex64")(z)
        assert_allclose(found, z / z[0], rtol=1e-6)
        assert compiles.take() == traced
