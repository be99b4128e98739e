"""`x.at[index]`, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import samediff
from samediff import SameDiff

UFUNCS = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}
MODES = ["set", *UFUNCS]


def updated(mode, x, key, values):
    places = np.arange(x.size).reshape(x.shape)[key]
    result = x.flatten()
    for place, value in zip(
        np.ravel(places), np.broadcast_to(values, places.shape).flat, strict=True
    ):
        result[place] = value if mode == "set" else UFUNCS[mode](result[place], value)
    return result.reshape(x.shape)


def random_item(rng, length):
    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-length - 1, length + 2))

    return [
        slice(None),
        slice(bound(), bound(), int(rng.choice([1, 1, 2, -1, -2]))),
        slice(int(rng.integers(length)), None),
        int(rng.integers(-length, length)),
        np.array(rng.integers(-length, length)),
        rng.integers(-length, length, [(3,), (2, 1), (1,)][rng.integers(3)]),
        rng.random(length) < 0.6,
    ][rng.integers(7)]


def random_key(rng, x):
    while True:
        key = [random_item(rng, length) for length in x.shape]
        first = rng.integers(x.ndim + 1)
        if rng.random() < 0.4:
            key[first : first + rng.integers(3)] = [...]
        elif rng.random() < 0.2:
            key[first : first + 2] = [rng.random(x.shape[first : first + 2]) < 0.5][
                : x.ndim - first
            ]
        if rng.random() < 0.3:
            key.insert(rng.integers(len(key) + 1), None)
        try:
            x[tuple(key)]
        except IndexError:  # the index arrays do not broadcast
            continue
        return tuple(key)


def computed(sd, rng, key, feeds):
    """The key, with some of its numbers and arrays fed."""

    def fed(item):
        if item is None or item is ... or rng.random() < 0.5:
            return item
        array = np.asarray(item)
        feeds[name := f"k{len(feeds)}"] = array
        return sd.placeholder(name, array.dtype, array.shape)

    return tuple(
        slice(fed(n.start), fed(n.stop), n.step) if type(n) is slice else fed(n) for n in key
    )


def check_random_indices(seed, backend, count):
    rng, sd, feeds, expected = np.random.default_rng(seed), SameDiff(), {}, {}
    for number in range(count):
        x = feeds[f"x{number}"] = rng.normal(size=rng.integers(1, 5, rng.integers(1, 5)))
        variable = sd.placeholder(f"x{number}", "float64", [None, *x.shape[1:]])
        key, mode = random_key(rng, x), MODES[number % 5]
        shape = x[key].shape[rng.integers(3) :]
        values = rng.normal(size=[1 if rng.random() < 0.2 else n for n in shape])
        index = computed(sd, rng, key, feeds)
        expected[variable[index].name] = x[key]
        expected[getattr(variable.at[index], mode)(values).name] = updated(mode, x, key, values)
    results = sd.output(feeds, list(expected), backend=backend)
    for name, want in expected.items():
        np.testing.assert_allclose(results[name], want, rtol=1e-14, strict=True)


@pytest.mark.parametrize("seed", [*range(12), 258, 296])
def test_random_indices(seed):
    check_random_indices(seed, "reference", 5)


def test_random_indices_in_kernels():
    check_random_indices(20, "cpu", 5)


def slope(function, x, direction, h=1e-5):
    return (function(x + h * direction) - function(x - h * direction)) / (2 * h)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("key", [np.s_[::-2, 1], np.s_[[2, 0, 2], 1:2], np.s_[np.array(1), 1:3]])
def test_two_orders_of_derivatives(mode, key):
    rng, sd = np.random.default_rng(0), SameDiff(backend="reference")
    at, direction = rng.normal(size=(2, 4, 3))
    x = sd.placeholder("x", "float64", at.shape)

    def values(x):
        return np.cos(x[::-1][key] * [[[1.0], [2.0], [3.0]], 2.0][x[key].ndim != 2])

    def loss(x):
        return np.sin(updated(mode, x, key, values(x))).sum()

    first = (sd.grad(np.sin(getattr(x.at[key], mode)(values(x))).sum(), x) * direction).sum()
    second = (sd.grad(first, x) * direction).sum()
    assert first.eval({x: at}) == pytest.approx(slope(loss, at, direction), rel=1e-7)
    want = slope(lambda y: slope(loss, y, direction, 1e-4), at, direction, 1e-4)
    assert second.eval({x: at}) == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, ml_dtypes.bfloat16])
def test_the_dtype_is_kept(dtype, backend):
    sd, key = SameDiff(), ([0, 2, 0, 3],)
    data, values = np.array([1, 0, 3, 0]).astype(dtype), np.array([2, 0, 3, 1]).astype(dtype)
    x = sd.placeholder("x", dtype, (4,))
    names = {mode: getattr(x.at[key], mode)(values).name for mode in MODES}
    results = sd.output({x: data}, list(names.values()), backend=backend)
    for mode, name in names.items():
        np.testing.assert_array_equal(results[name], updated(mode, data, key, values), strict=True)


def test_an_update_is_saved_and_loaded(tmp_path):
    sd = SameDiff()
    x, k = sd.placeholder("x", "int32", (2, 4)), sd.placeholder("k", "int64", ())
    x.at[None, [1, 1], k : k + 2].add([[1, 2], [10, 20]]).at[..., 0].set(7.5, name="y")
    sd.save(tmp_path / "m.samediff")
    y = samediff.load(tmp_path / "m.samediff", backend="reference")["y"]
    assert y.eval({"x": np.zeros((2, 4), "int32"), "k": 1}).tolist() == [
        [7, 0, 0, 0],
        [7, 11, 22, 0],
    ]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x.__setitem__(0, 1), samediff.ArgumentError, r"x\.at\[index\]\.set"),
        (lambda x: x.at[3].set(1), samediff.OutOfRangeError, "index 3"),
        (lambda x: x.at[[0, -4]].max(1).eval(), samediff.OutOfRangeError, "index -4"),
        (lambda x: x.at[0, 0].set(1), samediff.ShapeError, "too many indices"),
        (lambda x: x.at[1:].set([1, 2, 3]), samediff.ShapeError, "cannot broadcast"),
        (lambda x: x.at[0].add(0.5), samediff.DTypeError, "cannot add float64 into int8"),
        (lambda x: x.at[0].set(300), samediff.DTypeError, "300 does not fit int8"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(SameDiff(backend="reference").constant("x", np.zeros(3, "int8")))
