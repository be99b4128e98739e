"""Branches and loops for the reference back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.memory import allocating, require
from samediff.ir.size_statements import without_statements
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
    stacked: dict[Label, list[Array]] = {
        label: [] for label in without_statements(regions[-1].results) if label[0] != "carry"
    }
    count, reverse = 0, control.attributes.get("reverse", False)
    ragged = control.attributes.get("ragged", ())
    while True:
        index = int(state[COUNT]) - 1 - count if reverse else count
        given = state | {INDEX: np.array(index)}
        if not (
            run(regions[0], given)[TEST] if control.primitive is WHILE else count < state[COUNT]
        ):
            break
        given |= {label: x[index, ...] for label, x in state.items() if label[0] == "slice"}
        for label, x in run(regions[-1], given).items():
            if label in stacked:
                stacked[label].append(x)
                # A stack that cannot fit is refused before its rows fill the memory.
                is_even = control.primitive is not WHILE and label not in ragged
                require(x.nbytes * (int(state[COUNT]) if is_even else 1))
            else:
                state[label] = x
        count += 1
    for label, rows in stacked.items():
        element = regions[-1].results[label]
        if label in ragged:
            state[label] = np.concatenate([np.empty(0, element.dtype), *map(np.ravel, rows)])
            continue
        shape = [count, *(evaluate(size, sizes) for size in element.shape)]
        with allocating(shape, element.dtype.itemsize):
            state[label] = np.empty(shape, element.dtype)
        for position, row in enumerate(rows[:: -1 if reverse else 1]):
            state[label][position] = row
    return state | {COUNT: np.array(count)}
