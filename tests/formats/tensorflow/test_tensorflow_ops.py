"""TensorFlow's ordinary ops: results, dtypes, gradient conventions and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tensorflow_cases import CASES, IMAGES, KERNEL, X, f, single_node, strip
from tensorflow_files import F32, I32, Model

import samediff
from samediff.core.errors import ExecutionError, UnsupportedError


@pytest.mark.parametrize("open_sizes", [False, True], ids=["fixed", "open sizes"])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"), CASES, ids=[x[0] for x in CASES]
)
def test_results(op, inputs, attributes, expected, open_sizes, tmp_path):
    sd, feeds = single_node(tmp_path, op, inputs, attributes, open_sizes=open_sizes)
    sd.save(tmp_path / "model.samediff")
    names = ["y", *(f"y:{k}" for k in range(1, len(expected)))]
    again = samediff.load(tmp_path / "model.samediff", backend="reference")
    for got, want in zip(again.output(feeds, names).values(), expected, strict=True):
        assert_allclose(got, want, rtol=2e-6, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "expected"),
    [
        ("Maximum", (f([1, 2, 3]), f([2, 2, 2])), {}, [[0, 1, 1], [1, 0, 0]]),
        ("Minimum", (f([1, 2, 3]), f([2, 2, 2])), {}, [[1, 1, 0], [0, 0, 1]]),
        ("Max", (f([3, 1, 3]), 0), {}, [[0.5, 0, 0.5]]),
        ("NthElement", (f([2, 1, 2, 5]), 2), {}, [[0.5, 0, 0.5, 0]]),
        ("Selu", (f([0]),), {}, [[1.050701]]),
        ("Pow", (f([-3]), f([2])), {}, [[-6], [0]]),
        ("FakeQuantWithMinMaxVars", (f([-1, 0.3, 9]), f(0), f(1)), {}, [[0, 1, 0], 1, 1]),
        ("FakeQuantWithMinMaxVars", (f([-1, 9]), f(0), f(0)), {}, [[1, 1], 0, 0]),
        (
            "CropAndResize",
            (strip(0, 4), f([[0, 0.2, 0, 0.4]]), [0], [1, 1]),
            {"method": "nearest"},
            [strip(1, 0), [[0, 2, 0, 2]]],
        ),
    ],
)
def test_gradient_conventions(op, inputs, attributes, expected, tmp_path):
    sd, feeds = single_node(tmp_path, op, inputs, attributes)
    found = sd.calculate_gradients(feeds, list(feeds), loss="y")
    for name, want in zip(feeds, expected, strict=True):
        assert_allclose(found[name], want, rtol=1e-6)


def test_slices_follow_a_loop_counter(tmp_path, backend):
    m = Model()

    def body(i, total, x):
        begin, ones = m("Pack", 0, i, 0), np.ones(3, I32)
        masks = {"begin_mask": 5, "end_mask": 5, "shrink_axis_mask": 2}
        row = m("StridedSlice", x, begin, m("Pack", 0, m("AddV2", i, 1), 0), ones, **masks)
        block = m("Squeeze", m("Slice", x, begin, np.int32([-1, 1, -1])), squeeze_dims=[1])
        return m("AddV2", i, 1), m("AddV2", total, m("Mul", row, block))

    start = [m.const(0), m.const(np.zeros((2, 4)))]
    _, total = m.loop("loop", start, [m.input("x", X.shape)], lambda i, *_: m("Less", i, 3), body)
    assert_allclose(m.load(tmp_path, backend).output({"x": X}, [total])[total], (X * X).sum(1))


def draw(folder, op, *inputs, **attributes):
    sd, feeds = single_node(folder, op, inputs, {"seed": 1, "seed2": 2, **attributes})
    sd.random.seed(0)
    return sd.output(feeds, ["y"])["y"]


def test_draws_follow_their_distributions(tmp_path):
    gammas = draw(tmp_path, "RandomGamma", [2000], f([0.5, 3]))
    assert (gammas.dtype, gammas.shape) == (F32, (2000, 2))
    assert stats.kstest(gammas[:, 1], stats.gamma(3).cdf).pvalue > 1e-3
    counts = draw(tmp_path, "RandomPoissonV2", [2000], f([0.5, 30]), dtype=I32)
    assert_allclose(counts.mean(0), [0.5, 30], rtol=0.1)
    classes = draw(tmp_path, "Multinomial", f([[np.log(3), -np.inf, 0]]), 2000)
    assert_allclose(np.bincount(classes[0]), [1500, 0, 500], rtol=0.15)
    order = draw(tmp_path, "RandomShuffle", np.arange(20))
    assert sorted(order) == list(range(20)) != list(order)
    assert_array_equal(np.unique(draw(tmp_path, "RandomUniformInt", [99], 2, 5)), [2, 3, 4])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "error", "message"),
    [
        ("CheckNumerics", (f([1, np.inf]),), {"message": "logits"}, ExecutionError, "logits"),
        ("EnsureShape", (X,), {"shape": (2, 4, 3)}, UnsupportedError, "cannot reshape"),
        ("SplitV", (X, [1, 2], 2), {"num_split": 2}, UnsupportedError, "cannot split"),
        ("Slice", (X[0, 0], np.int32([-2]), [1]), {}, ExecutionError, "out of range"),
        ("GatherNd", (X, [[0]]), {"bad_indices_policy": "IGNORE"}, UnsupportedError, "IGNORE"),
        ("StatelessRandomUniformV2", ([1], [0], [0, 0], 2), {}, UnsupportedError, "Philox"),
        ("Relu", (X,), {"ceiling": 3}, UnsupportedError, "ceiling"),
        (
            "Conv2D",
            (IMAGES, KERNEL),
            {"strides": [2, 1, 1, 1], "padding": "SAME"},
            UnsupportedError,
            "strides must be 1 for the batch",
        ),
    ],
)
def test_refusals(op, inputs, attributes, error, message, tmp_path):
    def run():
        sd, feeds = single_node(tmp_path, op, inputs, attributes)
        sd.output(feeds, ["y"])

    with pytest.raises(error, match=message):
        run()


@pytest.mark.parametrize(("dtype", "field"), [("complex64", "s"), ("complex128", "d")])
def test_a_complex_constant_lists_its_parts_and_repeats_the_last(dtype, field, tmp_path):
    listed = " ".join(f"{field}complex_val: {x}" for x in (1, 2, 3, -4))
    tensor = f"dtype: DT_{dtype.upper()} tensor_shape {{ dim {{ size: 3 }} }} {listed}"
    (tmp_path / "m.pbtxt").write_text(
        f'node {{name: "c" op: "Const" attr {{key: "value" value {{tensor {{{tensor}}}}}}}}}'
    )
    found = samediff.load(tmp_path / "m.pbtxt")["c"].value
    assert_array_equal(found, np.array([1 + 2j, 3 - 4j, 3 - 4j], dtype), strict=True)
