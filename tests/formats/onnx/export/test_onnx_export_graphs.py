"""Exported graphs in onnxruntime: dynamic sizes, control flow, derivatives and edge values."""

import itertools

import numpy as np
import onnx
import pytest
from agreement import SEEDS, assert_agree
from exporting import assert_exports, assert_same, exported
from random_graphs import RandomGraph

import samediff
from samediff import SameDiff, math


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype("float32")


def test_gradients_sum_over_a_size_that_turns_out_to_be_1(tmp_path):
    sd = SameDiff()
    x, y = (sd.placeholder(name, "float32", (None, None)) for name in "xy")
    dx, dy = sd.grad(x * y * y, [x, y])
    (second,) = sd.grad(dy, [y])
    run = exported(sd, [dx, dy, second], tmp_path)

    def summed(gradient, like):
        stretched = tuple(axis for axis, size in enumerate(like.shape) if size == 1)
        return gradient.sum(stretched, keepdims=True)

    shapes = [(3, 4), (1, 4), (3, 1), (1, 1)]
    for left, right in [*itertools.product(shapes, shapes), ((0, 4), (1, 4)), ((1, 1), (3, 0))]:
        a, b = normal(*left), normal(*right) + 1
        wide_a, wide_b = np.broadcast_arrays(a, b)
        expected = summed(wide_b**2, a), summed(2 * wide_a * wide_b, b), summed(2 * wide_a, b)
        assert_same(run({x: a, y: b}), expected, 1e-6)


def test_bounds_and_shapes_that_arrive_as_data(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None, 6))
    i, j = (sd.placeholder(name, "int64", ()) for name in "ij")
    shape = sd.placeholder("shape", "int64", (2,))
    parts = [x[:, i:j], x[:, j:i:-2], x[:, i], samediff.nn.pad(x, [(0, 0), (i, 1)])]
    parts += [samediff.reshape(x, shape), samediff.slice(x, [0, 2], [-1, i // 4])]
    (gradient,) = sd.grad(sum((part * part).sum() for part in parts), [x])
    run, a = exported(sd, [*parts, gradient], tmp_path), normal(4, 6)
    for low, high, sizes in [(1, 4, (3, 8)), (-4, -1, (-1, 2)), (5, 2, (12, -1)), (0, 99, (1, 24))]:
        feeds = {x: a, i: low, j: high, shape: np.array(sizes)}
        padded = np.pad(a[:, max(-low, 0) :], [(0, 0), (max(low, 0), 1)])
        block = a[:, 2 : None if low < 0 else 2 + low // 4]
        expected = [a[:, low:high], a[:, high:low:-2], a[:, low], padded, a.reshape(sizes), block]
        assert_same(run(feeds), [*expected, gradient.eval(feeds, backend="reference")], 1e-6)


def test_a_range_whose_step_is_data(tmp_path):
    sd = SameDiff()
    bounds = [sd.placeholder(name, "int64", ()) for name in ("start", "stop", "step")]
    run = exported(sd, [samediff.range(*bounds)], tmp_path)
    for each in [(0, 7, 3), (7, 0, -3), (6, 0, -3), (0, 7, -1), (-2, -2, 1)]:
        assert_same(run(dict(zip(bounds, each, strict=True))), [np.arange(*each)], 0)


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_that_is_out_of_range_is_an_error_there_too(index, tmp_path):
    sd = SameDiff()
    x, at = sd.placeholder("x", "float32", (None,)), sd.placeholder("at", "int64", (1,))
    for y in (x[at], samediff.scatter_add(x, at, np.ones(1, "float32"))):
        run = exported(sd, [y], tmp_path)
        run({x: normal(5), at: [index]})
        with pytest.raises(Exception, match="out of data bounds"):
            run({x: normal(3), at: [index]})


@pytest.mark.parametrize(
    ("rule", "shape", "expected"), [("copy_zeros", (0, 2), (0, 2)), ("skip_zeros", (0, -1), (0, 6))]
)
def test_a_0_in_a_shape_that_is_data(rule, shape, expected, tmp_path):
    sd = SameDiff()
    x, sizes = sd.placeholder("x", "float32", (None, 2, 3)), sd.placeholder("sizes", "int64", (2,))
    run = exported(sd, [samediff.reshape(x, sizes, **{rule: True})], tmp_path)
    assert run({x: normal(0, 2, 3), sizes: shape})[0].shape == expected
    assert run({x: normal(4, 2, 3), sizes: (0 if rule == "copy_zeros" else 4, -1)})[0].shape == (
        4,
        6,
    )


def test_a_fixed_size_of_0(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (2, 1))
    empty = samediff.broadcast_to(x, (2, 0)).reshape((0, 5))
    assert_exports(sd, [empty, *sd.grad(empty, [x])], tmp_path, {"x": normal(2, 1)})


def test_sizes_that_depend_on_data(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("n",))
    kept = x[x > 0]
    outputs = [kept, *sd.grad(kept * kept, [x]), samediff.size(kept)]
    assert_exports(
        sd, outputs, tmp_path, *({"x": a} for a in (normal(9), -np.ones(1, "f"), normal(0)))
    )


def test_sizes_that_come_from_a_loop_or_a_branch(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("n",))
    grown = sd.while_loop(lambda h: abs(h).sum() < 20, lambda h: h * 2, x)
    kept = grown[grown > 1]
    chosen = sd.cond(x[0] > 0, lambda: x[x > 0] * 2, lambda: kept)
    outputs = [kept, samediff.size(chosen), *sd.grad(chosen * chosen, [x])]
    assert_exports(sd, outputs, tmp_path, {"x": normal(9)}, {"x": -normal(9)})
    sd.save(tmp_path / "m.onnx", outputs=[kept])
    assert [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node].count("Loop") == 1


def branching(sd, x, w, n):
    return sd.cond(n > 1, lambda: math.tanh(x @ w), lambda: x * w.sum())


def branches_of_two_shapes(sd, x, w, n):
    return sd.cond(n > 1, lambda: x @ w, lambda: samediff.concat([x, x * w[0]]))


def counting(sd, x, w, n):
    return sd.while_loop(lambda i, h: i < n, lambda i, h: (i + 1, math.sin(h @ w)), (0, x))[1]


def scanning(sd, x, w, n):
    last, rows = sd.scan(lambda h, row: (math.sin(h @ w + row), h * row), w[0], x)
    return rows + last


def scanning_backwards(sd, x, w, n):
    return sd.scan(lambda h, row: (math.sin(h + row), h @ w), w[0], x, reverse=True)[1]


def nesting(sd, x, w, n):
    def outer(i, h):
        return i + 1, sd.cond(i > 0, lambda: counting(sd, h, w, i), lambda: scanning(sd, h, w, i))

    return sd.while_loop(lambda i, h: i < n, outer, (0, x))[1]


@pytest.mark.parametrize(
    "build", [branching, branches_of_two_shapes, counting, scanning, scanning_backwards, nesting]
)
def test_control_flow_to_the_second_derivative(build, tmp_path):
    sd = SameDiff()
    x, n = sd.placeholder("x", "float32", ("batch", 3)), sd.placeholder("n", "int64", ())
    w = sd.var("w", normal(3, 3) / 2)
    y = build(sd, x, w, n)
    dx, dw = sd.grad(y * y, [x, w])
    feeds = [{"x": normal(rows, 3), "n": steps} for rows, steps in [(4, 3), (1, 1), (2, 0), (0, 2)]]
    outputs = [y, dx, dw, *sd.grad(dw * dw, [x])]
    assert_exports(sd, outputs, tmp_path, *feeds, tolerance=1e-4)


def test_jvp_jacobian_and_hessian(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None,))
    y = math.sin(x) * x.sum()
    outputs = [*sd.jvp([y], [x], [x]), sd.jacobian(y, x), sd.hessian(y.sum(), x)]
    assert_exports(sd, outputs, tmp_path, {"x": normal(3)}, {"x": normal(1)})


def test_draws_without_a_seed_differ_and_the_gradient_sees_the_same_one(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None,))
    noise, other = (sd.random.normal(shape=samediff.shape(x), dtype="float32") for _ in "ab")
    run = exported(sd, [noise, other, *sd.grad(x * noise, [x])], tmp_path)
    (first, second, slope), (again, _, _) = (run({x: normal(20_000)}) for _ in "ab")
    np.testing.assert_array_equal(first, slope)
    assert abs(first.mean()) < 0.05
    assert abs(first.std() - 1) < 0.05
    assert np.abs(np.corrcoef([first, second, again]) - np.eye(3)).max() < 0.05


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True, True])
    if "int" not in dtype:
        return np.array([np.nan, -np.inf, -7.5, -1, -0.0, 0, 0.5, 2, 2.5, 6e4, np.inf], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([low, low + 1, *((-7, -1) if low else ()), 1, 0, 2, 7, high - 2, high], dtype)


@pytest.mark.parametrize(
    "dtype",
    ["bool", "float16", "bfloat16", "float32", "float64"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)],
)
def test_every_dtype_at_its_edge_values(dtype, tmp_path):
    numbers, sd = edge_values(dtype), SameDiff()
    # onnxruntime's Python interface has no bfloat16.
    outside = "float32" if dtype == "bfloat16" else dtype
    a, b = (grid.astype(outside) for grid in np.meshgrid(numbers, numbers))
    x, y = (samediff.cast_to(sd.placeholder(name, outside, (None, None)), dtype) for name in "xy")
    rows = samediff.stack([x, y], -1)
    made = {
        "maximum": math.maximum(x, y),
        "minimum": math.minimum(x, y),
        "less": x < y,
        "equal": x == y,
        "where": samediff.where(x <= y, x, y),
        "max": rows.max(-1),
        "min": rows.min(-1),
        "argmax": samediff.argmax(rows, -1),
        "argsort": np.argsort(x, 1),
        "pad": samediff.nn.pad(x, 1),
        "scatter": samediff.scatter_max(x, np.array([0, 0, 1]), y[:3]),
        "update": samediff.scatter_update(x, np.array([0, 0, 1]), y[:3]),
        **{to: samediff.cast_to(x, to) for to in ("bool", "int8", "uint16", "int64", "uint64")},
    }
    if dtype != "bool":
        divisor = y if "float" in dtype else samediff.where(y == 0, 3, y)
        made |= {"add": x + y, "mul": x * y, "neg": -x, "abs": abs(x), "sign": math.sign(x)}
        made |= {"floor_div": x // divisor, "mod": x % divisor, "inverse": (1 // divisor) * y}
        made |= {"sum": rows.sum(-1), "prod": rows.prod(-1), "cumsum": np.cumsum(rows, -1)}
    if "int" in dtype:
        made |= {"power": x ** (y % 67), "cube": x**3, "matmul": x @ y, "and": x & ~y}
        made |= {"left": x << y, "right": x >> y, "total": x.sum(), "product": (x | 1).prod(1)}
    outputs = [
        samediff.identity(
            samediff.cast_to(z, outside) if z.dtype == dtype else z, name=f"out/{name}"
        )
        for name, z in made.items()
    ]
    feeds = {"x": a, "y": b}
    expected = sd.output(feeds, outputs, backend="reference")
    results = exported(sd, outputs, tmp_path)(feeds)
    wrong = [
        name
        for name, got in zip(expected, results, strict=True)
        if got.dtype != expected[name].dtype or not np.array_equal(got, expected[name], True)
    ]
    assert not wrong


def has_no_halves(seed):
    """onnxruntime skips roundings to float16, which moves jumps, and cannot be fed bfloat16."""
    return all(x.dtype not in ("float16", "bfloat16") for x in RandomGraph(seed).sd.variables())


@pytest.mark.parametrize("seed", list(filter(has_no_halves, SEEDS[: len(SEEDS) // 2])))
def test_random_graph(seed, tmp_path):
    graph = RandomGraph(seed)
    wanted = list({x.name: x for x in (*graph.outputs, *graph.gradients)}.values())
    run = exported(graph.sd, wanted, tmp_path)
    reference = graph.sd.function(graph.placeholders, wanted, backend="reference")
    for _ in range(1 if graph.large else 3):
        feeds = graph.feeds()
        results = run(dict(zip(graph.placeholders, feeds, strict=True)))
        for got, want in zip(results, reference(*feeds), strict=True):
            assert_agree(got, want, graph.epsilon)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_fourier_transforms_keep_float64(norm, tmp_path):
    sd, a = SameDiff(), normal(3, 7).astype(float)
    spectrum = sd.fft.rfftn(sd.placeholder("x", "float64", (None, None)), norm=norm)
    outputs = [
        sd.math.real(spectrum),
        sd.math.imag(spectrum),
        sd.fft.irfftn(spectrum, (3, 7), norm=norm),
    ]
    expected = np.fft.rfftn(a, norm=norm)
    assert_same(exported(sd, outputs, tmp_path)({"x": a}), [expected.real, expected.imag, a], 1e-13)


def test_a_transform_along_an_axis_that_is_fed_is_refused(tmp_path):
    sd = SameDiff()
    x, axis = sd.placeholder("x", "float32", (None, None, 2)), sd.placeholder("axis", "int64", ())
    abs(samediff.fft.fft(x, axis=axis))
    with pytest.raises(samediff.UnsupportedError, match="an axis"):
        sd.save(tmp_path / "m.onnx")


def test_complex_intermediates_and_their_gradients(tmp_path):
    sd, a = SameDiff(), normal(3, 80).astype(float)
    x, gains = sd.placeholder("x", "float64", (None, 80)), np.exp(1j * np.arange(80))
    y = abs(sd.fft.fft(x * gains) / (x + 2j))
    outputs = [y, sd.grad(y, x)]
    expected = [abs(np.fft.fft(a * gains) / (a + 2j)), outputs[1].eval({x: a}, backend="reference")]
    assert_same(exported(sd, outputs, tmp_path)({"x": a}), expected, 1e-11)
    looped = abs(sd.scan(lambda z, _: (z * z, ()), x * 1j, length=2)[0])
    with pytest.raises(samediff.UnsupportedError, match="no operator for complex"):
        sd.save(tmp_path / "loop.onnx", outputs=[looped])
