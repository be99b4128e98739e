"""What changed between versions of Keras, against the formulas of each version's source."""

import numpy as np
import pytest
from scipy.signal import convolve2d, correlate2d
from scipy.special import expit

import samediff
from formats.keras.keras_files import functional, layer, sequential, tensor, write

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def computed(path, *feeds):
    sd = samediff.load(path, backend="reference")
    (result,) = sd.output(dict(zip(sd.inputs, feeds, strict=True))).values()
    return result


def keras_1(*layers):
    return {"class_name": "Sequential", "config": list(layers)}


@pytest.mark.parametrize(("version", "slope"), [("2.15.0", 0.2), ("3.0.0", 1 / 6)])
def test_the_slope_of_hard_sigmoid_follows_the_version(version, slope, tmp_path):
    model = functional(
        {"x": (2,)}, layer("Activation", "y", tensor("x"), activation="hard_sigmoid")
    )
    found = computed(write(tmp_path / "m.h5", model, version), np.float32([[1, -9]]))
    np.testing.assert_allclose(found, [[0.5 + slope, 0]], 1e-6)


@pytest.mark.parametrize(("suffix", "slide"), [("", convolve2d), (":0", correlate2d)])
def test_keras_1_convolves_on_theano_and_correlates_on_tensorflow(suffix, slide, tmp_path):
    x, kernel = normal(1, 1, 4, 5), normal(1, 1, 2, 3)
    settings = {"nb_filter": 1, "nb_row": 2, "nb_col": 3, "subsample": [1, 1], "bias": False}
    model = keras_1(
        layer("ZeroPadding2D", "pad", padding=[1, 0], batch_input_shape=[None, 1, 4, 5]),
        layer(
            "Convolution2D", "c", weights={f"c_W{suffix}": kernel}, dim_ordering="th", **settings
        ),
    )
    expected = slide(np.pad(x[0, 0], [(1, 1), (0, 0)]), kernel[0, 0], "valid")
    found = computed(write(tmp_path / "m.h5", model, "1.2.2"), x)
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)


def test_keras_1_keeps_each_gate_of_an_lstm_apart(tmp_path):
    gates = {gate: (normal(3, 2), normal(2, 2), normal(2)) for gate in "icfo"}
    settings = {"output_dim": 2, "inner_activation": "sigmoid", "consume_less": "cpu"}
    weights = [array for each in gates.values() for array in each]
    lstm = layer("LSTM", "lstm", weights=weights, batch_input_shape=[None, 4, 3], **settings)
    x, h, c = normal(5, 4, 3), np.zeros((5, 2)), 0
    for step in range(4):
        s = {gate: x[:, step] @ w + h @ u + b for gate, (w, u, b) in gates.items()}
        c = expit(s["f"]) * c + expit(s["i"]) * np.tanh(s["c"])
        h = expit(s["o"]) * np.tanh(c)
    found = computed(write(tmp_path / "m.h5", keras_1(lstm), "1.2.2"), x)
    np.testing.assert_allclose(found, h, atol=1e-5)


def test_keras_1_merges_sequences(tmp_path):
    def branch(name):
        return keras_1(layer("Activation", name, activation="relu", batch_input_shape=[None, 2]))

    merge = layer("Merge", "m", mode="concat", concat_axis=1, layers=[branch("a"), branch("b")])
    path = write(tmp_path / "m.h5", keras_1(merge), "1.2.2")
    assert computed(path, [[1, -2]], [[-3, 4]]).tolist() == [[1, 0, 0, 4]]


def test_a_gru_without_the_setting_resets_before_its_product(tmp_path):
    w, u, b, x = normal(3, 6), normal(2, 6), normal(6), normal(5, 2, 3)
    settings = {"units": 2, "recurrent_activation": "sigmoid", "batch_input_shape": [None, 2, 3]}
    h = np.zeros((5, 2))
    for step in range(2):
        z, r = np.hsplit(expit(x[:, step] @ w + h @ u + b)[:, :4], 2)
        h = z * h + (1 - z) * np.tanh((x[:, step] @ w + (r * h) @ u + b)[:, 4:])
    model = sequential(layer("GRU", "gru", weights=[w, u, b], **settings))
    np.testing.assert_allclose(computed(write(tmp_path / "m.h5", model, "2.0.8"), x), h, atol=1e-5)


def test_a_cudnn_gru_has_each_matrix_as_units_by_inputs(tmp_path):
    # cuDNN's matrices, for the update, reset and candidate gates.
    w, u, b, x = normal(3, 2, 4), normal(3, 2, 2), normal(2, 3, 2), normal(5, 3, 4)
    h = np.zeros((5, 2))
    for step in range(3):
        of_x, of_h = (
            [v @ m[k].T + c[k] for k in range(3)]
            for v, m, c in ((x[:, step], w, b[0]), (h, u, b[1]))
        )
        z, r = expit(of_x[0] + of_h[0]), expit(of_x[1] + of_h[1])
        h = z * h + (1 - z) * np.tanh(of_x[2] + r * of_h[2])
    weights = [np.hstack(w.reshape(3, 4, 2)), np.hstack(u), b.ravel()]
    model = sequential(
        layer("CuDNNGRU", "g", weights=weights, units=2, batch_input_shape=[None, 3, 4])
    )
    np.testing.assert_allclose(computed(write(tmp_path / "m.h5", model, "2.2.4"), x), h, atol=1e-5)


@pytest.mark.parametrize(("version", "expected"), [("2.15.0", 12), ("3.3.3", 4), ("3.4.0", 16 / 3)])
def test_the_mask_of_a_sum_follows_the_version(version, expected, tmp_path):
    model = functional(
        {"a": (4, 1), "b": (4, 1)},
        *(layer("Masking", f"masked_{x}", tensor(x)) for x in "ab"),
        layer("Add", "sum", [tensor("masked_a"), tensor("masked_b")]),
        layer("GlobalAveragePooling1D", "mean", tensor("sum")),
    )
    found = computed(
        write(tmp_path / "m.keras", model, version), [[[1], [0], [5], [0]]], [[[0], [3], [7], [0]]]
    )
    assert found.item() == pytest.approx(expected)
