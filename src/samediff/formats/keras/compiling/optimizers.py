"""Keras's optimisers as training configurations.

There are three generations: those of Keras 1 to 2.3; tf.keras's, which are `optimizers.legacy` from
2.11 on; and the ones of 2.11 and Keras 3. The first two add epsilon after a square root.
"""

from __future__ import annotations

from typing import Any

from samediff import training as tr
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.compiling.dialects import Dialect, KerasObject, is_object
from samediff.formats.keras.files import KerasFile
from samediff.formats.node import ConverterTable
from samediff.graph.graph import Graph
from samediff.training.keras_schedules import FORMULAS
from samediff.training.schedules import Scheduled

# They change no result, or matter only with `use_ema`.
_IGNORED = "jit_compile", "is_legacy_optimizer", "loss_scale_factor"
_OF_EMA = "ema_momentum", "ema_overwrite_frequency"
# Before the latest generation, these were classes of other packages, with other formulas.
_ONLY_LATEST = "Adafactor", "AdamW", "Lamb", "Lion"
# Where Keras's defaults are not those of our updaters, or a learning rate of 0.001.
_DEFAULTS = {
    "Adagrad": {"initial_accumulator_value": 0.1},
    "Adam": {"epsilon": 1e-7},
    "AdamW": {"epsilon": 1e-7, "weight_decay": 0.004},
    "SGD": {"learning_rate": 0.01},
}


class Optimizer(KerasObject):
    def __init__(self, graph: Graph, entry: Any, file: KerasFile) -> None:
        entry = _with_defaults(entry, file) if isinstance(entry, str) else entry
        # Loss scaling only keeps half floats from underflowing, and such layers are float32 here.
        self.is_wrapped = "inner_optimizer" in KerasObject(graph, entry).config
        super().__init__(graph, entry["config"]["inner_optimizer"] if self.is_wrapped else entry)
        self.dialect, self.is_latest = Dialect.of(file), "use_ema" in self.config
        # tf.keras registers its own as it does a user's.
        if "is_legacy_optimizer" in self.config:
            self.op_type = self.op_type.removeprefix("Custom>")
        self.accumulate = self.take("gradient_accumulation_steps", 1)

    def rate(self) -> Scheduled:
        rate = self.take("lr" if "lr" in self.config else "learning_rate")
        # Nadam's `decay` is that of its momentum.
        decay = 0 if self.op_type == "Nadam" else self.take("decay", 0)
        if not is_object(rate):
            return tr.InverseSchedule(rate, decay, 1) if decay else rate
        schedule = KerasObject(self.graph, rate)
        if schedule.op_type not in FORMULAS or decay:
            with_decay = " with decay=" * bool(decay)
            raise UnsupportedError(f"the schedule {schedule.name!r}{with_decay} is not supported")
        arguments = {key: x for key, x in schedule.config.items() if key != "name"}
        return tr.KerasSchedule(schedule.op_type, arguments, accumulate=self.accumulate)

    def arguments(self, *same: str, **renamed: str) -> dict[str, Any]:
        """Settings by our names for them. One that the file lacks keeps our default."""
        names = {**{name: name for name in same}, **renamed}
        found = {ours: self.take(theirs, None) for ours, theirs in names.items()}
        return {name: x for name, x in found.items() if x is not None}

    def moments(self) -> dict[str, Any]:
        return self.arguments("epsilon", beta1="beta_1", beta2="beta_2")


def _with_defaults(name: str, file: KerasFile) -> dict[str, Any]:
    """An archive may have only the name that `compile` was given, such as "adam"."""
    kind = next((x for x in _UPDATERS if x.lower() == name.lower()), name)
    config = {"use_ema": False, "learning_rate": 1e-3, **_DEFAULTS.get(kind, {})}
    if file.version.major >= 3 and (rate := file.store.arrays.get("optimizer/vars/1")) is not None:
        config["learning_rate"] = float(rate)
    return {"class_name": kind, "config": config}


def read_config(optimizer: Optimizer) -> tr.TrainingConfig:
    is_foreign = optimizer.op_type in _ONLY_LATEST and not optimizer.is_latest
    if optimizer.op_type not in _UPDATERS or is_foreign:
        raise UnsupportedError(f"the optimiser {optimizer.name!r} is not supported")
    if optimizer.take("use_ema", False):
        raise UnsupportedError("the optimiser's use_ema, a moving average, is not supported")
    decay = optimizer.take("weight_decay", 0)
    config = tr.TrainingConfig(
        _UPDATERS[optimizer.op_type](optimizer),
        regularization=tr.WeightDecay(decay) if decay else None,
        accumulate=optimizer.accumulate,
        **_clipping(optimizer),
    )
    optimizer.ignore(*_IGNORED, *_OF_EMA)
    optimizer.check_all_read()
    return config


def _clipping(optimizer: Optimizer) -> dict[str, Any]:
    value, each, whole = (
        optimizer.take(name, 0) or None for name in ("clipvalue", "clipnorm", "global_clipnorm")
    )
    if optimizer.dialect.is_standalone:
        each, whole = None, each
    if value and (each or whole):
        if optimizer.is_latest:
            value = None
        elif "name" not in optimizer.config:
            raise UnsupportedError("the optimiser's clipvalue after its clipnorm is not supported")
    return {"clip_value": value, "clip_norm": each, "clip_global_norm": whole}


_UPDATERS: ConverterTable[Optimizer] = ConverterTable()
_converts = _UPDATERS.register


@_converts("SGD")
def _sgd(x: Optimizer) -> tr.Updater:
    kind, momentum = (
        tr.Nesterovs if x.take("nesterov", False) else tr.Momentum,
        x.take("momentum", 0),
    )
    return kind(x.rate(), momentum) if momentum else tr.Sgd(x.rate())


@_converts("RMSprop")
def _rmsprop(x: Optimizer) -> tr.Updater:
    arguments = x.arguments("rho", "momentum", "epsilon", "centered")
    is_inside = x.is_latest or bool(arguments.get("momentum"))
    return tr.KerasRmsProp(x.rate(), **arguments, epsilon_inside=is_inside)


@_converts("Adam", "AdamW")
def _adam(x: Optimizer) -> tr.Updater:
    return (tr.AMSGrad if x.take("amsgrad", False) else tr.Adam)(x.rate(), **x.moments())


@_converts("Nadam")
def _nadam(x: Optimizer) -> tr.Updater:
    decay = x.take("schedule_decay", x.take("decay", 1.0 if x.is_latest else 0.004))
    return tr.KerasNadam(x.rate(), **x.moments(), momentum_decay=decay)


@_converts("Adagrad")
def _adagrad(x: Optimizer) -> tr.Updater:
    start, epsilon = x.take("initial_accumulator_value", 0.0), x.arguments("epsilon")
    return tr.KerasAdaGrad(x.rate(), initial_value=start, **epsilon, epsilon_inside=x.is_latest)


@_converts("Adafactor")
def _adafactor(x: Optimizer) -> tr.Updater:
    # Keras bounds the step in the same way with or without it.
    x.ignore("relative_step")
    names = {"beta2_decay": "beta_2_decay", "epsilon1": "epsilon_1", "epsilon2": "epsilon_2"}
    return tr.Adafactor(x.rate(), **x.arguments("clip_threshold", **names))


@_converts("Ftrl")
def _ftrl(x: Optimizer) -> tr.Updater:
    names = {name: f"{name}_regularization_strength" for name in ("l1", "l2", "l2_shrinkage")}
    names |= {"power": "learning_rate_power", "initial_value": "initial_accumulator_value"}
    return tr.Ftrl(x.rate(), **x.arguments("beta", **names))


_UPDATERS.update(
    Adadelta=lambda x: tr.KerasAdaDelta(x.rate(), **x.arguments("rho", "epsilon")),
    Adamax=lambda x: tr.KerasAdaMax(x.rate(), **x.moments()),
    Lamb=lambda x: tr.Lamb(x.rate(), **x.moments()),
    Lion=lambda x: tr.Lion(x.rate(), **x.moments()),
)
