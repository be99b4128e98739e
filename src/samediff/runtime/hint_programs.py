"""Plans the programs that compute hints while tracing, each going on where the others stopped.

A model may ask for dozens of hints, deep in its graph. If each program began at the feeds, the time
to compile them would be quadratic. So a program also returns those of its values that the rest of
the trace reads, and later programs are fed with them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

from samediff.ir.value import Value, ancestors, parameter
from samediff.shapes import sizes
from samediff.shapes.sizes import Symbol

# A larger value is computed again, since the program itself may fuse it and never store it.
_MAX_KEPT_BYTES = 1 << 28


def worth_keeping(
    available: Container[Value], needed: Iterable[Value], hints: Mapping[Symbol, int]
) -> list[Value]:
    """The last of the `available` values on each path to those that may yet be `needed`."""

    def is_kept(x: Value) -> bool:
        if x not in available or x.primitive.role in ("source", "view") or x.regions:
            return False
        return sizes.evaluate(x.size, hints) * x.dtype.itemsize <= _MAX_KEPT_BYTES

    return list(filter(is_kept, ancestors(needed, is_kept)))


def fed_with(order: Sequence[Value], known: Container[Value]) -> dict[Value, Value]:
    """A copy of each value, in which the `known` ones are parameters."""
    copies: dict[Value, Value] = {}
    for x in order:
        if x in known:
            copies[x] = parameter(x.dtype, x.shape)
        else:
            copies[x] = x.with_inputs([copies[y] for y in x.inputs]) if x.inputs else x
    return copies
