"""A save to ONNX keeps trained weights and what layers do in training, or is refused."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import samediff
from samediff import SameDiff
from samediff.training import Adam, Sgd

ROWS = np.random.default_rng(0).normal(size=(8, 2)).astype("float32")
BODY = """<ir_version: 10, opset_import: ["": 21]> g (float[n,2] x) => (float[n,2] y) {
    a = MatMul(x, body) b = BatchNormalization(a, gain, bias, mean, variance)
    h = Dropout(b, ratio, mode) y = MatMul(h, old) }"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuned.onnx"


@pytest.fixture
def loaded(tmp_path):
    model = onnx.parser.parse_model(BODY)
    weights = {"body": ROWS[:2], "old": ROWS[2:4], "gain": ROWS[4], "bias": ROWS[5]}
    weights |= {"mean": ROWS[6], "variance": abs(ROWS[7]), "ratio": np.float32(0.5), "mode": False}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    onnx.save(model, tmp_path / "model.onnx")
    return samediff.load(tmp_path / "model.onnx", backend="reference")


def train(sd, result, updater=None):
    sd.fit({"x": ROWS}, loss=(result**2).mean(), updater=updater or Sgd(0.01))


def new_head(sd):
    return (sd["h"] @ sd.var("head", ROWS[:2])).rename("logits")


def served(path, rows=ROWS):
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings).run(None, {"x": rows})[0]


def test_a_fine_tuned_model_is_saved_in_one_line(loaded, path):
    loaded.convert_to_variables()
    train(loaded, loaded["y"], Adam(0.1))
    loaded.save(path)
    np.testing.assert_allclose(served(path), loaded["y"].eval({"x": ROWS}), atol=1e-5)


def reset(sd):
    sd.reset_training()
    return SameDiff.from_bytes(sd.to_bytes())


def trained_on(sd):
    sd.convert_to_variables("old")
    train(sd, sd["y"])
    return reset(sd)


def frozen(sd):
    sd.convert_to_constants()
    return reset(sd)


@pytest.mark.parametrize("afterwards", [lambda sd: sd, reset, trained_on, frozen])
def test_a_trained_head_is_not_dropped(afterwards, loaded, path):
    train(loaded, new_head(loaded))
    sd = afterwards(loaded)
    with pytest.raises(samediff.UnsupportedError, match=r"'head'.*pass outputs="):
        sd.save(path)
    assert not path.exists()
    sd.save(path, outputs=["y"])
    assert "head" not in samediff.load(path)


@pytest.mark.parametrize("is_merged", [False, True])
def test_trained_adapters_are_not_dropped(is_merged, loaded, path):
    loaded.outputs = ["h"]
    loaded.add_lora("old", rank=1)
    train(loaded, loaded["y"])
    if is_merged:
        loaded.merge_lora()
    with pytest.raises(samediff.UnsupportedError, match="'old"):
        reset(loaded).save(path)


@pytest.mark.parametrize("replaces", [False, True])
def test_the_old_head_may_be_left_behind(replaces, loaded, path):
    loaded.convert_to_variables()
    logits = new_head(loaded)
    if replaces:
        loaded.replace("y", logits)
    else:
        loaded.outputs = [logits]
    train(loaded, logits)
    loaded.save(path)
    np.testing.assert_allclose(served(path), logits.eval({"x": ROWS}), atol=1e-5)


def twice_saved(sd, path):
    for _ in range(2):
        sd.save(path)
        sd = samediff.load(path, backend="reference")
    return sd


@pytest.mark.parametrize("in_branch", [False, True])
def test_dropout_drops_only_in_training_after_a_save(in_branch, path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("n", 2))

    def both():
        return sd.nn.dropout(x, 0.5) + 2 * sd.nn.dropout(x, 0.5)

    (sd.cond(x.sum() > 0, both, lambda: x) if in_branch else both()).rename("y")
    back, ones = twice_saved(sd, path), np.ones((100, 2), "float32")
    assert set(served(path, ones).flat) == set(back.output({"x": ones})["y"].flat) == {3}
    assert set(back.output({"x": ones}, training=True)["y"].flat) == {0, 2, 4, 6}


def test_a_seeded_dropout_keeps_its_mask(path):
    sd = SameDiff(backend="reference")
    sd.nn.dropout(sd.placeholder("x", "float32", ("n", 2)), 0.3, seed=7, name="y")
    masks = [x.output({"x": ROWS}, training=True)["y"] for x in (sd, twice_saved(sd, path))]
    np.testing.assert_array_equal(*masks)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_batch_norm_keeps_learning_its_statistics(dtype, path):
    sd, rows = SameDiff(), ROWS.astype(dtype).reshape(2, 4, 2)
    sd.batch_norm(sd.placeholder("x", dtype, ("n", 4, 2)), axis=-1, momentum=0.25, name="y")
    back = twice_saved(sd, path)
    np.testing.assert_allclose(served(path, rows), rows / np.sqrt(1 + 1e-5), rtol=1e-6)
    standard = (rows - ROWS.mean(0)) / np.sqrt(ROWS.var(0) + 1e-5)
    np.testing.assert_allclose(back.output({"x": rows}, training=True)["y"], standard, atol=1e-6)
    assert {x.name for x in back.convert_to_variables()} == {"y/gamma", "y/beta"}
    back.train_step(loss=back["y"].sum(), updater=Sgd(0.1))({"x": rows})
    np.testing.assert_allclose(back["y/running_mean"].value, ROWS.mean(0) / 4, rtol=1e-5)
    variance = 0.75 + ROWS.var(0, ddof=1) / 4
    np.testing.assert_allclose(back["y/running_variance"].value, variance, rtol=1e-5)


@samediff.op("times_detached")
def times_detached(x):
    return samediff.stop_gradient(x) * x * samediff.nn.softmax(x[None]).sum()


@pytest.mark.parametrize("build", [lambda x: samediff.stop_gradient(x) * x, times_detached])
def test_stop_gradient_is_kept(build, path):
    sd = SameDiff()
    build(sd.placeholder("x", "float32", ())).rename("y")
    slopes = twice_saved(sd, path).calculate_gradients({"x": 3}, ["x"], loss="y")
    assert (served(path, np.array(3, "float32")), slopes["x"]) == (9, 3)


@samediff.op("round_through", gradient=lambda grad, out, x: grad)
def round_through(x):
    return np.rint(x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda sd, x: round_through(x), "custom gradient"),
        (
            lambda sd, x: sd.cond(x.sum() > 0, lambda: round_through(x), lambda: x),
            "custom gradient",
        ),
        (
            lambda sd, x: samediff.execute(
                "fake_quant_with_min_max_vars_per_channel", x, -1.0, 1.0
            ),
            "custom gradient",
        ),
        (lambda sd, x: sd.grad(sd.nn.dropout(x * x).sum(), x), "into training mode"),
        (lambda sd, x: sd.nn.dropout(x, 1.0), "one rate, below 1"),
    ],
)
def test_what_cannot_be_kept_is_saved_only_for_inference(build, message, path):
    sd = SameDiff(backend="reference")
    y = build(sd, sd.placeholder("x", "float32", ("n", 2)))
    with pytest.raises(samediff.UnsupportedError, match=f"{message}.*pass outputs="):
        sd.save(path)
    assert not path.exists()
    sd.save(path, outputs=[y])
    np.testing.assert_allclose(served(path), y.eval({"x": ROWS}), atol=1e-6)
