"""Building graphs, running them, and their gradients."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, math, nn


@pytest.fixture
def sd(backend):
    return SameDiff(backend=backend)


def test_types_are_known_while_building():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", None, 6))
    w = sd.var("w", np.zeros((6, 10), "float32"))
    heads = samediff.reshape(x @ w, [samediff.shape(x)[0], -1, 2, 5])
    assert (heads.dtype, heads.shape) == ("float32", ("batch", None, 2, 5))
    assert heads.sum((1, 2)).shape == ("batch", 5)
    assert (x > 0).dtype == bool
    assert (x + sd.placeholder("y", "int8", ("other", 4, 1))).shape == (None, 4, 6)
    assert sd.grad(heads, x).shape == x.shape


def test_a_size_can_be_given_by_its_name(sd):
    x, y = sd.placeholder("x", "float64", ("batch", 2, 3)), sd.placeholder("y", "int8", ("batch",))
    rows, ones = x.reshape(x.shape[0], -1), samediff.fill(("batch", 2), y.max())
    assert (rows.shape, ones.shape) == (("batch", 6), ("batch", 2))
    results = sd.function([x, y], [rows, ones])(np.zeros((5, 2, 3)), np.ones(5))
    assert [each.shape for each in results] == [(5, 6), (5, 2)]
    with pytest.raises(samediff.UnknownNameError, match="no placeholder has a size named 'time'"):
        x.reshape("time", -1)


def test_methods_follow_numpy(sd):
    def formula(a):
        return a.clip(1, 4).cumsum(1).flatten().cumprod() + a[1].prod()

    a = np.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(formula(sd.var("a", a)).eval(), formula(a))


def test_unknown_rank(sd):
    x = sd.placeholder("x", "float64")
    y = x * sd.constant("c", [1.0, 2.0])
    assert (y.shape, y.ndim, y.sum().shape) == (None, None, ())
    gradient = sd.grad(y, x)
    assert gradient.eval({x: 5.0}) == 3
    assert gradient.eval({x: np.ones((3, 1))}).tolist() == [[3]] * 3
    assert gradient.eval({x: np.ones((1, 1, 2))}).tolist() == [[[1, 2]]]


def test_names_and_scopes():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (2,))
    with sd.name_scope("outer"), sd.name_scope("inner"):
        made = [x + 1, x + 2, math.exp(x, name="e"), *math.add_bp(x, x, x)]
    assert [v.name.removeprefix("outer/inner/") for v in made] == [
        "add",
        "add_1",
        "e",
        "add_bp",
        "add_bp:1",
    ]
    assert [v.name for v in sd.variables(scope="outer")] == [v.name for v in made]
    assert (x + 3).name == "add"
    assert made[0].rename("first") is sd["first"]
    assert "outer/inner/add" not in sd
    assert sd.grad(made[2], x).name == "x-grad"


def test_a_failed_call_leaves_the_graph_as_it_was():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (2,))
    for bad in (lambda: x + np.ones(3), lambda: math.add(x, np.ones(2), name="x")):
        with pytest.raises(samediff.SameDiffError):
            bad()
    assert list(sd) == ["x"]


def test_summary():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 3))
    (x @ sd.var("w", np.zeros((3, 2), "float32")) * 2).sum(1, name="total")
    assert sd.summary().splitlines() == [
        "name      type               source",
        "x         float32[batch, 3]  placeholder",
        "w         float32[3, 2]      variable",
        "matmul    float32[batch, 2]  matmul(x, w)",
        "multiply  float32[batch, 2]  multiply(matmul, 2)",
        "total     float32[batch]     reduce_sum(multiply, axis=1)",
        "ops: 3; trainable values: 6; constant values: 0",
    ]
    assert (sd.inputs, sd.outputs) == (["x"], ["total"])


def test_output_runs_only_what_is_needed(sd):
    x, divisor = sd.placeholder("x", "int32", ()), sd.placeholder("divisor", "int32", ())
    x // divisor
    (x * 2).rename("twice")
    assert sd.output({"x": 4}, ["twice"]) == {"twice": 8}
    assert sd.output({x: 4, divisor: 0}, "twice") == {"twice": 8}


def test_results_are_fresh_arrays(sd):
    x, w = sd.placeholder("x", "float64", (None,)), sd.var("w", [1.0, 2.0])
    doubled, feed = x * 2, np.ones(4)
    results = sd.function([x], [x, w, doubled, doubled, doubled.reshape(2, 2), x[::-1]])(feed)
    for number, result in enumerate(results):
        result[...] = number
    assert [result.mean() for result in results] == list(range(6))
    assert (feed.tolist(), w.value.tolist()) == ([1] * 4, [1, 2])


def test_operators_follow_numpy(sd):
    def formula(a, b):
        mixed = (2 - a) * b / 4 + a // 2 - 7 % b + abs(-a) ** 2 + 2**b + np.ones(3) * a
        return mixed @ a.T + ((a > 1) & ~(b <= 2) | (a == b) ^ (a != 3)).sum()

    a, b = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])
    np.testing.assert_allclose(formula(sd.var("a", a), sd.var("b", b)).eval(), formula(a, b))


KEYS = [
    1,
    np.s_[-1, 2, -3],
    np.s_[..., 0],
    np.s_[None, :, None, 1:],
    np.s_[::-1, 5:1:-2, -99:99:3],
    np.s_[2:1],
    np.s_[[2, 0, -1]],
    np.s_[:, [[0, 1], [3, 3]]],
    np.s_[[0, 2], :, [1, 4]],
    np.s_[:, [0, 2], [[1], [4]]],
    np.s_[1, :, [1, 4]],
    np.s_[:, [1, 2], ..., [1, 4]],
    np.s_[[0, 1], None, [1, 2]],
    np.s_[[]],
    np.s_[:, np.array([True, False, True, True])],
    np.arange(12).reshape(3, 4) % 5 == 0,
    (),
]


@pytest.mark.parametrize("key", KEYS, ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 5), (None, None, None)])
def test_indexing_follows_numpy(sd, key, shape):
    array = np.arange(60.0).reshape(3, 4, 5)
    x = sd.placeholder("x", "float64", shape)
    counts = np.zeros(60)
    np.add.at(counts, array[key].astype(int), 1)
    picked, gradient = sd.function([x], [x[key], sd.grad(x[key], x)])(array)
    np.testing.assert_array_equal(picked, array[key], strict=True)
    np.testing.assert_array_equal(gradient.ravel(), counts)


def test_slices_follow_python_at_every_length(sd):
    x = sd.placeholder("x", "int64", (None,))
    bounds = [None, -4, -1, 0, 2]
    keys = [slice(a, b, step) for a in bounds for b in bounds for step in (1, -2)]
    function = sd.function([x], [x[key] for key in keys])
    for length in range(7):
        results = function(np.arange(length))
        assert [r.tolist() for r in results] == [list(range(length))[key] for key in keys]


def test_shift_operators(sd):
    x = sd.constant("x", [1, 5])
    assert ((x << 3) + (64 >> x)).eval().tolist() == [8 + 32, 40 + 2]


def test_indexing_by_variables(sd):
    x, i = sd.constant("x", np.arange(10) * 10), sd.placeholder("i", "int64", ())
    function = sd.function([i], [x[i], x[i : i + 2]])
    assert [[r.tolist() for r in function(n)] for n in (3, 9)] == [[30, [30, 40]], [90, [90]]]


class Dlpack:
    """Offers an array through DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "feed",
    [
        GRID.tolist(),
        GRID.astype(np.float64),
        GRID.astype(np.int64),
        GRID.astype(">f4"),
        np.asfortranarray(GRID),
        GRID[::-1].copy()[::-1],
        np.frombuffer(b"x" + GRID.tobytes(), np.float32, offset=1).reshape(2, 3),
        Dlpack(GRID),
    ],
    ids=["list", "wider", "integers", "byte order", "fortran", "reversed", "unaligned", "dlpack"],
)
def test_feeds(sd, feed):
    x = sd.placeholder("x", "float32", (2, 3))
    np.testing.assert_array_equal((x + 1).eval({"x": feed}), GRID + 1, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 2**31),
        ("int32", 0.5),
        ("uint64", -1),
        ("int64", 2**63),
        ("float32", 2**24 + 1),
        ("float64", 2**53 + 1),
        ("bool", 2),
        ("int8", np.nan),
    ],
)
def test_a_feed_that_would_lose_something_is_refused(dtype, value):
    x = SameDiff().placeholder("x", dtype, (1,))
    with pytest.raises(samediff.DTypeError, match=f"placeholder 'x' is {dtype}"):
        x.eval({x: [value]})


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize("kind", ["var", "constant"])
def test_assigning_reaches_compiled_functions(sd, kind, size):
    start = np.eye(size)
    w = getattr(sd, kind)("w", start)
    x = sd.placeholder("x", "float64", (None, size))
    function, snapshot = sd.function([x], [x @ w]), w.value
    start[0, 0] = 99
    assert function(np.ones((3, size)))[0].sum() == 3 * size
    w.value = np.eye(size) * 2
    for rows in (3, 4):
        assert function(np.ones((rows, size)))[0].sum() == 2 * rows * size
    assert snapshot.sum() == size
    with pytest.raises(ValueError, match="read-only"):
        w.value[0, 0] = 1
    with pytest.raises(samediff.ShapeError, match="'w' has shape"):
        w.value = np.ones(size)


def test_gradients_of_any_order(sd):
    x = sd.var("x", 2.0)
    value, found = x**5, []
    for _ in range(7):
        value = sd.grad(value, x)
        found.append(value.eval())
    assert found == [80, 160, 240, 240, 120, 0, 0]


def test_gradients_with_respect_to_every_kind_of_value(sd):
    x, c = sd.placeholder("x", "float64", ()), sd.constant("c", 3.0)
    unused, same, scaled = sd.var("unused", [1.0]), samediff.identity(x), x * 1
    target = same * c + scaled * 10 + x * 100
    got = sd.calculate_gradients({x: 2}, [x, c, same, scaled, unused, target], loss=target)
    assert [each.tolist() for each in got.values()] == [113, 2, 3, 10, [0], 1]


def test_gradient_when_a_dynamic_size_turns_out_to_be_one(sd):
    x, y = (sd.placeholder(name, "float64", (None,)) for name in "xy")
    function = sd.function([x, y], sd.grad(x * y, [x, y]))
    assert [g.tolist() for g in function([1, 2], [3, 4])] == [[3, 4], [1, 2]]
    assert [g.tolist() for g in function([5], [3, 4])] == [[7], [5, 5]]
    assert [g.tolist() for g in function([], [3])] == [[], [0]]


def test_ties_split_the_gradient(sd):
    x = sd.var("x", [1.0, 3.0, 3.0])
    assert sd.grad(x.max(), x).eval().tolist() == [0, 0.5, 0.5]
    assert sd.grad(math.max(x, 1), x).eval().tolist() == [0.5, 1, 1]


def test_calculate_gradients_falls_back_on_the_stored_losses(sd):
    w = sd.var("w", [1.0, 2.0])
    squares = w * w
    assert sd.calculate_gradients()["w"].tolist() == [2, 4]
    tripled = w * 3
    with pytest.raises(samediff.GraphError, match="no loss"):
        sd.calculate_gradients()
    squares.mark_as_loss()
    tripled.mark_as_loss()
    names = list(sd)
    assert sd.calculate_gradients({}, ["w"])["w"].tolist() == [5, 7]
    assert list(sd) == names


def test_a_gradient_can_be_taken_of_a_masked_softmax(sd):
    x = sd.var("x", [0.0, -np.inf, np.log(3)])
    np.testing.assert_allclose(sd.grad(nn.softmax(x)[0], x).eval(), [3 / 16, 0, -3 / 16])


def test_a_long_chain_of_views():
    y = SameDiff().var("x", [[1.0, 2.0], [3.0, 4.0]])
    for _ in range(1001):
        y = y[::-1].T
    assert y.eval().tolist() == [[3, 1], [4, 2]]


def test_deep_graphs_do_not_recurse(sd):
    x = y = sd.var("x", [1.0, 2.0])
    for _ in range(1500):
        y = (y + 1)[::-1]
    assert [each.tolist() for each in sd.function([], [y, sd.grad(y, x)])()] == [
        [1501, 1502],
        [1, 1],
    ]


def test_an_axis_that_is_fed_need_not_be_the_first(backend):
    sd, array = samediff.SameDiff(backend=backend), np.arange(12.0).reshape(3, 1, 4)
    x, axis = sd.placeholder("x", "float64", array.shape), sd.placeholder("axis", "int64", ())
    _, half = samediff.split(x, 2, axis)
    joined, squeezed = samediff.concat([x, x[..., :1]], axis), samediff.squeeze(x, axis - 1)
    got = sd.output({x: array, axis: 2}, [half, joined, squeezed]).values()
    expected = array[..., 2:], np.concatenate([array, array[..., :1]], 2), array[:, 0]
    assert [y.tolist() for y in got] == [y.tolist() for y in expected]
    with pytest.raises(samediff.ShapeError, match="cannot split a size of 3"):
        sd.output({x: array, axis: 0}, half)


@pytest.mark.parametrize(("dtype", "value"), [("float16", 1e5), ("bfloat16", 1e39), ("f4", -1e39)])
def test_a_finite_number_never_becomes_infinite_on_the_way_in(dtype, value):
    sd = SameDiff()
    x, w = sd.placeholder("x", dtype), sd.var("w", 0, dtype)
    for give in (
        x.eval,
        lambda feeds: setattr(w, "value", value),
        lambda _: sd.var("v", value, dtype),
    ):
        with pytest.raises(samediff.DTypeError, match=r"values that it cannot hold, such as -?1"):
            give({x: value})
    special = [np.inf, -np.inf, np.nan, 1]
    np.testing.assert_array_equal(x.eval({x: special}).astype(float), special)


def test_shapes_are_inferred_again_when_a_shape_constant_is_assigned():
    sd = SameDiff()
    x, shape = sd.placeholder("x", "float32", (12,)), sd.constant("shape", [3, 4])
    y = samediff.reshape(x, shape).T + 1
    shape.value = [2, 6]
    assert y.shape == y.eval({x: np.zeros(12)}).shape == (6, 2)
    assert (y @ np.ones((2, 5), "float32")).shape == (6, 5)
    shape.value = [5, 5]
    assert y.shape is None
    with pytest.raises(samediff.ShapeError):
        y.eval({x: np.zeros(12)})
    shape.value = [1, 12]
    assert y.shape == (12, 1)


@pytest.mark.parametrize(
    ("dtype", "factor"), [("int64", 6364136223846793005), ("int64", -(2**62)), ("int32", 2**29)]
)
def test_arithmetic_on_a_size_wraps_as_numpys_does(backend, dtype, factor):
    def hashes(n):
        mixed = n.astype(dtype) * factor + 1
        return [mixed, mixed % 7, mixed > 0, np.maximum(mixed, 5), mixed.astype("float64")]

    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float32", ("n",))
    function = sd.function([x], hashes(samediff.size_at(x, 0)))
    for n in 1, 3, 6, 0, 1, 7:
        assert list(function(np.zeros(n))) == [each[0] for each in hashes(np.array([n]))]
