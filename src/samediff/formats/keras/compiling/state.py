"""An optimiser's saved variables, as the updater state of each weight.

A file has one list of them: counters, and arrays that only their order ties to the weights.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TypeAlias

from samediff.core.dtypes import Array
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.compiling.dialects import Dialect
from samediff.formats.keras.compiling.optimizers import Optimizer
from samediff.formats.keras.files import WEIGHTS_GROUP, KerasFile
from samediff.formats.keras.importer import Importer
from samediff.formats.keras.specs import LayerSpec
from samediff.formats.keras.structure import read_structure
from samediff.formats.keras.weights import assign_weights
from samediff.formats.node import UserConverters
from samediff.training import Adafactor, TrainingConfig
from samediff.training.state import ACCUMULATED

# By a weight's name, and then by the updater's keys.
States: TypeAlias = dict[str, dict[str, Array]]
Shapes: TypeAlias = dict[str, tuple[int, ...]]


def read_state(
    importer: Importer,
    model: LayerSpec,
    optimizer: Optimizer,
    config: TrainingConfig,
    converters: UserConverters,
) -> tuple[States, int]:
    """The state, and the number of steps that have been made."""
    file, saved = importer.file, _saved_arrays(importer.file, optimizer)
    steps = int(saved[0]) if saved and not saved[0].ndim else 0
    arrays = [x for x in saved if x.ndim]
    if not arrays and not steps:
        return {}, 0
    if not (optimizer.dialect.sorts_weights or file.is_theano):
        weights = (x for spec in model.walk() for x in importer.weights.get(spec, {}).values())
        shapes = {x.name: x.value.shape for x in weights if x.kind == "variable"}
        return _distributed(arrays, shapes, optimizer, config), steps
    stored = _distributed(arrays, _stored_shapes(model, file), optimizer, config)
    states: States = {}
    for key in config.updater.state_keys:
        # The state has the layout of the file's weights, so it is read as if it were they.
        replaced = file.store.arrays | {path: state[key] for path, state in stored.items()}
        twin = dataclasses.replace(file, store=dataclasses.replace(file.store, arrays=replaced))
        assign_weights(copy := read_structure(twin, converters), twin)
        for spec, other in zip(model.walk(), copy.walk(), strict=True):
            for weight, found in zip(
                importer.weights.get(spec, {}).values(), other.weights, strict=False
            ):
                if weight.kind == "variable":
                    states.setdefault(weight.name, {})[key] = found.array
    return states, steps


def _saved_arrays(file: KerasFile, optimizer: Optimizer) -> list[Array]:
    arrays = file.store.arrays
    if file.read_member is None:
        listed = [x for _, x in file.store.listed_arrays("optimizer_weights")]
        # Keras 3's `LossScaleOptimizer` has four scalars of its own first.
        return listed[4:] if optimizer.is_wrapped and optimizer.dialect.is_keras_3 else listed
    group = "optimizer/inner_optimizer" if optimizer.is_wrapped else "optimizer"
    paths = (f"{group}/vars/{number}" for number in itertools.count())
    return [arrays[x] for x in itertools.takewhile(arrays.__contains__, paths)]


def _stored_shapes(model: LayerSpec, file: KerasFile) -> Shapes:
    """The trained weights of an older `.h5` file, by their paths, in the optimiser's order."""
    is_sorted = Dialect.of(file).sorts_weights
    found = [
        (name, f"{WEIGHTS_GROUP}/{spec.name}/{name}", array.shape)
        for spec in model.walk()
        for name, array in file.store.listed_arrays(f"{WEIGHTS_GROUP}/{spec.name}")
        if spec.is_trainable and "running_" not in name and "moving_" not in name
    ]
    return {path: shape for _, path, shape in (sorted(found) if is_sorted else found)}


def _distributed(
    arrays: Sequence[Array], shapes: Shapes, optimizer: Optimizer, config: TrainingConfig
) -> States:
    """Any further arrays are ones that Keras keeps and does not use."""
    states: States = {name: {} for name in shapes}
    remaining = iter(arrays)
    for keys in _key_groups(optimizer, config):
        for name, shape in shapes.items():
            if isinstance(config.updater, Adafactor) and ACCUMULATED not in keys and len(shape) > 1:
                # The averages of the rows and the columns, which follow from their product.
                next(remaining, None), next(remaining, None)
            for key in keys:
                if (array := next(remaining, None)) is None or array.shape != shape:
                    raise UnsupportedError(
                        f"the saved state of {config.updater} does not fit {name!r}"
                    )
                states[name][key] = array
    return states


def _key_groups(optimizer: Optimizer, config: TrainingConfig) -> list[Sequence[str]]:
    """The keys in the order of the file. Within a group, one weight's arrays are together."""
    keys = config.updater.state_keys
    is_paired = (
        optimizer.op_type != "RMSprop" if optimizer.is_latest else optimizer.op_type == "Ftrl"
    )
    together = 2 * is_paired
    groups = [(ACCUMULATED,)] * (config.accumulate > 1)
    return [x for x in (*groups, keys[:together], *zip(keys[together:])) if x]
