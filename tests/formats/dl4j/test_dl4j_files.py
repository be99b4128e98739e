"""What Java's last release cannot write: old spellings, custom classes, and damaged files."""

import numpy as np
import pytest
from dl4j_files import (
    MSE,
    TANH,
    array_bytes,
    graph,
    layer,
    layer_vertex,
    output,
    sequence,
    text,
    zipped,
)
from scipy.special import softmax

import samediff
from samediff import FormatError, SameDiffError, UnsupportedError
from samediff.training import Sgd

X = np.sin(np.arange(6.0)).reshape(2, 3)
STEPS = np.sin(np.arange(24.0)).reshape(2, 3, 4)
BATCH = {"input": X, "labels": np.array([[1.0], [0.0]])}
MERGE = {"@class": "org.deeplearning4j.nn.conf.graph.MergeVertex"}


def numbers(count):
    return np.cos(np.arange(count) * 1.7)


def load(content, **options):
    return samediff.load(content, backend="reference", **options)


def result(sd, x):
    return sd.output({sd.inputs[0]: x})[sd.outputs[0]]


def test_names_and_roles():
    layers = [layer("LSTM", nin=3, nout=1), layer("RnnOutputLayer", nin=1, nout=1, lossFn=MSE)]
    sd = load(sequence(layers, numbers(22), iterationCount=7, epochCount=2))
    assert (sd.inputs, sd.outputs, sd.labels) == (["input"], ["layer1"], ["labels"])
    assert (sd.optional_inputs, sd.losses) == (["input_mask", "labels_mask"], ["loss"])
    assert [x.name for x in sd.variables(kind="variable")] == ["0_W", "0_RW", "0_b", "1_W", "1_b"]
    assert (sd["input"].shape, sd.iteration, sd.epoch) == (("batch", 3, None), 7, 2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_dtype_is_that_of_the_parameters(dtype):
    w = numbers(4).astype(dtype)
    found = result(load(sequence([output(3)], w)), X.astype(dtype))
    assert found.dtype == dtype
    np.testing.assert_allclose(found[:, 0], X @ w[:3] + w[3], atol=4 * np.finfo(dtype).eps)


def test_a_vertex_may_have_the_name_of_an_op_of_another():
    vertices = {
        "a": (layer_vertex(layer("DenseLayer", nin=3, nout=1, activationFn=TANH)), "x"),
        "a/linear": (MERGE, "a", "a"),
        "loss": (layer_vertex(layer("LossLayer", lossFn=MSE)), "a/linear"),
    }
    sd, w = load(graph(vertices, numbers(4), ["loss"])), numbers(4)
    assert sd.losses == ["loss_"]
    np.testing.assert_allclose(result(sd, X).T, [np.tanh(X @ w[:3] + w[3])] * 2)


def test_the_spelling_of_the_first_release():
    fields = {"nin": 3, "nout": 1, "activationFunction": "tanh", "lossFunction": "SQUARED_LOSS"}
    fields |= {"updater": "ADAM", "learningRate": 0.1, "biasLearningRate": 0.2, "l2": 0.01}
    fields |= {"adamMeanDecay": 0.5, "adamVarDecay": 0.75, "rho": "NaN", "momentum": float("nan")}
    w, state = numbers(4), np.arange(1.0, 9.0)
    members = {
        "coefficients.bin": array_bytes(w[None], "JAVACPP"),
        "updaterState.bin": array_bytes(state[None], "JAVACPP"),
    }
    sd = load(sequence([{"output": fields}], w, members=members))
    y = np.tanh(X @ w[:3] + w[3])
    np.testing.assert_allclose(result(sd, X)[:, 0], y)
    sd.train_step()(BATCH)
    # Each parameter has its own two moments, one after the other.
    g = np.c_[X, [1, 1]].T @ ((y - [1, 0]) * (1 - y * y))
    m, v = (state[[0, 1, 2, 6]] + g) / 2, 0.75 * state[[3, 4, 5, 7]] + g * g / 4
    expected = w - [0.1, 0.1, 0.1, 0.2] * m / (np.sqrt(v) + 1e-8) - [0.01, 0.01, 0.01, 0] * w
    np.testing.assert_allclose([*sd["0_W"].value[:, 0], *sd["0_b"].value], expected)


def test_fields_that_only_old_releases_write():
    inner = layer("AutoEncoder", nin=4, nout=1, preTrainIterations=1)
    last = layer("LossLayer", lossFn={"MSE": {"configProperties": False, "numOutputs": 1}})
    layers = [layer("recurrent.TimeDistributed", underlying=inner, timeAxis=1), last]
    sd, w = load(sequence(layers, numbers(9))), numbers(9)
    np.testing.assert_allclose(result(sd, STEPS)[..., 0], STEPS @ w[:4] + w[4])
    assert sd.losses == ["loss"]


def _convolution(parameters, **fields):
    window = {"kernelSize": [2, 1], "stride": [1, 1], "padding": [0, 0], "hasBias": False}
    return sequence([layer("Convolution1DLayer", nin=3, nout=2, **window, **fields)], parameters)


def test_the_kernel_of_a_1d_convolution_follows_the_release():
    w, windows = numbers(12), np.lib.stride_tricks.sliding_window_view(STEPS, 2, 2)
    old = np.einsum("nitk,oik->not", windows, w.reshape(2, 3, 2))
    new = np.einsum("nitk,kio->not", windows, w.reshape(2, 3, 2))
    np.testing.assert_allclose(result(load(_convolution(w[None])), STEPS), old)
    np.testing.assert_allclose(result(load(_convolution(w, rnnDataFormat="NCW")), STEPS), new)
    either = _convolution(w[None], rnnDataFormat="NCW")
    with pytest.raises(UnsupportedError, match="could be from either"):
        load(either)
    for release, expected in ("1.0.0-beta7", old), ("1.0.0-M1.1", new):
        converters = {"Convolution1DLayer": lambda x, release=release: x.written_by(release)}
        np.testing.assert_allclose(result(load(either, converters=converters), STEPS), expected)


def test_learned_self_attention():
    fields = {"nin": 3, "nout": 3, "nheads": 1, "headSize": 3, "nqueries": 2, "projectInput": False}
    sd = load(sequence([layer("LearnedSelfAttentionLayer", **fields)], numbers(6)))
    weights = softmax(STEPS.swapaxes(1, 2) @ numbers(6).reshape(3, 2) / np.sqrt(3), 1)
    np.testing.assert_allclose(result(sd, STEPS), STEPS @ weights)


def test_simple_rnn_with_layer_norm():
    def normalised(x):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)

    rnn = layer("recurrent.SimpleRnn", nin=3, nout=3, hasLayerNorm=True, activationFn=TANH)
    found = result(load(sequence([rnn], numbers(27))), STEPS)
    w, r, b, g = np.split(numbers(27), [9, 18, 21])
    for t in range(4):
        z = normalised(STEPS[..., t] @ w.reshape(3, 3).T) * g[:3] + b
        z += normalised(found[..., t - 1] @ r.reshape(3, 3).T) * g[3:] if t else 0
        np.testing.assert_allclose(found[..., t], np.tanh(z))


def test_time_distributed_masks_the_steps_that_are_padding():
    inner = layer("DenseLayer", nin=3, nout=1)
    sd = load(sequence([layer("recurrent.TimeDistributed", underlying=inner)], numbers(4)))
    mask, w = np.array([[1.0, 1, 1, 0], [1, 0, 0, 0]]), numbers(4)
    (found,) = sd.output({"input": STEPS, "input_mask": mask}).values()
    np.testing.assert_allclose(found[:, 0], (w[:3] @ STEPS + w[3]) * mask)


def test_dropout_keeps_the_given_fraction():
    dropout = {"@class": "org.deeplearning4j.nn.conf.dropout.Dropout", "p": 0.8}
    layers = [layer("DropoutLayer", idropout=dropout), layer("LossLayer", lossFn=MSE)]
    sd = load(sequence(layers, numbers(0)))
    (found,) = sd.output({"input": np.ones((100, 100))}, training=True).values()
    np.testing.assert_allclose(np.unique(found), [0, 1.25])
    assert abs((found > 0).mean() - 0.8) < 0.03


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_outside_an_embedding_is_refused(index):
    sd = load(sequence([layer("EmbeddingLayer", nin=4, nout=1, hasBias=False)], numbers(4)))
    with pytest.raises(SameDiffError, match="ind"):
        result(sd, [[index]])


def _custom():
    layers = [
        layer("com.example.DenseLayer", nin=3, nout=2, layerName="mine", gain=3.0),
        output(2, activationFn={"@class": "com.example.Bent"}, lossFn={"@class": "com.example.Sq"}),
    ]
    preprocessors = {"0": {"@class": "com.example.Negate"}}
    return sequence(layers, numbers(9), inputPreProcessors=preprocessors)


def _scaled_product(x):
    return x.input(0) @ x.weight("W", [x.take("nin"), x.take("nout")]) * x.take("gain")


CONVERTERS = {
    "mine": _scaled_product,
    "Negate": lambda x: -x.input(0),
    "com.example.Bent": lambda x: x.input(0) ** 3,
}


def test_custom_classes_are_refused_in_one_message():
    with pytest.raises(UnsupportedError, match=r"Bent \(1.*DenseLayer \(1.*'mine'.*Negate \(1"):
        load(_custom())


def test_converters_supply_custom_classes():
    w, sd = numbers(9), load(_custom(), converters=CONVERTERS)
    expected = (-3 * X @ w[:6].reshape(2, 3).T @ w[6:8] + w[8]) ** 3
    np.testing.assert_allclose(result(sd, X)[:, 0], expected)
    with pytest.raises(UnsupportedError, match=r"com\.example\.Sq"):
        sd.train_step()
    sd = load(_custom(), converters=CONVERTERS | {"Sq": lambda x: (x.input(0) - x.input(1)) ** 2})
    np.testing.assert_allclose(sd.train_step()(BATCH), np.mean((expected - [1, 0]) ** 2))


def test_a_mask_ends_at_a_custom_layer_that_drops_steps():
    pooling = layer("GlobalPoolingLayer", poolingType="SUM", poolingDimensions=[2])
    layers = [layer("ZeroPadding1DLayer", padding=[0, 0]), layer("com.example.Mine"), pooling]
    content, mask = sequence(layers, numbers(0)), np.array([[1.0, 1, 0, 0], [1, 0, 0, 0]])
    same = load(content, converters={"Mine": lambda x: x.input(0)})
    (found,) = same.output({"input": STEPS, "input_mask": mask}).values()
    np.testing.assert_allclose(found, (STEPS * mask[:, None]).sum(2))
    shorter = load(content, converters={"Mine": lambda x: x.input(0)[..., 1:]})
    np.testing.assert_allclose(result(shorter, STEPS), STEPS[..., 1:].sum(2))


_SCHEDULED = {"@class": "org.deeplearning4j.nn.conf.dropout.Dropout", "pschedule": {}}


@pytest.mark.parametrize(
    ("fields", "options", "named"),
    [
        ({"iupdater": {"@class": "com.example.Lion"}}, {}, "Lion"),
        ({"regularization": [{"@class": "com.example.L3"}]}, {}, "L3"),
        ({"constraints": [{"@class": "com.example.Tidy"}]}, {}, "Tidy"),
        ({"weightNoise": {"@class": "com.example.Shake"}}, {}, "Shake"),
        ({"idropout": _SCHEDULED}, {}, "schedule in the Dropout"),
        ({"learningRateSchedule": {"5": 0.1}}, {}, "learningRateSchedule"),
        ({}, {"each": {"optimizationAlgo": "LBFGS"}}, "LBFGS"),
        ({}, {"each": {"learningRatePolicy": "Step"}}, "learningRatePolicy Step"),
        ({}, {"members": {"updaterState.bin": array_bytes(numbers(3))}}, "of 3 numbers"),
    ],
)
def test_what_only_training_needs_stops_only_training(fields, options, named):
    sd, w = load(sequence([output(3, **fields)], numbers(4), **options)), numbers(4)
    np.testing.assert_allclose(result(sd, X)[:, 0], X @ w[:3] + w[3])
    with pytest.raises(UnsupportedError, match=named):
        sd.train_step()
    assert sd.train_step(updater=Sgd())(BATCH) > 0


def test_truncated_backpropagation_refuses_longer_sequences():
    last = layer("RnnOutputLayer", nin=3, nout=1, lossFn=MSE)
    sd = load(sequence([last], numbers(4), backpropType="TruncatedBPTT", tbpttFwdLength=3))
    labels = result(sd, STEPS)
    assert sd.train_step()({"input": STEPS[..., :3], "labels": labels[..., :3]}) < 1e-20
    with pytest.raises(SameDiffError, match="TruncatedBPTT"):
        sd.train_step()({"input": STEPS, "labels": labels})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("normalizer.bin", text("NORMALIZER") + b"\0\0\0\1" + text("CUSTOM") + text("a.B")),
        ("normalizer.bin", b"\xac\xed\0\5"),
        ("preprocessor.bin", b"\xac\xed\0\5"),
    ],
)
def test_a_normalizer_that_is_java_code_is_named_and_not_read(name, content):
    with pytest.warns(UserWarning, match="is not read"):
        sd = load(sequence([output(3)], numbers(4), members={name: content}))
    assert "is not read" in sd.metadata["normalizer"]


def _nested(depth):
    return layer("misc.FrozenLayer", layer=_nested(depth - 1)) if depth else output(3)


def _with_coefficients(content):
    return sequence([output(3)], numbers(4), members={"coefficients.bin": content})


_CYCLE = {"a": (MERGE, "x", "b"), "b": (MERGE, "a")}
_WIDE = {"kernel": 10**9, "stride": 1, "padding": 0, "inputSize": 4, "outputSize": 1}
DAMAGED = {
    "at least 1,000,000,000 parameters": sequence([output(1, 10**9)], numbers(4)),
    "limit": sequence([output(10**18)], numbers(4)),
    r"shape \[3, -1\]": sequence([output(3, -1)], numbers(4)),
    "have 4 parameters, but coefficients.bin has 5": sequence([output(3)], numbers(5)),
    "at least 3,000,000,000": sequence(
        [layer("LocallyConnected1D", nin=3, nout=1, **_WIDE)], numbers(4)
    ),
    "cycle": graph(_CYCLE, numbers(0), ["b"]),
    "order is wrong": graph(_CYCLE, numbers(0), ["b"], topologicalOrderStr=["x", "a", "b"]),
    "no vertex 'c'": graph({"a": (MERGE, "c")}, numbers(0), ["a"]),
    "no layers": sequence([], numbers(0)),
    "depth": sequence([_nested(100)], numbers(4)),
    "'novel' is not supported": sequence([output(3, novel=1)], numbers(4)),
    "cut short": _with_coefficients(array_bytes(numbers(4))[:-1]),
    "does not hold an ND4J array": _with_coefficients(bytes(40)),
    "no configuration.json": zipped({"coefficients.bin": b""}),
    "not JSON": zipped({"coefficients.bin": b"", "configuration.json": b"[" * 100_000}),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_damaged_file_is_refused(message):
    with pytest.raises((FormatError, UnsupportedError, samediff.LimitError), match=message):
        load(DAMAGED[message])
