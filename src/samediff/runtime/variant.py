"""One compiled form of a computation, and the conditions under which it is right."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

from samediff import primitives as p
from samediff.backends import Executable
from samediff.backends.executable import Run
from samediff.compiler.program import Program
from samediff.core import sizes
from samediff.core.dtypes import Array
from samediff.core.errors import CapacityError, ExecutionError, UnsupportedError
from samediff.core.graph import DeclaredShape, Tensor
from samediff.core.guards import Decisions, Guard
from samediff.core.sizes import Size, Symbol
from samediff.primitives.randomness import keyed_by
from samediff.primitives.value import Value, is_tracked, values_behind

_FIRST_CAPACITY = 32
_MAX_RUNS = 256

# Builds the outputs from the feeds and from a way to read variables and constants.
Build = Callable[[Sequence[Value], Callable[[Tensor], Value]], Sequence[Value]]


@dataclass(frozen=True)
class Feed:
    name: str
    shape: DeclaredShape | None
    weak: bool = False


class Loaded:
    """An executable, and the graph's arrays that it reads."""

    def __init__(
        self,
        executable: Executable,
        program: Program,
        tensors: Sequence[Tensor],
        capacities: Sequence[Symbol],
    ) -> None:
        self.executable, self.program, self._tensors = executable, program, tensors
        self.capacities = dict.fromkeys(capacities, _FIRST_CAPACITY)
        self._arrays: list[Array] | None = None
        self._runs: dict[tuple[int, ...], Run] = {}
        self.refresh()

    def refresh(self) -> None:
        arrays = [tensor.array for tensor in self._tensors if tensor.array is not None]
        if self._arrays is None or any(
            a is not b for a, b in zip(arrays, self._arrays, strict=True)
        ):
            self.executable.store(arrays)
            self._arrays = arrays

    def at(self, values: Mapping[Symbol, int]) -> Run:
        return (
            functools.partial(self._run_until_it_fits, values)
            if self.capacities
            else self._at(values)
        )

    def _at(self, values: Mapping[Symbol, int]) -> Run:
        key = tuple(values.values())
        run = self._runs.get(key)
        if run is None:
            if len(self._runs) >= _MAX_RUNS:
                self._runs.clear()
            run = self._runs[key] = self.executable.at(dict(values))
        return run

    def _run_until_it_fits(
        self,
        values: Mapping[Symbol, int],
        feeds: tuple[Array, ...],
        into: Sequence[Array | None] = (),
    ) -> tuple[Array, ...]:
        """A program changes nothing but its results, so it can simply be started again."""
        while True:
            try:
                return self._at({**values, **self.capacities})(feeds, into)
            except CapacityError as error:
                self.capacities[error.capacity] = error.needed + error.needed // 2


@dataclass(frozen=True)
class Probe:
    """Data that shapes depend on: a feed, given by position, or a value that is computed first.

    It either gives a symbol its value, or must have the contents that were compiled for.
    """

    source: int | Loaded
    outcome: Symbol | Array
    # How many of the variant's guards it relies on.
    guards: int

    def read(self, arrays: tuple[Array, ...], values: Mapping[Symbol, int]) -> Array:
        source = self.source
        return arrays[source] if isinstance(source, int) else source.at(values)(arrays)[0]


class Variant:
    """The last feed is the key for random ops."""

    def __init__(
        self,
        build: Build,
        feeds: Sequence[Feed],
        arrays: tuple[Array, ...],
        compiler: Callable[[Program], Executable],
    ) -> None:
        self._feeds = feeds
        self._pattern = _symbolic_shapes(feeds, arrays)
        seen = self._read_sizes(arrays)
        assert seen is not None
        # When an op needs two sizes to be equal, expand again with one name for both.
        equal: dict[Symbol, Size] = {}
        while True:
            parameters = tuple(
                p.parameter(array.dtype, tuple(_size(n, equal) for n in shape), weak=feed.weak)
                for feed, shape, array in zip(feeds, self._pattern, arrays, strict=True)
            )
            trace = _Trace(parameters, arrays, dict(seen), compiler)
            with trace.decisions.active():
                with keyed_by(trace.random_key):
                    outputs = build(parameters[:-1], trace.read)
                if not _solve(list(trace.decisions.guards), equal, set(seen)):
                    self.loaded = trace.load(outputs)
                    break
        self._equalities = [Guard(x.size, "==", size) for x, size in equal.items()]
        self._guards = list(trace.decisions.guards)
        self.probes, self.draws, self._inlined = (
            list(trace.probes.values()),
            trace.draws,
            trace.inlined,
        )
        self.first_sizes = trace.seen

    def sizes_for(self, arrays: tuple[Array, ...]) -> dict[Symbol, int] | None:
        """The symbols' values in a call, or None if it breaks a guard."""
        values = self._read_sizes(arrays)
        if values is None or not all(guard.holds(values) for guard in self._equalities):
            return None
        checked = 0
        for probe in self.probes:
            if not all(guard.holds(values) for guard in self._guards[checked : probe.guards]):
                return None
            checked = probe.guards
            try:
                found = probe.read(arrays, values)
            except ExecutionError:  # it may lie in a branch that this call does not take
                return None
            if isinstance(probe.outcome, Symbol):
                values[probe.outcome] = int(found)
            elif found.tobytes() != probe.outcome.tobytes():
                return None
        return values if all(guard.holds(values) for guard in self._guards[checked:]) else None

    def _read_sizes(self, arrays: Sequence[Array]) -> dict[Symbol, int] | None:
        values: dict[Symbol, int] = {}
        for pattern, array in zip(self._pattern, arrays, strict=True):
            if len(pattern) != array.ndim:
                return None
            for wanted, size in zip(pattern, array.shape, strict=True):
                if size != (wanted if isinstance(wanted, int) else values.setdefault(wanted, size)):
                    return None
        return values

    def refresh(self) -> bool:
        """Take up arrays that were assigned. False if one of them is part of the code."""
        if any(tensor.array is not array for tensor, array in self._inlined):
            return False
        for loaded in (self.loaded, *(probe.source for probe in self.probes)):
            if isinstance(loaded, Loaded):
                loaded.refresh()
        return True

    def describe(self, values: Mapping[Symbol, int]) -> list[str]:
        values = {**values, **self.loaded.capacities}
        guards = list(map(str, (*self._equalities, *self._guards)))
        for probe in self.probes:
            if not isinstance(probe.outcome, Symbol):
                what = (
                    self._feeds[probe.source].name
                    if isinstance(probe.source, int)
                    else "a computed value"
                )
                guards.append(f"{what} is {probe.outcome.tolist()}")
        ahead = sum(isinstance(probe.source, Loaded) for probe in self.probes)
        return [
            f"sizes: {', '.join(f'{symbol} = {n}' for symbol, n in values.items()) or 'all fixed'}",
            f"guards: {'; '.join(guards) or 'none'}",
            *([f"programs that run ahead to find shapes: {ahead}"] if ahead else []),
            *self.loaded.executable.describe(values),
        ]


class _Trace:
    """One expansion, for the arrays of one call."""

    def __init__(
        self,
        parameters: tuple[Value, ...],
        arrays: tuple[Array, ...],
        seen: dict[Symbol, int],
        compiler: Callable[[Program], Executable],
    ) -> None:
        self._parameters, self._arrays, self._compiler = parameters, arrays, compiler
        self._stored: dict[Value, Tensor] = {}
        self.seen = seen
        self.decisions = Decisions(seen, self._observe, self._measure)
        self.inlined: list[tuple[Tensor, Array]] = []
        self.probes: dict[tuple[Value, bool], Probe] = {}
        self.draws = False

    def read(self, tensor: Tensor) -> Value:
        assert tensor.array is not None
        if tensor.kind == "constant" and is_tracked(tensor.array.shape):
            self.inlined.append((tensor, tensor.array))
            return p.constant(tensor.array)
        value = p.parameter(tensor.array.dtype, tensor.array.shape)
        self._stored[value] = tensor
        return value

    def random_key(self) -> Value:
        self.draws = True
        return self._parameters[-1]

    def load(self, outputs: Sequence[Value]) -> Loaded:
        read = [x for x in values_behind(outputs) if x.primitive is p.PARAMETER]
        if not set(read) <= {*self._stored, *self._parameters}:
            raise UnsupportedError("a shape or axis cannot depend on the variables of a loop")
        used = tuple(x for x in read if x in self._stored)
        program = Program(self._parameters, used, tuple(outputs))
        tensors = [self._stored[x] for x in used]
        return Loaded(self._compiler(program), program, tensors, self.decisions.capacities)

    def _probe(self, value: Value, *, binds: bool) -> Symbol | Array:
        if (value, binds) not in self.probes:
            is_feed = value in self._parameters
            source = self._parameters.index(value) if is_feed else self.load([value])
            probe = Probe(source, Symbol(f"measured{len(self.probes)}"), len(self.decisions.guards))
            found = probe.read(self._arrays, self.seen).copy()
            if binds and isinstance(probe.outcome, Symbol):
                self.seen[probe.outcome] = int(found)
            self.probes[value, binds] = probe if binds else replace(probe, outcome=found)
        return self.probes[value, binds].outcome

    def _observe(self, value: Value) -> Array:
        return cast(Array, self._probe(value, binds=False))

    def _measure(self, value: Value) -> Size:
        return cast(Symbol, self._probe(p.maximum(p.reshape(value, ()), 0), binds=True)).size


def _symbolic_shapes(feeds: Sequence[Feed], arrays: Sequence[Array]) -> list[list[int | Symbol]]:
    """A symbol for each size that is not declared, and one for all the sizes of one name."""
    named: dict[str, Symbol] = {}

    def size(declared: int | str | None, label: str) -> int | Symbol:
        if isinstance(declared, str):
            return named.setdefault(declared, Symbol(declared))
        return Symbol(label) if declared is None else declared

    return [
        [
            size(declared, f"{feed.name}.shape[{axis}]")
            for axis, declared in enumerate(feed.shape or (None,) * array.ndim)
        ]
        for feed, array in zip(feeds, arrays, strict=True)
    ]


def _size(size: int | Symbol, equal: Mapping[Symbol, Size]) -> Size:
    return size if isinstance(size, int) else equal.get(size, size.size)


def _solve(guards: Sequence[Guard], equal: dict[Symbol, Size], fed: set[Symbol]) -> bool:
    """Add to `equal` each size of a feed that a guard equates with others."""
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
