"""What a loop's step does with its carries: leaves one unchanged, or updates parts of it."""

from __future__ import annotations

from samediff import primitives as p
from samediff.ir.regions import RESULT, inputs_of, of_kind, values_between
from samediff.ir.value import Label, Region, Value
from samediff.primitives.control_flow import SCAN, WHILE
from samediff.shapes import sizes

_LONG_AXIS = 2**20
# These give all the elements of their operand.
_WHOLE_VIEWS = (p.RESHAPE, p.TRANSPOSE, p.CAST, p.IDENTITY, p.STOP_GRADIENT)
_READS = (p.GATHER, p.STRIDED_SLICE)


def under_reshapes(x: Value) -> Value:
    while x.primitive is p.RESHAPE:
        (x,) = x.inputs
    return x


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


def parts_read(step: Region, label: Label) -> list[Value]:
    """The gathers and slices that a step reads from a carry, if it only updates or extends that."""
    carry = step.parameters[label]
    # The carry in each of its versions, and the parts that are taken from them.
    wholes, parts = {carry}, set[Value]()
    used: dict[Value, None] = {}
    for value in values_between([carry], step.results.values()):
        source, primitive = next(iter(value.inputs), None), value.primitive
        if source in wholes and (primitive in _WHOLE_VIEWS or _extends_or_updates(value)):
            wholes.add(value)
        elif (source in wholes and primitive in _READS) or (
            source in parts and primitive in (*_READS, p.RESHAPE, p.TRANSPOSE)
        ):
            parts.add(value)
        is_narrowed = value in parts
        used |= {x: None for x in value.inputs[is_narrowed:] if x in parts}
    return (
        list(used)
        if step.results[label] in wholes and any(map(_extends_or_updates, wholes))
        else []
    )
