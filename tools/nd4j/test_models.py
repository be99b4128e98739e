"""Whole models go from Java to us and back, and are trained on the way."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytest
from nd4j_pack import Recording, assert_agree, train

import samediff
from nd4j import graphs
from nd4j.case import uniform
from nd4j.jvm import data_type, java
from samediff.training import Adam, TrainingConfig

BATCH, CLASSES, RATE, TOLERANCE = 4, 3, 0.01, 1e-8
LABELS = np.eye(CLASSES)[[0, 2, 1, 2]]


@dataclass
class Model:
    """`java` and `ours` take the graph, the input and the weights, and give the logits."""

    input: np.ndarray
    weights: dict
    java: Callable
    ours: Callable
    # Java has no gradients for branches and loops.
    trains_in_java: bool = True

    @property
    def feeds(self):
        return {"x": self.input, "labels": LABELS}

    def in_java(self):
        sd = java.SameDiff.create()
        x, labels = (
            sd.placeHolder(k, data_type(x.dtype), -1, *x.shape[1:]) for k, x in self.feeds.items()
        )
        logits = self.java(sd, x, *(sd.var(*each) for each in self.weights.items())).rename(
            "logits"
        )
        sd.loss().softmaxCrossEntropy("loss", labels, logits, None)
        sd.setLossVariables(["loss"])
        builder = (
            java.TrainingConfig.builder().dataSetFeatureMapping("x").dataSetLabelMapping("labels")
        )
        sd.setTrainingConfig(builder.updater(java["config.Adam"](RATE)).build())
        return sd

    def here(self):
        sd = samediff.SameDiff(backend="cpu")
        x, labels = (sd.placeholder(k, x.dtype, ("n", *x.shape[1:])) for k, x in self.feeds.items())
        logits = self.ours(sd, x, *(sd.var(*each) for each in self.weights.items())).rename(
            "logits"
        )
        sd.loss.softmax_cross_entropy(labels, logits, name="loss").mark_as_loss()
        sd.training_config = TrainingConfig(Adam(RATE))
        return sd


def _weights(**shapes):
    return {name: uniform(*shape, low=-0.6, high=0.6) for name, shape in shapes.items()}


def _mlp_java(sd, x, w, b, u, v, c):
    hidden = sd.nn().relu(sd.nn().linear(x, w, b), 0)
    return sd.nn().linear(hidden.add(sd.math().tanh(hidden.mmul(u))), v, c)


def _mlp(sd, x, w, b, u, v, c):
    hidden = sd.nn.relu(sd.nn.linear(x, w, b))
    return sd.nn.linear(hidden + np.tanh(hidden @ u), v, c)


MEAN, VARIANCE = uniform(3), uniform(3, low=0.5)


def _cnn_java(sd, x, k, b, gamma, beta, v):
    x = sd.cnn().conv2d(x, k, b, java.Conv2DConfig.builder().kH(3).kW(2).build())
    x = sd.nn().batchNorm(x, sd.constant(MEAN), sd.constant(VARIANCE), gamma, beta, 1e-3, 1)
    pooling = java.Pooling2DConfig.builder().kH(2).kW(2).sH(2).sW(2).build()
    features = (
        sd.cnn().maxPooling2d(sd.nn().relu(x, 0), pooling).reshape([-1, 18]).rename("features")
    )
    # Java cannot differentiate its own dropout, so that is not on the way to the loss.
    sd.nn().dropout("dropped", features.castTo("FLOAT"), 0.5)
    return features.mmul(v)


def _cnn(sd, x, k, b, gamma, beta, v, rate=0.0):
    x = sd.nn.batch_norm(sd.cnn.conv2d(x, k, b), MEAN, VARIANCE, gamma, beta, 1, epsilon=1e-3)
    features = sd.cnn.max_pooling2d(sd.nn.relu(x), 2).reshape((-1, 18)).rename("features")
    return sd.nn.dropout(features, rate, training=True, name="dropped") @ v


def _lstm_java(sd, x, wx, wh, b, v):
    weights = java.LSTMLayerWeights.builder().weights(wx).rWeights(wh).bias(b).build()
    config = java.LSTMLayerConfig.builder().lstmdataformat("NTS").directionMode("FWD")
    config = config.gateAct("SIGMOID").cellAct("TANH").outAct("TANH").retFullSequence(True)
    return sd.rnn().lstmLayer(x, weights, config.build())[0].mean([1]).mmul(v)


def _lstm(sd, x, wx, wh, b, v):
    return sd.rnn.lstm_layer(x, wx=wx, wh=wh, bias=b, batch_first=True)[0].mean(1) @ v


def _attention_java(sd, x, wq, wk, wv, wo, gain, bias, v):
    x = x.permute([0, 2, 1])
    attended = sd.nn().multiHeadDotProductAttention(x, x, x, wq, wk, wv, wo, None, True)
    return sd.nn().layerNorm(x.add(attended).mean([2]), gain, bias, False, 1).mmul(v)


def _attention(sd, x, wq, wk, wv, wo, gain, bias, v):
    wq, wk, wv = (np.transpose(each, (0, 2, 1)) for each in (wq, wk, wv))
    wo = wo.reshape((2, 3, 4))
    attended = sd.nn.multi_head_dot_product_attention(x, x, x, wq, wk, wv, wo)
    return sd.nn.layer_norm((x + attended).mean(1), gain, bias, epsilon=0) @ v


def _flow_java(sd, x, w, v):
    def body(sd, state):
        return [state[0].add(1), sd.math().tanh(state[1].mmul(w))]

    _, y = sd.whileLoop([sd.constant(np.array(0)), x], lambda sd, state: state[0].lt(3), body)
    return sd.ifCond(lambda sd: y.sum().gt(0), lambda sd: y.mul(2), lambda sd: y.neg()).mmul(v)


def _flow(sd, x, w, v):
    _, y = sd.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, np.tanh(y @ w)), (0, x))
    return sd.cond(y.sum() > 0, lambda: y * 2, lambda: -y) @ v


HEADS = (2, 3, 4)
MODELS = {
    "MLP": Model(
        uniform(BATCH, 5),
        _weights(w=(5, 6), b=(6,), u=(6, 6), v=(6, CLASSES), c=(CLASSES,)),
        _mlp_java,
        _mlp,
    ),
    "CNN": Model(
        uniform(BATCH, 2, 6, 7),
        _weights(k=(3, 2, 2, 3), b=(3,), gamma=(3,), beta=(3,), v=(18, CLASSES)),
        _cnn_java,
        _cnn,
    ),
    "LSTM": Model(
        uniform(BATCH, 5, 2),
        _weights(wx=(2, 12), wh=(3, 12), b=(12,), v=(3, CLASSES)),
        _lstm_java,
        _lstm,
    ),
    "attention": Model(
        uniform(BATCH, 5, 4),
        _weights(wq=HEADS, wk=HEADS, wv=HEADS, wo=(6, 4), gain=(4,), bias=(4,), v=(4, CLASSES)),
        _attention_java,
        _attention,
    ),
    "loop and branch": Model(
        uniform(BATCH, 5), _weights(w=(5, 5), v=(5, CLASSES)), _flow_java, _flow, False
    ),
}
RESULTS = ["logits", "loss"]


@pytest.mark.parametrize("name", MODELS)
def test_from_java_and_back(name, tmp_path, ledger):
    model, theirs, ours = MODELS[name], tmp_path / "theirs.fb", tmp_path / "ours.fb"
    feeds, original = model.feeds, model.in_java()
    original.save(theirs, True)
    outputs = graphs.run_in_java(original, feeds, RESULTS)
    recording = Recording(f"model-{name}", theirs.read_bytes(), feeds, outputs, {}, TOLERANCE)
    # Java throws on the gradient of its own batch norm. That of our file is checked below.
    if model.trains_in_java and name != "CNN":
        recording.gradients = graphs.gradients_in_java(model.in_java(), feeds, model.weights)
        assert set(recording.gradients) == set(model.weights)
    recording.replay(tmp_path, "cpu")
    assert_agree(model.here().output(feeds, RESULTS), outputs, TOLERANCE)

    sd = samediff.load(theirs, backend="cpu")
    train(sd, feeds, 1)
    sd.save(ours)
    _resume_in_java(model, sd, ours)
    ledger.agreed("whole models, from Java and back", name, recording)


@pytest.mark.parametrize("name", MODELS)
def test_to_java_and_back(name, tmp_path, ledger):
    model, file = MODELS[name], tmp_path / "ours.fb"
    sd = model.here()
    train(sd, model.feeds, 1)
    sd.save(file)
    _resume_in_java(model, sd, file).save(file, True)
    back = samediff.load(file, backend="cpu")
    for each in (sd, back):
        train(each, model.feeds, 1)
    assert_agree(*(x.output(model.feeds, RESULTS) for x in (back, sd)), TOLERANCE)
    ledger.agreed("whole models, to Java and back", name)


def _resume_in_java(model, sd, file):
    """Java loads the file that `sd` saved, and both train for an epoch more."""
    loaded, feeds = java.SameDiff.load(file, True), model.feeds
    assert_agree(graphs.run_in_java(loaded, feeds, RESULTS), sd.output(feeds, RESULTS), TOLERANCE)
    if model.trains_in_java:
        graphs.train_in_java(loaded, feeds, 1)
        train(sd, feeds, 1)
        names = [*RESULTS, *model.weights]
        assert_agree(graphs.run_in_java(loaded, feeds, names), sd.output(feeds, names), TOLERANCE)
    return loaded


def test_dropout_from_java_and_back(tmp_path):
    model, file = MODELS["CNN"], tmp_path / "cnn.fb"
    model.in_java().save(file, True)
    sd, names = samediff.load(file), ["features", "dropped"]
    sd.save(file)
    back = graphs.run_in_java(java.SameDiff.load(file, True), model.feeds, names)
    for found in (sd.output(model.feeds, names), back):
        features, dropped = (found[name][found["features"] > 0] for name in names)
        assert 0.2 < (dropped > 0).mean() < 0.8
        np.testing.assert_allclose(dropped[dropped != 0], features[dropped != 0], rtol=1e-6)


def test_java_trains_through_our_dropout(tmp_path):
    model, file = replace(MODELS["CNN"], ours=functools.partial(_cnn, rate=0.25)), tmp_path / "m.fb"
    model.here().save(file)
    loaded = java.SameDiff.load(file, True)
    graphs.train_in_java(loaded, model.feeds, 40)
    loaded.save(file, True)
    losses = [
        np.mean([sd["loss"].eval(model.feeds) for _ in range(20)])
        for sd in (model.here(), samediff.load(file))
    ]
    assert losses[1] < losses[0] / 2


def test_minilm_runs_in_java(tmp_path, ledger):
    import huggingface_hub
    import onnxruntime

    source = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sd, session = samediff.load(source), onnxruntime.InferenceSession(source)
    sd.save(tmp_path / "minilm.fb")
    loaded = java.SameDiff.load(tmp_path / "minilm.fb", False)
    for batch, length in [(2, 9), (1, 20)]:
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
        mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(ids.dtype)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
        expected = dict(zip(sd.outputs, session.run(None, feeds), strict=True))
        assert_agree(graphs.run_in_java(loaded, feeds, sd.outputs), expected, 1e-5)
    ledger.agreed("whole models, to Java and back", "MiniLM")
