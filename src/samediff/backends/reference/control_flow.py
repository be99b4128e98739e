"""Branches and loops for the reference back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.memory import allocating
from samediff.ir.value import Label, Region
from samediff.primitives import Value
from samediff.primitives.control_flow import COND, COUNT, INDEX, TEST, WHILE
from samediff.shapes.sizes import Symbol, evaluate

Arrays = dict[Label, Array]


def run_control(
    control: Value,
    arrays: Sequence[Array],
    sizes: Mapping[Symbol, int],
    run: Callable[[Region, Arrays], Arrays],
) -> Arrays:
    state = dict(zip(control.attributes["labels"], arrays, strict=True))
    regions = control.regions
    if control.primitive is COND:
        return run(regions[0 if state[TEST] else 1], state)
    if control.primitive is WHILE:
        count = 0
        while run(regions[0], state | {INDEX: np.array(count)})[TEST]:
            state |= run(regions[1], state | {INDEX: np.array(count)})
            count += 1
        return state | {COUNT: np.array(count)}

    length = evaluate(control.attributes["length"], sizes)
    rows = {}
    for label, row in regions[0].results.items():
        if label[0] != "carry":
            shape = [length, *(evaluate(size, sizes) for size in row.shape)]
            with allocating(shape, row.dtype.itemsize):
                rows[label] = np.zeros(shape, row.dtype)
    for index in range(int(state[COUNT]))[:: -1 if control.attributes["reverse"] else 1]:
        slices = {label: x[index, ...] for label, x in state.items() if label[0] == "slice"}
        for label, x in run(regions[0], state | slices | {INDEX: np.array(index)}).items():
            if label in rows:
                rows[label][index] = x
            else:
                state[label] = x
    return state | rows
