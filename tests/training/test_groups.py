"""Groups of weights with settings of their own, and constraints."""

import math
import pickle

import numpy as np
import pytest
from threaded_workers import ThreadedWorkers

from samediff import SameDiff
from samediff.core.errors import ArgumentError, UnknownNameError, UnsupportedError
from samediff.formats.layers.objective import refuse_training, store_training
from samediff.training import (
    L2,
    Adam,
    AdaMax,
    LazyAdam,
    NonNegative,
    NormConstraint,
    Sgd,
    TrainingConfig,
    WeightDecay,
    WeightGroup,
    program,
)

START = {"a": np.array([[1.0, -2.0], [3.0, 4.0]]), "b": np.array([0.5, -1.0]), "c": np.array(2.0)}
A, B, C = START.values()
norm = np.linalg.norm
JOINT = math.hypot(norm(A), norm(B))


def model():
    """Each gradient is the weight times the mean of x."""
    sd = SameDiff(backend="reference")
    squares = sum((sd.var(name, x) ** 2).sum() for name, x in START.items())
    (squares * sd.placeholder("x", "float64", (None,)).mean() / 2).rename("loss").mark_as_loss()
    return sd


def assert_weights(sd, *expected, names="abc"):
    for name, array in zip(names, expected, strict=True):
        np.testing.assert_allclose(sd[name].value, array, rtol=1e-6)


BATCH = {"x": [0.5, 1.5]}


@pytest.mark.parametrize(
    ("group", "a", "b"),
    [
        ({"updater": Sgd(0.5)}, A / 2, B / 2),
        ({"regularization": L2(2.0)}, 0.7 * A, 0.7 * B),
        ({"updater": Sgd(0.2), "regularization": WeightDecay(1.0)}, 0.6 * A, 0.6 * B),
        ({"clip_value": 0.7}, A - 0.1 * A.clip(-0.7, 0.7), B - 0.1 * B.clip(-0.7, 0.7)),
        ({"clip_norm": 2.0}, A - 0.2 * A / norm(A), 0.9 * B),
        ({"clip_group_norm": 2.0}, A - 0.2 * A / JOINT, B - 0.2 * B / JOINT),
        ({"normalize": "weight"}, A - 0.1 * A / norm(A), B - 0.1 * B / norm(B)),
        ({"normalize": "group"}, A - 0.1 * A / JOINT, B - 0.1 * B / JOINT),
        ({"constraints": NonNegative()}, 0.9 * A.clip(0), 0.9 * B.clip(0)),
        ({"constraints": NormConstraint(1, 1)}, A / norm(A, axis=0), B / norm(B)),
        ({"constraints": NormConstraint(0, 3, axis=-1)}, A * [[0.9], [0.6]], 0.9 * B),
        (
            {"constraints": NormConstraint(2, 3, axis=None, rate=0.5)},
            A * (0.45 + 1.5 / norm(A)),
            B * (0.45 + 1 / norm(B)),
        ),
    ],
)
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_setting_holds_only_for_its_group(group, a, b, accumulate):
    sd = model()
    step = sd.train_step(
        updater=Sgd(0.1), groups=[WeightGroup("[ab]", **group)], accumulate=accumulate
    )
    for _ in range(accumulate):
        step(BATCH)
    assert_weights(sd, a, b, 0.9 * C)


def test_the_last_group_that_has_a_setting_decides():
    sd = model()
    groups = [
        WeightGroup(["a", sd["b"]], normalize="group", regularization=(), clip_value=math.inf),
        WeightGroup("b", updater=Sgd(1.0)),
    ]
    step = sd.train_step(updater=Sgd(0.1), regularization=L2(1.0), clip_value=1.0, groups=groups)
    assert step.run(BATCH).scores == {"L2": C**2 / 2}
    assert_weights(sd, A - 0.1 * A / JOINT, B - B / JOINT, C - 0.1 * (1 + C))
    assert pickle.loads(pickle.dumps(sd)).training_config == step.config


def test_a_zero_gradient_is_not_normalised():
    sd = model()
    sd.train_step(updater=Sgd(1.0), groups=[WeightGroup("*", normalize="weight")])({"x": [0.0]})
    assert_weights(sd, A, B, C)


def test_groups_follow_renames_and_outlive_cuts():
    sd = model()
    step = sd.train_step(updater=Sgd(0.1), groups=[WeightGroup(["a", "b"], updater=Sgd(0.5))])
    sd["a"].rename("z"), sd["c"].rename("a")
    sd.convert_to_constants("b")
    step(BATCH)
    twin = sd.copy()
    twin.fit(BATCH)
    assert_weights(twin, A / 4, B, 0.81 * C, names="zba")
    part = sd.cut(outputs=[sd["z"].sum()])
    assert part.training_config.groups == (WeightGroup("z", updater=Sgd(0.5)),)


def test_a_given_setting_holds_for_all_weights():
    sd = model()
    groups = [
        WeightGroup("a", updater=Adam(), constraints=NonNegative()),
        WeightGroup("b", updater=Adam()),
    ]
    sd.training_config = TrainingConfig(Adam(), groups=groups)
    sd.fit(BATCH, updater=Sgd(0.1))
    assert_weights(sd, 0.9 * A.clip(0), 0.9 * B, 0.9 * C)
    assert sd.training_config.groups == (WeightGroup("a", constraints=NonNegative()),)
    assert sd.train_step(groups=None).config.groups == ()


def test_state_is_kept_only_by_an_updater_that_means_the_same_by_it():
    sd = model()
    config = TrainingConfig(Adam(), groups=[WeightGroup("a", updater=AdaMax())])
    state = {name: {"M": START[name] * 2, "V": START[name] ** 2} for name in "ab"}
    store_training(sd._graph, config, state, updates=5)
    kept = SameDiff.from_bytes(sd.to_bytes(), backend="reference")
    kept.train_step()(BATCH)
    np.testing.assert_allclose(kept.updater_state("a")["M"], 1.9 * A)
    sd.train_step(updater=Adam())(BATCH)
    np.testing.assert_allclose(sd.updater_state("a")["M"], 0.1 * A)
    np.testing.assert_allclose(sd.updater_state("b")["M"], 1.9 * B)


def test_workers_apply_groups():
    sd = model()
    groups = [WeightGroup("a", updater=Sgd(0.5), constraints=NonNegative())]
    workers = ThreadedWorkers(
        sd, 2, ["loss"], TrainingConfig(Sgd(0.1), groups=groups), (), "reference"
    )
    workers.run({"x": np.array(BATCH["x"])})
    np.testing.assert_allclose(workers.arrays("a")["a"], A.clip(0) / 2)
    np.testing.assert_allclose(workers.arrays("b")["b"], 0.9 * B)


def test_each_weight_is_updated_in_the_way_that_its_group_allows(monkeypatch):
    monkeypatch.setattr(program, "MIN_IN_PLACE_STATE_BYTES", 0)
    sd, start = SameDiff(backend="cpu"), np.random.default_rng(0).normal(size=(256, 64))
    lazy, bounded, slow, fast = (sd.var(x, start) for x in ("lazy", "bounded", "slow", "fast"))
    ids = sd.placeholder("ids", "int64", (None,))
    groups = [
        WeightGroup(lazy, updater=LazyAdam(0.1)),
        WeightGroup(bounded, constraints=NonNegative()),
        WeightGroup(fast, updater=Sgd(1.0), normalize="weight"),
    ]
    step = sd.train_step(
        loss=[lazy[ids], bounded[ids], slow * slow, fast * 2], updater=Sgd(0.25), groups=groups
    )
    step({"ids": [3]}), step({"ids": [3]})
    moved = np.arange(256)[:, None] == 3
    expected = start - 0.2 * moved, (start - 0.5 * moved).clip(0), start / 4, start - 2 / 128
    for weight, array in zip((lazy, bounded, slow, fast), expected, strict=True):
        np.testing.assert_allclose(weight.value, array, atol=1e-6)
    assert "updated by rows: lazy\nupdated in place: slow, fast\n" in step.explain()


def test_an_unsupported_setting_is_refused_until_another_is_given():
    sd = model()
    store_training(sd._graph, TrainingConfig(Sgd(), clip_value=1.0))
    refuse_training(sd._graph, "the optimiser 'Muon' is not supported")
    sd = sd.copy()
    with pytest.raises(UnsupportedError, match="'Muon' is not supported; pass updater="):
        sd.fit(BATCH, clip_norm=1.0)
    assert sd.train_step(updater=Adam()).config == TrainingConfig(Adam(), clip_value=1.0)


def test_mistakes_are_refused(tmp_path):
    sd = model()
    with pytest.raises(UnknownNameError, match="nothing that matches 'd\\*'"):
        sd.train_step(updater=Sgd(), groups=[WeightGroup("d*", clip_norm=1)])
    with pytest.raises(ArgumentError, match=r"'x' .* is not a floating variable"):
        sd.train_step(updater=Sgd(), groups=[WeightGroup("x", clip_norm=1)])
    for wrong in (
        {"normalize": True},
        {"constraints": L2(1)},
        {"clip_group_norm": 0},
        {"updater": 1},
    ):
        with pytest.raises(ArgumentError, match=f"{next(iter(wrong))} must be"):
            WeightGroup("a", **wrong)
    sd.train_step(updater=Sgd(), groups=[WeightGroup("a", clip_norm=1)])
    with pytest.raises(UnsupportedError, match="upstream has no groups"):
        sd.save(tmp_path / "model.fb")
