"""What a model was compiled with. `make check-keras` compares with Keras itself."""

import json

import h5py
import numpy as np
import pytest
from scipy import special

import samediff
from samediff import training as tr
from samediff.core.errors import UnsupportedError
from samediff.formats.keras import files, hdf5

from .keras_files import functional, layer, tensor, write

RANDOM = np.random.default_rng(0)
KERNEL, BIAS = RANDOM.normal(size=(2, 3)).astype("float32"), np.float32([0.1, -0.2, 0.3])
X = RANDOM.normal(size=(4, 2)).astype("float32")
CLASSES, WEIGHTS = np.array([0, 2, 1, 2]), np.float32([1, 0, 2, 0.5])
Y, Z = np.eye(3, dtype="float32")[CLASSES], X @ KERNEL + BIAS
P, S = special.softmax(Z, -1), special.expit(Z)


def made(kind, **config):
    return {"class_name": kind, "config": config}


def latest(kind, **config):
    return made(kind, **{"name": "optimizer", "use_ema": False, "learning_rate": 0.1, **config})


SGD = latest("SGD")


def dense(name="dense", source="x", **config):
    return layer("Dense", name, tensor(source), units=3, weights=[KERNEL, BIAS], **config)


def read_here(content, label):
    """`read_hdf5` without its child process, which takes longer than all else in these tests."""
    with h5py.File(label) as file:
        objects = {"": file}
        file.visititems(objects.__setitem__)
        arrays = {name: x[...] for name, x in objects.items() if isinstance(x, h5py.Dataset)}
        plain = {
            name: {key: np.asarray(y, str).tolist() for key, y in x.attrs.items()}
            for name, x in objects.items()
        }
    return hdf5.Hdf5(arrays, plain)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "read_hdf5", read_here)

    def load(
        loss="mse", optimizer=SGD, *, model=None, version="3.16.0", state=(), own=None, **more
    ):
        model = model or functional({"x": (2,)}, dense(**more.pop("config", {})))
        compiled = json.dumps({"loss": loss, "optimizer_config": optimizer, **more})
        path = write(tmp_path / "model.h5", model, version, training_config=compiled)
        with h5py.File(path, "a") as file:
            group = file.create_group("optimizer_weights")
            group.attrs["weight_names"] = [str(number) for number in range(len(state))]
            group.update({str(number): x for number, x in enumerate(state)})
        return samediff.load(path, backend="reference", converters=own)

    return load


def total(sd, **feeds):
    return sum(sd.output({"x": X, **feeds}, sd.losses).values())


def binary(y, p):
    return -(y * np.log(p) + (1 - y) * np.log(1 - p))


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


NEGATIVE_LOG = -np.log(P[np.arange(4), CLASSES])
HINGE = np.maximum(1 - (2 * Y - 1) * Z, 0)
LOSSES = [
    ("mse", None, Y, (Y - Z) ** 2),
    ("mean_absolute_error", None, Y, abs(Y - Z)),
    ("mape", None, Y + 1, 100 * abs(Y + 1 - Z) / (Y + 1)),
    ("msle", "sigmoid", Y, (np.log1p(S) - np.log1p(Y)) ** 2),
    ("log_cosh", None, Y, np.log(np.cosh(Z - Y))),
    ("poisson", "sigmoid", Y, S - Y * np.log(S)),
    (made("Huber", delta=0.5), None, Y, special.huber(0.5, Y - Z)),
    ("kld", "softmax", unit(S) ** 2, special.rel_entr(unit(S) ** 2, P).sum(-1)),
    ("cosine_similarity", None, Y, -(Y * unit(Z)).sum(-1)),
    ("hinge", None, Y, HINGE),
    ("squared_hinge", None, 2 * Y - 1, HINGE**2),
    ("categorical_hinge", None, Y, np.maximum(((1 - Y) * Z).max(-1) - (Y * Z).sum(-1) + 1, 0)),
    (made("Dice", axis=-1), "sigmoid", Y, 1 - 2 * (Y * S).sum(-1) / (Y + S).sum(-1)),
    (made("Tversky", alpha=1, beta=0, axis=1), "sigmoid", Y, 1 - (Y * S).sum(-1) / S.sum(-1)),
    ("binary_crossentropy", "sigmoid", Y, binary(Y, S)),
    (
        made("BinaryCrossentropy", from_logits=True, label_smoothing=0.2),
        None,
        Y,
        binary(0.8 * Y + 0.1, S),
    ),
    ("binary_focal_crossentropy", "sigmoid", Y, (Y - S) ** 2 * binary(Y, S)),
    ("categorical_crossentropy", "softmax", Y, NEGATIVE_LOG),
    (
        "categorical_crossentropy",
        "softplus",
        Y,
        -(Y * np.log(unit(np.logaddexp(0, Z) ** 0.5) ** 2)).sum(-1),
    ),
    ("sparse_categorical_crossentropy", "softmax", CLASSES[:, None], NEGATIVE_LOG),
    (
        made("SparseCategoricalCrossentropy", ignore_class=0),
        "softmax",
        CLASSES,
        NEGATIVE_LOG * (CLASSES > 0) * 4 / 3,
    ),
    (
        "categorical_focal_crossentropy",
        "softmax",
        Y,
        (1 - np.exp(-NEGATIVE_LOG)) ** 2 * NEGATIVE_LOG / 4,
    ),
    (
        made("CategoricalGeneralizedCrossEntropy", q=0.5),
        "softmax",
        CLASSES,
        2 - 2 * np.exp(-NEGATIVE_LOG / 2),
    ),
    (made("MeanSquaredError", reduction="sum"), None, Y, 4 * (Y - Z) ** 2),
    (
        made("MeanSquaredError", reduction="mean_with_sample_weight"),
        None,
        Y,
        (Y - Z) ** 2 / WEIGHTS.mean(),
    ),
]


@pytest.mark.parametrize(("loss", "activation", "labels", "values"), LOSSES)
def test_a_loss_follows_its_formula(load, loss, activation, labels, values):
    sd = load(loss, config={"activation": activation or "linear"})
    assert (sd.inputs, sd.labels, sd.outputs) == (["x"], ["labels"], ["dense"])
    expected = np.mean(values.reshape(4, -1).mean(1) * WEIGHTS)
    np.testing.assert_allclose(total(sd, labels=labels, sample_weight=WEIGHTS), expected, 2e-5)


@pytest.mark.parametrize(("version", "is_clipped"), [("3.16.0", False), ("2.2.4", True)])
def test_a_cross_entropy_takes_the_logits_where_keras_does(load, version, is_clipped):
    sd = load("categorical_crossentropy", version=version, config={"activation": "softmax"})
    exact = -(Y * special.log_softmax(1000 * X @ KERNEL + BIAS, -1)).sum(-1)
    expected = exact.clip(0, -np.log(1e-7)) if is_clipped else exact
    assert exact.max() > 100
    np.testing.assert_allclose(total(sd, x=1000 * X, labels=Y), expected.mean(), 1e-5)


@pytest.mark.parametrize(("version", "count"), [("3.16.0", 3), ("2.8.0", 4), ("2.2.4", 3)])
def test_masked_steps_add_no_loss(load, version, count):
    model = functional({"x": (4, 2)}, layer("Masking", "mask", tensor("x")), dense(source="mask"))
    found = total(
        load(model=model, version=version), x=(X * (WEIGHTS > 0)[:, None])[None], labels=Y[None]
    )
    np.testing.assert_allclose(found, ((Y - Z) ** 2).mean(1)[WEIGHTS > 0].sum() / count, 1e-5)


@pytest.mark.parametrize(
    ("loss", "factors"),
    [(["mse", None, "mae"], [2, 9, 3]), ({"a": "mae", "c": "mse"}, {"c": 2, "a": 3})],
)
def test_each_output_has_its_own_loss(load, loss, factors):
    model = functional({"x": (2,)}, *map(dense, "cba"), outputs=list("cba"))
    sd = load(loss, model=model, loss_weights=factors)
    assert (sd.labels, sd.losses) == (["c/labels", "a/labels"], ["c/loss", "a/loss"])
    found = total(sd, **{"c/labels": Y, "a/labels": 2 * Y})
    np.testing.assert_allclose(found, 2 * np.mean((Y - Z) ** 2) + 3 * abs(2 * Y - Z).mean(), 1e-5)


@pytest.mark.parametrize(
    ("version", "rows"), [("3.16.0", 4), ("3.5.0", 1), ("2.4.0", 4), ("2.3.1", 1)]
)
def test_regularisers_are_a_loss(load, version, rows):
    config = {
        "kernel_regularizer": made("L1L2", l1=0.5, l2=2),
        "bias_regularizer": made("L1", l1=3),
        "activity_regularizer": made("L2", l2=0.1),
    }
    sd = load(config=config, version=version)
    assert sd.losses == ["loss", "regularization"]
    weights = np.sum(abs(KERNEL) / 2 + 2 * KERNEL**2) + 3 * abs(BIAS).sum()
    found = sd["regularization"].eval({"x": X})
    np.testing.assert_allclose(found, weights + 0.1 * np.sum(Z**2) / rows, 1e-5)


def test_constraints_outlast_a_new_updater_and_need_no_compiling(load):
    config = {"kernel_constraint": made("UnitNorm", axis=1), "bias_constraint": made("NonNeg")}
    sd = load(None, None, config=config)
    assert (sd.losses, sd.training_config) == ([], None)
    sd.fit({"x": X}, loss=sd["dense"].sum(), updater=tr.Sgd(0.05))
    np.testing.assert_allclose(
        sd["dense/kernel"].value, unit(KERNEL - 0.05 * X.sum(0)[:, None]), 1e-5
    )
    np.testing.assert_allclose(sd["dense/bias"].value, [0, 0, 0.1], 1e-5)


DECAY = {"initial_learning_rate": 0.1, "decay_steps": 5, "decay_rate": 0.5}
OPTIMIZERS = [
    ("3.16.0", latest("SGD", momentum=0.5, clipnorm=2.0), tr.Momentum(0.1, 0.5), {"clip_norm": 2}),
    ("3.16.0", latest("SGD", momentum=0.5, nesterov=True), tr.Nesterovs(0.1, 0.5), {}),
    (
        "3.16.0",
        latest("AdamW", epsilon=0.1, weight_decay=0.5),
        tr.Adam(0.1, epsilon=0.1),
        {"regularization": tr.WeightDecay(0.5)},
    ),
    (
        "3.16.0",
        latest("SGD", learning_rate=made("ExponentialDecay", **DECAY)),
        tr.Sgd(tr.KerasSchedule("ExponentialDecay", DECAY)),
        {},
    ),
    ("3.16.0", made("LossScaleOptimizer", inner_optimizer=latest("Lion")), tr.Lion(0.1), {}),
    ("2.15.0", latest("Custom>RMSprop", is_legacy_optimizer=False), tr.KerasRmsProp(0.1), {}),
    ("2.15.0", "adam", tr.Adam(epsilon=1e-7), {}),
    (
        "2.4.0",
        made("Nadam", name="n", learning_rate=0.1, decay=0.004),
        tr.KerasNadam(0.1, momentum_decay=0.004),
        {},
    ),
    (
        "2.2.4",
        made("Adagrad", lr=0.1, clipnorm=2),
        tr.KerasAdaGrad(0.1, initial_value=0, epsilon_inside=False),
        {"clip_global_norm": 2},
    ),
    (
        "2.2.4",
        made("RMSprop", lr=0.1, decay=0.5),
        tr.KerasRmsProp(tr.InverseSchedule(0.1, 0.5, 1), epsilon_inside=False),
        {},
    ),
]


@pytest.mark.parametrize(("version", "optimizer", "updater", "settings"), OPTIMIZERS)
def test_an_optimiser_is_the_stored_configuration(load, version, optimizer, updater, settings):
    sd = load("mse", optimizer, version=version)
    assert sd.training_config == tr.TrainingConfig(updater, **settings)


M, V = (KERNEL / 10, BIAS / 10), (KERNEL**2, BIAS**2)


@pytest.mark.parametrize(
    ("version", "optimizer", "state"),
    [
        ("3.16.0", latest("Adam", epsilon=1e-7), [7, 0.1, M[0], V[0], M[1], V[1]]),
        ("2.2.4", made("Adam", lr=0.1, epsilon=1e-7), [7, *M, *V, [0.0], [0.0]]),
    ],
)
def test_training_resumes_from_the_saved_state(load, version, optimizer, state):
    sd = load("mse", optimizer, version=version, state=state)
    sd.fit({"x": X, "labels": Y})
    g = X.T @ (Z - Y) / 6
    m, v = 0.9 * M[0] + 0.1 * g, 0.999 * V[0] + 0.001 * g**2
    change = 0.1 * np.sqrt(1 - 0.999**8) / (1 - 0.9**8) * m / (np.sqrt(v) + 1e-7)
    np.testing.assert_allclose(sd["dense/kernel"].value, KERNEL - change, 1e-5)
    assert sd.iteration == 8


def test_legacy_ftrl_has_each_weights_state_together(load):
    optimizer = made("Ftrl", name="Ftrl", learning_rate=0.1)
    sd = load("mse", optimizer, version="2.8.0", state=[1, V[0], M[0], V[1], M[1]])
    np.testing.assert_equal(sd.updater_state("dense/bias"), {"grad": V[1], "linear": M[1]})


def test_early_keras_2_has_its_state_in_the_order_of_names(load):
    renamed = {**dense(), "_weights": {"dense/kernel:0": KERNEL, "dense/bias:0": BIAS}}
    model = functional({"x": (2,)}, renamed)
    sd = load("mse", made("RMSprop", lr=0.1), model=model, version="2.0.4", state=V[::-1])
    for name, expected in zip(("dense/kernel", "dense/bias"), V, strict=True):
        np.testing.assert_array_equal(sd.updater_state(name)["G"], expected)


def test_gradients_that_were_accumulated_count(load):
    optimizer = latest("SGD", gradient_accumulation_steps=2)
    sd = load("mse", optimizer, state=[3, 0.1, *M])
    sd.train_step()({"x": X, "labels": Y})
    expected = KERNEL - 0.1 * (M[0] + X.T @ (Z - Y) / 6) / 2
    np.testing.assert_allclose(sd["dense/kernel"].value, expected, 1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": "my_loss"}, "the loss 'my_loss' is not supported.*pass loss="),
        ({"loss": {**made("Huber"), "module": "mine"}}, "the loss 'Huber' is not supported"),
        ({"loss": made("Huber", slope=2)}, "'Huber': the attribute 'slope'"),
        ({"loss": "dice", "version": "2.15.0"}, "the loss 'dice' is not supported"),
        ({"optimizer": made("AdamW", lr=0.1), "version": "2.3.1"}, "the optimiser 'AdamW'"),
        ({"loss": ["mse", "mae"]}, "do not match the outputs"),
        ({"config": {"bias_regularizer": made("Mine")}}, "the regulariser 'Mine'"),
        ({"config": {"bias_constraint": made("Mine")}}, "the constraint 'Mine'.*pass groups="),
        ({"optimizer": latest("Muon")}, "the optimiser 'Muon'.*pass updater="),
        ({"optimizer": latest("Adam", use_ema=True)}, "use_ema"),
        ({"optimizer": latest("Adam", beta_1=2)}, "beta1 must be"),
        ({"optimizer": latest("SGD", learning_rate=made("Mine"))}, "the schedule 'Mine'"),
        ({"optimizer": latest("Adam"), "state": [1, 0.1, BIAS]}, "state of Adam.* does not fit"),
        ({"optimizer": [1]}, "no object of Keras"),
    ],
)
def test_what_is_lacking_stops_only_training(load, arguments, message):
    sd = load(**arguments).copy()
    np.testing.assert_allclose(sd.output({"x": X})["dense"], Z, 1e-5)
    with pytest.raises(UnsupportedError, match=message):
        sd.train_step()


def test_a_converter_supplies_a_loss(load):
    def quartic(loss):
        labels, predictions = loss.inputs
        return loss.take("scale") * ((labels - predictions) ** 4).sum(-1)

    sd = load(made("Custom>Quartic", scale=2), own={"Quartic": quartic})
    np.testing.assert_allclose(total(sd, labels=Y), 2 * np.mean(((Y - Z) ** 4).sum(-1)), 1e-5)
