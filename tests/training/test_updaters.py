"""Updaters, schedules and what surrounds them, against their formulas in NumPy."""

import json
import math

import ml_dtypes
import numpy as np
import pytest

from samediff import ArgumentError, SameDiff, training as tr

RANDOM = np.random.default_rng(0)
START, TARGETS = RANDOM.normal(size=5), RANDOM.normal(size=(6, 5))


def quadratic(backend="cpu", dtype="float64"):
    """A graph in which the gradient of w is w - target."""
    sd = SameDiff(backend=backend)
    w = sd.var("w", START, dtype)
    (0.5 * (w - sd.placeholder("target", dtype, (5,))) ** 2).rename("loss")
    return sd


def trained(sd, targets=TARGETS, **arguments):
    step = sd.train_step(**arguments)
    for target in targets:
        step({"target": target})
    return sd["w"].value


def moments(s, g):
    s["M"] = 0.9 * s["M"] + 0.1 * g
    s["V"] = 0.999 * s["V"] + 0.001 * g**2


def corrected(t):
    return 1e-3 * math.sqrt(1 - 0.999**t) / (1 - 0.9**t)


def nesterovs(s, g, w, t):
    old, s["V"] = s["V"], 0.9 * s["V"] - 0.1 * g
    return 0.9 * old - 1.9 * s["V"]


def adam(s, g, w, t):
    moments(s, g)
    return corrected(t) * s["M"] / (np.sqrt(s["V"]) + 1e-8)


def adamw(s, g, w, t):
    moments(s, g)
    return 1e-3 * (s["M"] / (1 - 0.9**t) / (np.sqrt(s["V"] / (1 - 0.999**t)) + 1e-8) + 0.01 * w)


def amsgrad(s, g, w, t):
    s["M"], s["V"] = 0.9 * s["M"] + 0.1 * g, 0.5 * s["V"] + 0.5 * g**2
    s["V_HAT"] = np.maximum(s["V_HAT"], s["V"])
    return 1e-3 * math.sqrt(1 - 0.5**t) / (1 - 0.9**t) * s["M"] / (np.sqrt(s["V_HAT"]) + 1e-8)


def adamax(s, g, w, t):
    s["M"], s["V"] = 0.9 * s["M"] + 0.1 * g, np.maximum(0.999 * s["V"], abs(g)) + 1e-32
    return 1e-3 * s["M"] / ((1 - 0.9**t) * s["V"])


def nadam(s, g, w, t):
    moments(s, g)
    return 1e-3 * (0.9 * s["M"] + 0.1 * g) / ((1 - 0.9**t) * (np.sqrt(s["V"]) + 1e-8))


def adabelief(s, g, w, t):
    s["M"] = 0.9 * s["M"] + 0.1 * g
    s["S"] = 0.999 * s["S"] + 0.001 * (g - s["M"]) ** 2 + 1e-14
    return corrected(t) * s["M"] / (np.sqrt(s["S"]) + 1e-14)


def adagrad(s, g, w, t):
    s["grad"] = s["grad"] + g**2
    return 0.1 * g / (np.sqrt(s["grad"]) + 1e-6)


def rmsprop(s, g, w, t):
    s["G"] = 0.95 * s["G"] + 0.05 * g**2
    return 0.1 * g / (np.sqrt(s["G"]) + 1e-8)


def adadelta(s, g, w, t):
    s["msg"] = 0.95 * s["msg"] + 0.05 * g**2
    u = g * np.sqrt(s["msdx"] + 1e-6) / np.sqrt(s["msg"] + 1e-6)
    s["msdx"] = 0.95 * s["msdx"] + 0.05 * u**2
    return u


def momentum(s, g, w, t):
    s["V"] = 0.9 * s["V"] - 0.01 * g
    return -s["V"]


def centered_rmsprop(s, g, w, t):
    s["G"], s["M"] = 0.9 * s["G"] + 0.1 * g**2, 0.9 * s["M"] + 0.1 * g
    s["velocity"] = 0.5 * s["velocity"] + 1e-3 * g / np.sqrt(s["G"] - s["M"] ** 2 + 1e-7)
    return s["velocity"]


def keras_adagrad(s, g, w, t):
    s["grad"] = s["grad"] + g**2
    return 1e-3 * g / np.sqrt(s["grad"] + 1e-7)


def keras_adamax(s, g, w, t):
    s["M"], s["V"] = 0.9 * s["M"] + 0.1 * g, np.maximum(0.999 * s["V"], abs(g))
    return 1e-3 * s["M"] / ((1 - 0.9**t) * (s["V"] + 1e-7))


def keras_nadam(s, g, w, t):
    moments(s, g)
    mu = 0.9 * (1 - 0.96 ** np.arange(1, t + 2) / 2)
    mean = mu[-1] * s["M"] / (1 - mu.prod()) + (1 - mu[-2]) * g / (1 - mu[:-1].prod())
    return 1e-3 * mean / (np.sqrt(s["V"] / (1 - 0.999**t)) + 1e-7)


def lion(s, g, w, t):
    old, s["M"] = s["M"], 0.99 * s["M"] + 0.01 * g
    return 1e-3 * np.sign(0.9 * old + 0.1 * g)


def lamb(s, g, w, t):
    moments(s, g)
    u = s["M"] / (1 - 0.9**t) / (np.sqrt(s["V"] / (1 - 0.999**t)) + 1e-7)
    return 1e-3 * u * np.linalg.norm(w) / np.linalg.norm(u)


def ftrl(s, g, w, t):
    old, s["grad"] = s["grad"], s["grad"] + g**2
    s["linear"] = s["linear"] + g - (np.sqrt(s["grad"]) - np.sqrt(old)) * w
    z = s["linear"]
    return w + np.sign(z) * np.maximum(abs(z) - 0.5, 0) / (np.sqrt(s["grad"]) + 0.2)


def by_formula(formula, state, w=START, targets=TARGETS):
    for t, target in enumerate(targets, 1):
        w = w - formula(state, w - target, w, t)
    return w


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-15)


UPDATERS = [
    (tr.Sgd(), lambda s, g, w, t: 1e-3 * g, {}),
    (tr.NoOp(), lambda s, g, w, t: g, {}),
    (tr.Nesterovs(), nesterovs, {"V": 0}),
    (tr.Adam(), adam, {"M": 0, "V": 0}),
    (tr.AdamW(), adamw, {"M": 0, "V": 0}),
    (tr.AMSGrad(beta2=0.5), amsgrad, {"M": 0, "V": 0, "V_HAT": 0}),
    (tr.AdaMax(), adamax, {"M": 0, "V": 0}),
    (tr.Nadam(), nadam, {"M": 0, "V": 0}),
    (tr.AdaBelief(), adabelief, {"M": 0, "S": 0}),
    (tr.AdaGrad(), adagrad, {"grad": 1e-6}),
    (tr.RmsProp(), rmsprop, {"G": 1e-8}),
    (tr.AdaDelta(), adadelta, {"msg": 0, "msdx": 0}),
    (tr.Momentum(), momentum, {"V": 0}),
    (
        tr.KerasRmsProp(momentum=0.5, centered=True),
        centered_rmsprop,
        {"G": 0, "M": 0, "velocity": 0},
    ),
    (tr.KerasAdaGrad(), keras_adagrad, {"grad": 0.1}),
    (tr.KerasAdaDelta(0.5, epsilon=1e-6), lambda *x: adadelta(*x) / 2, {"msg": 0, "msdx": 0}),
    (tr.KerasAdaMax(), keras_adamax, {"M": 0, "V": 0}),
    (tr.KerasNadam(), keras_nadam, {"M": 0, "V": 0}),
    (tr.Lion(), lion, {"M": 0}),
    (tr.Lamb(), lamb, {"M": 0, "V": 0}),
    (tr.Ftrl(1.0, l1=0.5, l2=0.1), ftrl, {"grad": 0.1, "linear": 0}),
]


@pytest.mark.parametrize(
    ("updater", "formula", "first"), UPDATERS, ids=[type(x[0]).__name__ for x in UPDATERS]
)
def test_an_updater_follows_its_formula(updater, formula, first, backend):
    sd, state = quadratic(backend), dict(first)
    assert_close(trained(sd, updater=updater), by_formula(formula, state))
    assert sd.updater_state("w").keys() == state.keys()
    for key, expected in state.items():
        assert_close(sd.updater_state("w")[key], expected)
    assert sd.training_config.updater == updater


def test_adafactor_keeps_averages_of_rows_and_of_columns():
    sd, w, rows, columns = SameDiff(backend="reference"), TARGETS, 0, 0
    step = sd.train_step(loss=sd.var("w", w) ** 4 / 4, updater=tr.Adafactor(0.6))
    for t in 1, 2, 3:
        step()
        share, g = t**-0.8, w**3
        rows = (1 - share) * rows + share * (g**2).mean(1)
        columns = (1 - share) * columns + share * (g**2).mean(0)
        u = g / np.sqrt(np.outer(rows, columns) / rows.mean())
        w = w - min(0.6, t**-0.5) * np.sqrt(np.mean(w**2)) * u / max(1, np.sqrt(np.mean(u**2)))
    assert_close(sd["w"].value, w)


def keras(name, accumulate=1, **arguments):
    return tr.KerasSchedule(name, {"initial_learning_rate": 2, **arguments}, accumulate=accumulate)


SCHEDULES = [
    (keras("ExponentialDecay", decay_steps=4, decay_rate=0.25), {0: 2, 2: 1, 4: 0.5}),
    (keras("ExponentialDecay", 2, decay_steps=1, decay_rate=0.5), {0: 1, 1: 0.25}),
    (keras("InverseTimeDecay", decay_steps=2, decay_rate=1, staircase=True), {1: 2, 3: 1}),
    (keras("PolynomialDecay", decay_steps=2, end_learning_rate=1, cycle=True), {2: 1, 3: 1.25}),
    (keras("CosineDecay", decay_steps=2, warmup_target=4, warmup_steps=2), {1: 3, 3: 2, 9: 0}),
    (keras("CosineDecayRestarts", first_decay_steps=2, m_mul=0.5), {1: 1, 2: 1, 4: 0.5, 6: 0.5}),
    (
        tr.KerasSchedule("PiecewiseConstantDecay", {"boundaries": (1,), "values": (3, 2)}),
        {1: 3, 2: 2},
    ),
    (tr.FixedSchedule(3), {0: 3, 9: 3}),
    (tr.ExponentialSchedule(2, 0.5), {0: 2, 3: 0.25}),
    (tr.InverseSchedule(2, 0.5, 2), {0: 2, 2: 0.5}),
    (tr.PolySchedule(2, 2, 4), {0: 2, 2: 4.5, 4: 0}),
    (tr.SigmoidSchedule(2, -1, 3), {3: 1, 4: 2 / (1 + math.e), 2: 2 / (1 + 1 / math.e), 9999: 0}),
    (tr.StepSchedule(8, 0.5, 3), {2: 8, 3: 4, 7: 2}),
    (tr.MapSchedule({0: 1, 10: 3, 4: 2}), {3: 1, 4: 2, 9: 2, 50: 3}),
    (tr.RampSchedule(tr.ExponentialSchedule(8, 0.5), 4), {0: 2, 1: 2, 3: 1, 4: 0.5}),
    (tr.CycleSchedule(10, 20), {0: 1, 3: 4, 9: 10, 12: 7, 18: 1, 19: 0.1, 23: 4}),
    (tr.CosineSchedule(3, 6, 1), {0: 3, 2: 2.5, 3: 2, 6: 1, 8: 1}),
]


@pytest.mark.parametrize(("schedule", "values"), SCHEDULES)
def test_a_schedule_has_its_values_and_is_stored_as_json(schedule, values):
    assert {i: schedule(i) for i in values} == pytest.approx(values)
    config = tr.TrainingConfig(tr.Sgd(schedule), regularization=tr.L1(schedule), clip_norm=2)
    assert tr.TrainingConfig.from_json(json.loads(json.dumps(config.to_json()))) == config


def test_schedules_count_updates_or_epochs_and_never_recompile():
    sd = quadratic()
    rate, momentum = tr.ExponentialSchedule(0.5, 0.5), tr.MapSchedule({0: 0.5, 1: 0}, per="epoch")
    step, w, velocity = sd.train_step(updater=tr.Nesterovs(rate, momentum)), START, 0
    for i, target in enumerate(TARGETS):
        sd._graph.training_progress["epoch"], mu = i // 3, 0.5 * (i < 3)
        assert step.run({"target": target}).learning_rate == 0.5 ** (i + 1)
        old, velocity = velocity, mu * velocity - 0.5 ** (i + 1) * (w - target)
        w = w - mu * old + (1 + mu) * velocity
    assert_close(sd["w"].value, w)
    assert step.compilations == 1


@pytest.mark.parametrize("scaled", [True, False])
def test_regularisers_and_their_scores(scaled, backend):
    def formula(s, g, w, t):
        return adam(s, g + 0.2 * np.sign(w) + 0.3 * w, w, t) + 0.1 * w * (1e-3 if scaled else 1)

    sd, terms = quadratic(backend), [tr.L1(0.2), tr.L2(0.3)]
    terms.append(tr.WeightDecay(0.1, apply_learning_rate=scaled))
    w = trained(sd, updater=tr.Adam(), regularization=terms)
    assert_close(w, by_formula(formula, {"M": 0, "V": 0}))
    result = sd.train_step().run({"target": np.zeros(5)})
    assert result.loss == pytest.approx(w @ w / 2)
    scores = {"L1": 0.2 * abs(w).sum(), "L2": 0.15 * w @ w, "WeightDecay": 0.05 * w @ w}
    assert result.scores == pytest.approx(scores)


def test_maximising_does_not_reverse_the_regularisers():
    w = trained(quadratic(), updater=tr.Sgd(0.1), maximize=True, regularization=tr.L2(0.5))
    assert_close(w, by_formula(lambda s, g, w, t: 0.1 * (0.5 * w - g), {}))


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"clip_value": 3.5}, [3, -3.5, 3.5]),
        ({"clip_norm": 10}, [3, -4, 10]),
        ({"clip_global_norm": 6.5}, [1.5, -2, 6]),
        ({"clip_global_norm": 20}, [3, -4, 12]),
    ],
)
def test_clipping(setting, expected, backend):
    sd = SameDiff(backend=backend)
    a, b = sd.var("a", np.zeros(2)), sd.var("b", 0.0)
    sd.train_step(loss=[a * np.array([3.0, -4.0]), b * 12], updater=tr.NoOp(), **setting)()
    assert_close([*-a.value, -b.value], expected)


def test_a_norm_whose_square_overflows_is_clipped():
    sd = SameDiff()
    w = sd.var("w", np.zeros(4, "float32"))
    sd.train_step(loss=w * 1e30, updater=tr.NoOp(), clip_norm=2)()
    np.testing.assert_allclose(w.value, -1, rtol=1e-6)


def test_accumulation_equals_a_larger_batch_and_survives_a_copy(backend):
    sd, updater = quadratic(backend), tr.Adam(tr.ExponentialSchedule(1e-3, 0.5))
    np.testing.assert_array_equal(trained(sd, TARGETS[:2], updater=updater, accumulate=3), START)
    assert_close(sd.updater_state("w")["accumulated"], 2 * START - TARGETS[0] - TARGETS[1])
    means = TARGETS.reshape(2, 3, 5).mean(1)
    expected = by_formula(
        lambda s, g, w, t: 0.5 ** (t - 1) * adam(s, g, w, t), {"M": 0, "V": 0}, targets=means
    )
    assert_close(trained(sd.copy(), TARGETS[2:]), expected)
    assert sd.iteration == 2


@pytest.mark.parametrize("first", [tr.Nesterovs(), tr.AdaMax(), tr.Sgd()])
def test_another_updater_starts_from_a_fresh_state(first):
    sd = quadratic()
    w = trained(sd, updater=first)
    trained(sd, TARGETS[:3], updater=tr.Adam())
    assert_close(trained(sd, TARGETS[3:]), by_formula(adam, {"M": 0, "V": 0}, w))


def test_another_learning_rate_keeps_the_state_and_a_reset_does_not():
    sd = quadratic()
    np.testing.assert_array_equal(trained(sd, TARGETS[:2], updater=tr.Adam(0)), START)
    expected = by_formula(lambda s, g, w, t: adam(s, g, w, t) * (t > 2), {"M": 0, "V": 0})
    assert_close(trained(sd, TARGETS[2:], updater=tr.Adam()), expected)
    sd.reset_training()
    assert_close(trained(sd), by_formula(adam, {"M": 0, "V": 0}, expected))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_floats_keep_float32_state_and_lose_no_small_update(dtype, backend):
    sd = SameDiff(backend=backend)
    w = sd.var("w", np.ones(3, dtype))
    step = sd.train_step(loss=w, updater=tr.Adam(2**-13))
    for _ in range(128):
        step()
    assert w.value.dtype == dtype
    assert w.value.tolist() == [1 - 2**-6] * 3
    assert {x.dtype.name for x in sd.updater_state(w).values()} == {"float32"}
    w.value = [4, 4, 4]
    step()
    assert w.value.tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tr.Adam(-1), "learning_rate must be a finite number"),
        (lambda: tr.Sgd(math.nan), "learning_rate"),
        (lambda: tr.Sgd(lambda i: 1), "a Schedule"),
        (lambda: tr.Adam(beta2=1), "below 1"),
        (lambda: tr.MapSchedule({1: 0.1}), "0 among them"),
        (lambda: tr.FixedSchedule(1, per="batch"), "'epoch'"),
        (lambda: tr.CosineSchedule(1, 0), "max_iter"),
        (lambda: tr.TrainingConfig(tr.Adam), "an updater"),
        (lambda: tr.TrainingConfig(tr.Sgd(), regularization=0.1), "L1, L2"),
        (lambda: tr.TrainingConfig(tr.Sgd(), clip_norm=0), "positive"),
        (lambda: tr.TrainingConfig(tr.Sgd(), accumulate=1.5), "integer"),
        (lambda: tr.Updater.from_json({"type": "Adamm"}), "did you mean 'Adam'"),
        (lambda: tr.Updater.from_json({"type": "Sgd", "rate": 1}), "do not fit Sgd"),
        (lambda: quadratic().train_step(), "pass updater="),
        (lambda: quadratic().train_step(updater=tr.Sgd(), clip=1), "no training setting 'clip'"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()
