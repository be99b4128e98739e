"""Training that starts on one side and resumes on the other ends where one side alone does."""

import numpy as np
import pytest
from nd4j_pack import Recording, assert_agree, train

import samediff
from nd4j import graphs
from nd4j.case import Fault, uniform
from nd4j.jvm import JavaError, java, to_numpy
from samediff import training as t

FEEDS = {"x": uniform(5, 3), "y": uniform(5, 2)}
WEIGHTS = {"w": uniform(3, 4), "b": uniform(4), "v": uniform(4, 2)}
# On each side.
EPOCHS = 3
TOLERANCE = 1e-9


def _in_java(configure):
    sd = java.SameDiff.create()
    x, y = (sd.placeHolder(name, "DOUBLE", -1, each.shape[1]) for name, each in FEEDS.items())
    w, b, v = (sd.var(name, each) for name, each in WEIGHTS.items())
    error = sd.math().tanh(x.mmul(w).add(b)).mmul(v).sub(y)
    sd.math().square(error).mean("loss").markAsLoss()
    builder = java.TrainingConfig.builder().dataSetFeatureMapping(list(FEEDS)).markLabelsUnused()
    sd.setTrainingConfig(configure(builder).build())
    return sd


def _here(config):
    sd = samediff.SameDiff(backend="reference")
    x, y = (sd.placeholder(name, "float64", ("n", each.shape[1])) for name, each in FEEDS.items())
    w, b, v = (sd.var(name, each) for name, each in WEIGHTS.items())
    sd.math.square(np.tanh(x @ w + b) @ v - y).mean().rename("loss").mark_as_loss()
    sd.training_config = config
    return sd


def _weights_in_java(sd):
    return {name: to_numpy(sd.getVariable(name).getArr()) for name in WEIGHTS}


def _updater(name, *arguments):
    return lambda builder: builder.updater(java[f"config.{name}"](*arguments))


def _scheduled(name, *arguments):
    return lambda builder: builder.updater(java["config.Sgd"](java[name](*arguments)))


def _regularised(add):
    return lambda builder: add(builder.updater(java["config.Adam"](0.1)))


def _halving():
    return java.ExponentialSchedule("ITERATION", 0.2, 0.5)


def _stepped(builder):
    schedule = java["MapSchedule$Builder"]("ITERATION").add(0, 0.1).add(5, 0.02).add(8, 0.05)
    return builder.updater(java["config.Sgd"](schedule.build()))


HALVING = t.ExponentialSchedule(0.2, 0.5)
MOMENTS = {"beta1": 0.8, "beta2": 0.9, "epsilon": 1e-3}
UPDATERS = {
    "NoOp": (lambda builder: builder.updater(java["config.NoOp"]()), t.NoOp()),
    "Sgd": (_updater("Sgd", 0.1), t.Sgd(0.1)),
    "Nesterovs": (_updater("Nesterovs", 0.05, 0.7), t.Nesterovs(0.05, 0.7)),
    "AdaGrad": (_updater("AdaGrad", 0.2, 1e-3), t.AdaGrad(0.2, epsilon=1e-3)),
    "RmsProp": (_updater("RmsProp", 0.02, 0.8, 1e-3), t.RmsProp(0.02, rms_decay=0.8, epsilon=1e-3)),
    "AdaDelta": (_updater("AdaDelta", 0.8, 1e-3), t.AdaDelta(rho=0.8, epsilon=1e-3)),
    **{
        name: (_updater(name, 0.05, *MOMENTS.values()), getattr(t, name)(0.05, **MOMENTS))
        for name in ("Adam", "AMSGrad", "AdaMax", "Nadam", "AdaBelief")
    },
    "scheduled momentum": (
        lambda builder: builder.updater(java["config.Nesterovs"](0.05, _halving())),
        t.Nesterovs(0.05, HALVING),
    ),
    "Fixed": (_scheduled("FixedSchedule", 0.05), t.Sgd(t.FixedSchedule(0.05))),
    "Map": (_stepped, t.Sgd(t.MapSchedule({0: 0.1, 5: 0.02, 8: 0.05}))),
    "Ramp": (
        lambda builder: builder.updater(
            java["config.Sgd"](java.RampSchedule(java.FixedSchedule(0.1), 9))
        ),
        t.Sgd(t.RampSchedule(0.1, 9)),
    ),
}
SCHEDULES = {
    "Exponential": (0.1, 0.8),
    "Inverse": (0.1, 0.5, 1.5),
    "Poly": (0.1, -2.0, 5),
    "Sigmoid": (0.1, -0.7, 4),
    "Step": (0.1, 0.5, 2.0),
    "Cycle": (0.1, 5),
}
for _name, _arguments in SCHEDULES.items():
    for _per in ("iteration", "epoch"):
        UPDATERS[f"{_name} per {_per}"] = (
            _scheduled(f"{_name}Schedule", _per.upper(), *_arguments),
            t.Sgd(getattr(t, f"{_name}Schedule")(*_arguments, per=_per)),
        )
REGULARISERS = {
    "L1": (lambda x: x.l1(0.1), t.L1(0.1)),
    "L2": (lambda x: x.l2(0.1), t.L2(0.1)),
    "WeightDecay": (lambda x: x.weightDecay(0.1, True), t.WeightDecay(0.1)),
    "WeightDecay without the rate": (
        lambda x: x.weightDecay(0.1, False),
        t.WeightDecay(0.1, apply_learning_rate=False),
    ),
    "scheduled L1 and WeightDecay": (
        lambda x: x.regularization(
            java.L1Regularization(_halving()), java.WeightDecay(_halving(), True)
        ),
        [t.L1(HALVING), t.WeightDecay(HALVING)],
    ),
}
CONFIGS = {name: (theirs, t.TrainingConfig(ours)) for name, (theirs, ours) in UPDATERS.items()}
CONFIGS |= {
    name: (_regularised(add), t.TrainingConfig(t.Adam(0.1), regularization=ours))
    for name, (add, ours) in REGULARISERS.items()
}
CONFIGS |= {
    f"{name}, maximising": (
        lambda builder, name=name: UPDATERS[name][0](builder).minimize(False),
        t.TrainingConfig(UPDATERS[name][1], maximize=True),
    )
    for name in ("Adam", "AdaMax", "AdaDelta", "RmsProp")
}
CONFIGS["Nesterovs, maximising"] = (
    lambda builder: _updater("Nesterovs", 1e-3, 0.7)(builder).minimize(False),
    t.TrainingConfig(t.Nesterovs(1e-3, 0.7), maximize=True),
)

ADA_BELIEF = Fault(
    "AdaBelief",
    "`fit` throws at its first step. It goes on from a saved state, so our files always hold one.",
    "`instantiate` halves the second size of a vector's shape.",
)
RAMP = Fault(
    "RampSchedule",
    "A file with one cannot be loaded, so we write a `MapSchedule` of the same values.",
    "Java throws on loading a file that it saved itself.",
)
MAXIMISING = Fault(
    "minimize(false)",
    "Regularisers make the weights grow.",
    "With no gradient, `l2(0.5)` and `Sgd(0.1)` take a weight of 1 to 1.05.",
)


def _ready_in_java(name):
    sd = _in_java(CONFIGS[name][0])
    if name == "AdaBelief":
        # What `fit` would do, if it could.
        updater = sd.getTrainingConfig().getUpdater()
        zeros = {k: {"M": np.zeros_like(x), "S": np.zeros_like(x)} for k, x in WEIGHTS.items()}
        java.Driver.setField(
            sd, "updaterMap", {k: updater.instantiate(x, False) for k, x in zeros.items()}
        )
        java.Driver.setField(sd, "initializedTraining", True)
    return sd


def _java_alone(name):
    sd = _ready_in_java(name)
    graphs.train_in_java(sd, FEEDS, 2 * EPOCHS)
    return _weights_in_java(sd)


@pytest.mark.parametrize("name", CONFIGS)
def test_alone(name):
    sd = _here(CONFIGS[name][1])
    train(sd, FEEDS, 2 * EPOCHS)
    assert_agree(sd.output({}, list(WEIGHTS)), _java_alone(name), TOLERANCE)


@pytest.mark.parametrize("name", CONFIGS)
def test_java_then_here(name, tmp_path, ledger):
    sd, file = _ready_in_java(name), tmp_path / "theirs.fb"
    graphs.train_in_java(sd, FEEDS, EPOCHS)
    sd.save(file, True)
    expected = _java_alone(name)
    recording = Recording(
        f"training-{name}", file.read_bytes(), FEEDS, expected, tolerance=TOLERANCE, epochs=EPOCHS
    )
    recording.replay(tmp_path, "reference")
    ledger.agreed("training resumed here", name, recording)


@pytest.mark.parametrize("name", CONFIGS)
def test_here_then_java(name, tmp_path, ledger):
    sd, file = _here(CONFIGS[name][1]), tmp_path / "ours.fb"
    train(sd, FEEDS, EPOCHS)
    sd.save(file)
    resumed = java.SameDiff.load(file, True)
    graphs.train_in_java(resumed, FEEDS, EPOCHS)
    assert_agree(_weights_in_java(resumed), _java_alone(name), TOLERANCE)
    ledger.agreed("training resumed in Java", name)


def test_java_starts_ada_belief_only_from_our_file(tmp_path, ledger):
    theirs, ours = CONFIGS["AdaBelief"]
    with pytest.raises(JavaError, match="ArrayIndexOutOfBounds"):
        graphs.train_in_java(_in_java(theirs), FEEDS, 1)
    _here(ours).save(tmp_path / "ours.fb")
    sd = java.SameDiff.load(tmp_path / "ours.fb", True)
    graphs.train_in_java(sd, FEEDS, 2 * EPOCHS)
    assert_agree(_weights_in_java(sd), _java_alone("AdaBelief"), TOLERANCE)
    ledger.found_wrong("AdaBelief", ADA_BELIEF)


def test_java_cannot_load_its_own_ramp(tmp_path, ledger):
    _in_java(CONFIGS["Ramp"][0]).save(tmp_path / "theirs.fb", True)
    with pytest.raises(JavaError, match=r"Cannot construct instance of .*RampSchedule"):
        java.SameDiff.load(tmp_path / "theirs.fb", True)
    ledger.found_wrong("RampSchedule", RAMP)


def test_a_regulariser_shrinks_the_weights_of_a_maximisation(tmp_path, ledger):
    sd, file, feeds = java.SameDiff.create(), tmp_path / "theirs.fb", {"x": np.zeros((1, 1))}
    sd.placeHolder("x", "DOUBLE", 1, 1).mul(sd.var("w", np.ones((1, 1)))).sum("loss").markAsLoss()
    builder = java.TrainingConfig.builder().dataSetFeatureMapping("x").markLabelsUnused()
    sd.setTrainingConfig(_updater("Sgd", 0.1)(builder).l2(0.5).minimize(False).build())
    sd.save(file, True)
    graphs.train_in_java(sd, feeds, 1)
    assert to_numpy(sd.getVariable("w").getArr()) == pytest.approx(1.05**2)
    expected = {"w": np.full((1, 1), 0.95**2)}
    recording = Recording("training-shrinks", file.read_bytes(), feeds, expected, {}, TOLERANCE, 1)
    recording.replay(tmp_path, "reference")
    ledger.agreed("training resumed here", "maximize", recording, in_java=False)
    ledger.found_wrong("minimize(false)", MAXIMISING)
