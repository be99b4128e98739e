"""One compiled form of a computation, and the guards under which it is valid."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samediff import primitives as p
from samediff.backends import Executable
from samediff.core.dtypes import Array
from samediff.core.errors import SameDiffError
from samediff.graph.graph import DeclaredShape, Tensor
from samediff.ir.program import Program
from samediff.ir.value import Value
from samediff.primitives.randomness import in_call
from samediff.runtime.loaded import LoadedProgram
from samediff.runtime.snapshot import Snapshot, WeightVersion
from samediff.runtime.trace import FedSize, Trace
from samediff.shapes import sizes
from samediff.shapes.shape_env import Guard, GuardError
from samediff.shapes.sizes import Size, Symbol

# Builds the outputs from the feeds, and from a function that reads variables and constants.
Build = Callable[[Sequence[Value], Callable[[Tensor], Value]], Sequence[Value]]


@dataclass(frozen=True)
class Feed:
    name: str
    shape: DeclaredShape | None
    weak: bool = False
    # Whether a run may overwrite the array, which must be writable and overlap no other.
    donated: bool = False


class Guards(NamedTuple):
    """What the feeds must satisfy, as far as that can be checked before a call."""

    names: Sequence[str]
    pattern: Sequence[Sequence[int | Symbol]]
    equalities: Sequence[Guard]
    fed_sizes: Sequence[FedSize]
    others: Sequence[Guard]

    def sizes_for(self, arrays: tuple[Array, ...]) -> dict[Symbol, int] | None:
        """The values of the symbols that are known before a call, or None if it breaks a guard."""
        values = _read_sizes(self.pattern, arrays)
        if values is None or not all(guard.holds(values) for guard in self.equalities):
            return None
        for position, outcome in self.fed_sizes:
            found = np.asarray(arrays[position])  # it may be on a GPU
            if isinstance(outcome, Symbol):
                values[outcome] = found.item()
            elif found.tobytes() != outcome.tobytes():
                return None
        return values if all(guard.holds(values) for guard in self.others) else None

    def __str__(self) -> str:
        guards = [str(x) for x in (*self.equalities, *self.others) if not x.is_overflow_check]
        guards += [
            f"{self.names[position]} is {outcome.tolist()}"
            for position, outcome in self.fed_sizes
            if not isinstance(outcome, Symbol)
        ]
        return "; ".join(guards) or "none"


class Variant:
    """A computation, compiled for all calls that satisfy its guards.

    The last feed is the key for random ops: see `RandomState.next_key`.
    """

    def __init__(
        self,
        guards: Guards,
        loaded: LoadedProgram,
        inlined: Mapping[Tensor, WeightVersion],
        uses_random_key: bool,
    ) -> None:
        self.guards, self.loaded, self.inlined = guards, loaded, inlined
        self.uses_random_key = uses_random_key
        # Every stored tensor that a call depends on.
        self.tensors = {*inlined, *loaded.tensors}
        # The hash of its entry in the disk cache, if it has one.
        self.entry: int | None = None

    def is_outdated(self, snapshot: Snapshot) -> bool:
        """Whether a constant that is part of the code has been assigned to."""
        return not all(weight.is_same(snapshot[x]) for x, weight in self.inlined.items())

    def describe(self, values: Mapping[Symbol, int]) -> list[str]:
        return [
            f"sizes: {', '.join(f'{symbol} = {n}' for symbol, n in values.items()) or 'all fixed'}",
            f"guards: {self.guards}",
            *self.loaded.executable.describe(values),
        ]


def compile_variant(
    build: Build,
    feeds: Sequence[Feed],
    arrays: tuple[Array, ...],
    snapshot: Snapshot,
    compiler: Callable[[Program], Executable],
    speculates: bool,
) -> Variant:
    """Trace and compile the variant that fits these arrays."""
    pattern = _symbolic_shapes(feeds, arrays)
    size_hints = _read_sizes(pattern, arrays)
    assert size_hints is not None
    donated = tuple(position for position, feed in enumerate(feeds) if feed.donated)
    names = [feed.name for feed in feeds]
    # When an op needs two sizes to be equal, trace again with one symbol for both.
    equal: dict[Symbol, Size] = {}
    while True:
        parameters = tuple(
            p.parameter(array.dtype, tuple(_size(n, equal) for n in shape), weak=feed.weak)
            for feed, shape, array in zip(feeds, pattern, arrays, strict=True)
        )
        trace = Trace(names, parameters, arrays, dict(size_hints), snapshot, compiler, speculates)
        with trace.env.active():
            try:
                with in_call(trace.random_key, trace.call_number):
                    outputs = build(parameters[:-1], trace.read)
            except SameDiffError:
                if trace.env.has_speculated:
                    raise GuardError(is_speculation=True) from None
                raise
            if not _unify_sizes(list(trace.env.guards), equal, set(size_hints)):
                loaded = trace.load(outputs, donated)
                break
    equalities = [Guard(x.size, "==", size) for x, size in equal.items()]
    guards = Guards(names, pattern, equalities, [*trace.fed_sizes.values()], [*trace.env.guards])
    return Variant(guards, loaded, trace.inlined, trace.uses_random_key)


def _read_sizes(
    patterns: Sequence[Sequence[int | Symbol]], arrays: Sequence[Array]
) -> dict[Symbol, int] | None:
    values: dict[Symbol, int] = {}
    for pattern, array in zip(patterns, arrays, strict=True):
        if len(pattern) != array.ndim:
            return None
        for wanted, size in zip(pattern, array.shape, strict=True):
            if size != (wanted if isinstance(wanted, int) else values.setdefault(wanted, size)):
                return None
    return values


def _symbolic_shapes(feeds: Sequence[Feed], arrays: Sequence[Array]) -> list[list[int | Symbol]]:
    """A symbol for each size that is not declared, and one for all the sizes of one name."""
    named: dict[str, Symbol] = {}

    def size(declared: int | str | None, label: str) -> int | Symbol:
        if isinstance(declared, str):
            return named.setdefault(declared, Symbol(declared))
        return Symbol(label) if declared is None else declared

    return [
        [size(declared, f"{feed.name}.shape[{axis}]") for axis, declared in enumerate(shape)]
        for feed, shape in zip(feeds, map(_effective_shape, feeds, arrays), strict=True)
    ]


def _effective_shape(feed: Feed, array: Array) -> DeclaredShape:
    """The declared shape, or a dynamic one if the feed violates it, as some graphs allow."""
    shape = feed.shape
    if shape is not None and len(shape) == array.ndim:
        pairs = zip(shape, array.shape, strict=True)
        if all(wanted == size for wanted, size in pairs if isinstance(wanted, int)):
            return shape
    return (None,) * array.ndim


def _size(size: int | Symbol, equal: Mapping[Symbol, Size]) -> Size:
    return size if isinstance(size, int) else equal.get(size, size.size)


def _unify_sizes(guards: Sequence[Guard], equal: dict[Symbol, Size], fed: set[Symbol]) -> bool:
    """Add to `equal` each fed size that a guard equates with others. True if any was added."""
    before = len(equal)
    for guard in (guard for guard in guards if guard.relation == "=="):
        left, right = (sizes.substitute(side, equal) for side in (guard.left, guard.right))
        if not sizes.symbols_in(left) | sizes.symbols_in(right) <= fed:
            continue
        for side, other in ((right, left), (left, right)):
            symbol = sizes.as_atom(side)
            if isinstance(symbol, Symbol) and symbol not in sizes.symbols_in(other):
                equal.update({x: sizes.substitute(n, {symbol: other}) for x, n in equal.items()})
                equal[symbol] = other
                break
    return len(equal) > before
