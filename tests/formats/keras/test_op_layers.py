"""Functions that a Keras model calls between its layers, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special
from scipy.signal import get_window

import samediff
from formats.keras.keras_files import functional, layer, op, tensor, write

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
IDS = np.int32([[3, 0, 7], [1, 1, 2]])
ROW = np.float32([1, -2, 3, 0.5])


def array(value):
    return {
        "class_name": "__numpy__",
        "config": {"value": value.tolist(), "dtype": value.dtype.name},
    }


def sliced(*bounds):
    return dict(zip(("start", "stop", "step"), bounds, strict=True))


def check(path, feed, rows, version="3.16.0"):
    """Each row is an entry of the model, and what its first result should be."""
    entries = [entry for entry, _ in rows]
    outputs = [entry["name"] for entry in entries]
    model = functional({"x": feed.shape[1:]}, *entries, outputs=outputs, dtype=feed.dtype.name)
    found = samediff.load(write(path, model, version), backend="reference").output({"x": feed})
    for name, (_, expected) in zip(outputs, rows, strict=True):
        np.testing.assert_allclose(found[name], expected, 1e-5, 1e-5, err_msg=name, strict=True)


def keras_op(class_name, *args, **config):
    return op(class_name, class_name, tensor("x"), *args, **config)


def test_ops_of_keras_3_take_their_settings_and_constants(tmp_path):
    key = [
        {"class_name": "__ellipsis__"},
        {"class_name": "__slice__", "config": sliced(1, None, 2)},
    ]
    centred = X - X.mean(1, keepdims=True)
    frames = X[..., [[0, 1], [2, 3]]] * get_window("hann", 2).astype("float32")
    rows = [
        (op("Subtract", "reversed", 2, tensor("x")), 2 - X),
        (keras_op("Multiply", array(ROW)), X * ROW),
        (keras_op("GetItem", key), X[..., 1::2]),
        (keras_op("Max", axis=[1, 2], keepdims=True, initial=None), X.max((1, 2), keepdims=True)),
        (keras_op("Argmax", axis=1), X.argmax(1).astype("int32")),
        (keras_op("Split", indices_or_sections=[3], axis=2), X[..., :3]),
        (op("Concatenate", "joined", [tensor("x")] * 2, axis=1), np.hstack([X, X])),
        (keras_op("Einsum", array(ROW), subscripts="abc,c->ba"), (X @ ROW).T),
        (keras_op("Pad", pad_width=[[0, 0], [1, 0], [0, 0]], mode="reflect"), X[:, [1, 0, 1, 2]]),
        (keras_op("Softmax", axis=[1, 2]), special.softmax(X, (1, 2))),
        (keras_op("HardSigmoid"), np.clip(X / 6 + 0.5, 0, 1)),
        (keras_op("LayerNorm", axis=1, epsilon=0), centred / X.std(1, keepdims=True)),
        (keras_op("Norm", ord=1, axis=-1), abs(X).sum(-1)),
        (keras_op("Logsumexp", axis=0), special.logsumexp(X, 0)),
        (
            keras_op("STFT", sequence_length=2, sequence_stride=2, fft_length=2, center=False),
            np.fft.rfft(frames).real,
        ),
        (
            keras_op("BinaryCrossentropy", tensor("x"), from_logits=True),
            np.logaddexp(0, X) - X * X,
        ),
    ]
    check(tmp_path / "m.keras", X, rows)


def test_ops_of_keras_3_give_32_bits_unless_more_are_asked_for(tmp_path):
    rows = [
        (keras_op("TrueDivide", 2), (IDS / 2).astype("float32")),
        (keras_op("Multiply", 0.5), (IDS / 2).astype("float32")),
        (keras_op("Sum", axis=1), IDS.sum(1, "int32")),
        (keras_op("Floor"), IDS.astype("float32")),
        (keras_op("Cast", dtype="int64"), IDS.astype("int64")),
        (keras_op("OneHot", num_classes=3, dtype=None), np.float32(IDS[..., None] == range(3))),
        # Before Keras 3.11, this dtype is an argument of the call.
        (keras_op("OnesLike", kwargs={"dtype": "bool"}), np.ones(IDS.shape, bool)),
    ]
    check(tmp_path / "m.keras", IDS, rows)


def tf_function(function, source="x", name=None, **keywords):
    nodes = [[source, 0, 0, keywords]]
    return layer("TFOpLambda", name or function, nodes=nodes, function=function)


def test_functions_of_tensorflow_take_their_keywords(tmp_path):
    batch = ["batch", 0, 0]
    rows = [
        (tf_function("math.multiply", y=ROW.tolist(), name=None), X * ROW),
        (tf_function("__operators__.add", y=["x", 0, 0]), X + X),
        (tf_function("math.reduce_mean", axis=1, keepdims=True), X.mean(1, keepdims=True)),
        (tf_function("compat.v1.squeeze", "math.reduce_mean", squeeze_dims=[1]), X.mean(1)),
        (tf_function("math.argmax", axis=-1), X.argmax(-1)),
        (tf_function("__operators__.getitem", slice_spec=[sliced(1, 2, None), None]), X[1:, None]),
        (tf_function("compat.v1.shape"), np.int32(X.shape)),
        (
            tf_function("__operators__.getitem", "compat.v1.shape", "batch", slice_spec=0),
            np.int32(2),
        ),
        (tf_function("reshape", shape=[batch, 2, -1]), X.reshape(2, 2, 6)),
        (tf_function("split", num_or_size_splits=[1, -1], axis=2), X[..., :1]),
        (tf_function("linalg.matmul", b=["x", 0, 0], transpose_b=True), X @ X.swapaxes(1, 2)),
        (tf_function("nn.softmax", axis=None), special.softmax(X, -1)),
        (tf_function("cast", dtype="int32"), X.astype("int32")),
        (tf_function("math.truediv", "cast", y=2), X.astype("int32") / 2),
        (tf_function("image.resize", size=[4, 3], method="nearest"), X.repeat(2, 0)),
    ]
    check(tmp_path / "m.h5", X, rows, "2.15.0")


def node_layer(op_type, constants, **attributes):
    definition = {"name": op_type, "op": op_type, "attr": {"T": {"type": "DT_FLOAT"}, **attributes}}
    settings = {"node_def": definition, "constants": constants}
    return layer("TensorFlowOpLayer", op_type, nodes=[[["x", 0, 0, {}]]], **settings)


def test_a_node_of_tensorflow_gets_its_constants_in_their_places(tmp_path):
    bounds = {"1": [0, 1], "2": [0, 2], "3": [1, 1]}
    masks = {"begin_mask": {"i": "1"}, "end_mask": {"i": "1"}, "shrink_axis_mask": {"i": "2"}}
    rows = [
        (node_layer("Sub", {"0": 1.5}), 1.5 - X),
        (node_layer("Mean", {"1": [1]}, keep_dims={"b": True}), X.mean(1, keepdims=True)),
        (node_layer("StridedSlice", bounds, Index={"type": "DT_INT32"}, **masks), X[:, 1]),
        (node_layer("Cast", {}, DstT={"type": "DT_DOUBLE"}), X.astype("float64")),
    ]
    check(tmp_path / "m.h5", X, rows, "2.2.4-tf")


def test_an_op_drops_a_mask_unless_it_returns_its_input(tmp_path):
    x = np.float32([[[1], [3], [0]]])
    masking = layer("Masking", "masking", tensor("x"))
    rows = [(masking, x)]
    for entry, mean in [
        (op("Cast", "cast", tensor("masking"), dtype="float32"), 2),
        (op("Multiply", "product", tensor("masking"), 3), 4),
    ]:
        pooling = layer("GlobalAveragePooling1D", f"{entry['name']}_mean", tensor(entry["name"]))
        rows += [(entry, x if mean == 2 else 3 * x), (pooling, np.float32([[mean]]))]
    check(tmp_path / "m.keras", x, rows)


@pytest.mark.parametrize(
    ("entries", "version", "message"),
    [
        (
            [keras_op("DotProductAttention", tensor("x"), tensor("x"), attn_logits_soft_cap=5.0)],
            "3.16.0",
            "the argument 'attn_logits_soft_cap' is not supported",
        ),
        (
            [tf_function("image.resize", size=[2, 2], preserve_aspect_ratio=True)],
            "2.15.0",
            "the argument 'preserve_aspect_ratio' is not supported",
        ),
        (
            [node_layer("ReadFile", {}), node_layer("While", {}), tf_function("io.decode_png")],
            "2.15.0",
            r"TensorFlowOpLayer ReadFile \(1.*TensorFlowOpLayer While \(1.*tf.io.decode_png \(1",
        ),
    ],
)
def test_what_an_op_would_ignore_is_refused_by_name(entries, version, message, tmp_path):
    model = functional({"x": (3, 4, 2)}, *entries, outputs=[x["name"] for x in entries])
    with pytest.raises(samediff.UnsupportedError, match=message):
        samediff.load(write(tmp_path / "m.h5", model, version))
