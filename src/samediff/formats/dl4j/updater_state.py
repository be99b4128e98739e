"""Cuts updaterState.bin into the state of each weight.

Neighbouring parameters with equal updaters form a block, across layers. For Adam, a block holds
the first moments of all its parameters, and then their second moments.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from samediff.core.dtypes import Array, working_type
from samediff.core.errors import UnsupportedError
from samediff.formats.dl4j import UPDATER_STATE
from samediff.formats.dl4j.parameters import FlatVector, Parameter
from samediff.formats.dl4j.settings import updater_data, updater_of


def split_state(state: Array, parameters: Sequence[Parameter]) -> dict[str, dict[str, Array]]:
    """By the name of a trained weight, and then by its updater's key."""
    sizes = [len(updater_of(x).state_keys) * x.variable.value.size for x in parameters]
    if sum(sizes) != state.size:
        needed = f"its updaters have {sum(sizes):,}"
        raise UnsupportedError(f"an {UPDATER_STATE} of {state.size:,} numbers, where {needed}")
    for bias, kernel in itertools.pairwise(parameters):
        is_depthwise = "depthMultiplier" in bias.fields and bias.fields is kernel.fields
        if is_depthwise and _block_of(bias) != _block_of(kernel):
            # Java lists the bias last but stores it first, so its blocks cut across the weights.
            raise UnsupportedError("the state of a depthwise layer whose bias has its own updater")
    flat = FlatVector(state.astype(working_type(state.dtype)))
    found: dict[str, dict[str, Array]] = {}
    for _, members in itertools.groupby(parameters, _block_of):
        block = list(members)
        for key, each in itertools.product(updater_of(block[0]).state_keys, block):
            array = flat.take(each.variable.value.shape, each.order)
            if each.variable.kind == "variable":
                found.setdefault(each.variable.name, {})[key] = array
    return found


def _block_of(parameter: Parameter) -> Any:
    if isinstance(parameter.fields.get("updater"), str) and "iupdater" not in parameter.fields:
        # Up to 0.8.0, each parameter is a block.
        return id(parameter)
    # What only pretraining changes is apart from the rest, and from other layers.
    return updater_data(parameter), parameter.role.startswith("pretrained") and id(parameter.fields)
