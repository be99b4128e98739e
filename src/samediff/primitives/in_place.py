"""What a loop's step does with its carries: leaves one unchanged, or updates parts of it."""

from __future__ import annotations

from collections.abc import Collection

from samediff import primitives as p
from samediff.ir.regions import RESULT, inputs_of, of_kind, values_between
from samediff.ir.value import Label, Region, Value, toposort
from samediff.primitives.control_flow import COND, SCAN, WHILE
from samediff.shapes import sizes

_LONG_AXIS = 2**20
# These give all the elements of their operand.
_WHOLE_VIEWS = (p.RESHAPE, p.TRANSPOSE, p.CAST, p.IDENTITY, p.STOP_GRADIENT)
_READS = (p.GATHER, p.STRIDED_SLICE)


def is_update(x: Value) -> bool:
    """Whether x is its first operand with some elements changed: a scatter or a slice update."""
    return x.primitive.overwrites == 0


def estimated_size(x: Value) -> int:
    """A count of elements for weighing costs. Only the sizes that a loop changes are small."""
    symbols = sizes.symbols_in(x.size)
    guesses = {each: 1 if each.known == "per iteration" else _LONG_AXIS for each in symbols}
    return sizes.evaluate(x.size, guesses)


def unchanged_carries(step: Region) -> list[Label]:
    """The carries that a loop's step hands on as they are."""
    carries = of_kind("carry", step.parameters)
    return [label for label, x in carries.items() if _is_handed_on(x, step.results.get(label))]


def _is_handed_on(carry: Value, x: Value | None) -> bool:
    if x is None or x.shape != carry.shape:
        return False
    while x is not carry:
        if x.primitive in (p.RESHAPE, p.IDENTITY):
            (x,) = x.inputs
        elif x.primitive is RESULT and x.inputs[0].primitive in (WHILE, SCAN):
            (loop,), label = x.inputs, x.attributes["label"]
            if label not in unchanged_carries(loop.regions[-1]):
                return False
            x = inputs_of(loop)[label]
        else:
            return False
    return True


def _extends_or_updates(x: Value) -> bool:
    return is_update(x) or x.primitive is p.CONCAT


def versions(region: Region, labels: Collection[Label]) -> dict[Value, bool]:
    """These parameters and the arrays that they become, each with whether it has been updated."""
    found = {x: False for label, x in region.parameters.items() if label in labels}
    given: dict[Value, dict[Label, bool]] = {}
    for value in values_between(list(found), region.results.values()):
        source = next(iter(value.inputs), value)
        if value.regions:
            given[value] = _versions_given(value, found)
        elif value.primitive is RESULT and value.attributes["label"] in given[source]:
            found[value] = given[source][value.attributes["label"]]
        elif source in found and (value.primitive in _WHOLE_VIEWS or _extends_or_updates(value)):
            found[value] = found[source] or _extends_or_updates(value)
    return found


def _versions_given(control: Value, outside: dict[Value, bool]) -> dict[Label, bool]:
    """As `versions`, for the results of a branch and the final carries of a loop."""
    taken = {label: outside[x] for label, x in inputs_of(control).items() if x in outside}
    found: dict[Label, bool] = {}
    for region in control.regions if taken else ():
        inside = versions(region, taken)
        for label, x in region.results.items():
            if x in inside and (control.primitive is COND or label in taken):
                found[label] = found.get(label, False) or inside[x] or any(taken.values())
    return found


def parts_read(region: Region, wholes: Collection[Value]) -> list[Value]:
    """The gathers and slices that a region itself reads from these arrays."""
    parts = set[Value]()
    used: dict[Value, None] = {}
    for value in toposort(region.results.values()):
        source, primitive = next(iter(value.inputs), None), value.primitive
        if (source in wholes and primitive in _READS) or (
            source in parts and primitive in (*_READS, p.RESHAPE, p.TRANSPOSE)
        ):
            parts.add(value)
        is_narrowed = value in parts
        used |= {x: None for x in value.inputs[is_narrowed:] if x in parts}
    return list(used)
