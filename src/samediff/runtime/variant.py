"""One compiled form of a computation, and the conditions under which it is right."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from samediff import primitives as p
from samediff.backends import Executable
from samediff.compiler.program import Program
from samediff.core import sizes
from samediff.core.dtypes import Array
from samediff.core.graph import DeclaredShape, Tensor
from samediff.core.guards import Decisions, Guard
from samediff.core.sizes import Size, Symbol
from samediff.primitives.randomness import keyed_by
from samediff.primitives.value import Value, is_tracked, values_behind

# Builds the outputs from the feeds and from a way to read variables and constants.
Build = Callable[[Sequence[Value], Callable[[Tensor], Value]], Sequence[Value]]


@dataclass(frozen=True)
class Feed:
    name: str
    shape: DeclaredShape | None
    weak: bool = False


class Loaded:
    """An executable, and the graph's arrays that it reads."""

    def __init__(self, executable: Executable, program: Program, tensors: Sequence[Tensor]) -> None:
        self.executable, self.program, self._tensors = executable, program, tensors
        self._arrays: list[Array] | None = None
        self.refresh()

    def refresh(self) -> None:
        arrays = [tensor.array for tensor in self._tensors if tensor.array is not None]
        if self._arrays is None or any(
            a is not b for a, b in zip(arrays, self._arrays, strict=True)
        ):
            self.executable.store(arrays)
            self._arrays = arrays


@dataclass(frozen=True)
class ValueGuard:
    """Contents that decided a shape: of a feed, given by position, or of a computed value."""

    source: int | Loaded
    expected: Array


class Variant:
    """The last feed is the key for random ops."""

    def __init__(
        self,
        build: Build,
        feeds: Sequence[Feed],
        arrays: tuple[Array, ...],
        compiler: Callable[[Program], Executable],
    ) -> None:
        self._feeds, self._compiler = feeds, compiler
        self.draws = False
        self._pattern = _symbolic_shapes(feeds, arrays)
        self.symbols = tuple(
            dict.fromkeys(n for shape in self._pattern for n in shape if isinstance(n, Symbol))
        )
        # When an op needs two sizes to be equal, expand again with one name for both.
        equal: dict[Symbol, Size] = {}
        while self._expand(build, arrays, equal):
            pass

    def _expand(self, build: Build, arrays: tuple[Array, ...], equal: dict[Symbol, Size]) -> bool:
        """Compile, unless new equalities turn up; then add those to `equal` and return True."""
        seen = self._read_sizes([array.shape for array in arrays])
        assert seen is not None
        parameters = tuple(
            p.parameter(array.dtype, tuple(_size(n, equal) for n in shape), weak=feed.weak)
            for feed, shape, array in zip(self._feeds, self._pattern, arrays, strict=True)
        )
        stored: dict[Value, Tensor] = {}
        observed: dict[Value, ValueGuard] = {}
        self._inlined: list[tuple[Tensor, Array]] = []

        def read(tensor: Tensor) -> Value:
            assert tensor.array is not None
            if tensor.kind == "constant" and is_tracked(tensor.array.shape):
                self._inlined.append((tensor, tensor.array))
                return p.constant(tensor.array)
            value = p.parameter(tensor.array.dtype, tensor.array.shape)
            stored[value] = tensor
            return value

        def random_key() -> Value:
            self.draws = True
            return parameters[-1]

        def load(outputs: Sequence[Value]) -> Loaded:
            used = tuple(x for x in values_behind(outputs) if x in stored)
            program = Program(self.symbols, parameters, used, tuple(outputs))
            return Loaded(self._compiler(program), program, [stored[x] for x in used])

        def observe(value: Value) -> Array:
            if value in parameters:
                position = parameters.index(value)
                observed[value] = ValueGuard(position, arrays[position].copy())
            elif value not in observed:
                loaded = load([value])
                observed[value] = ValueGuard(loaded, loaded.executable.at(seen)(arrays)[0])
            return observed[value].expected

        decisions = Decisions(seen, observe)
        with decisions.active():
            with keyed_by(random_key):
                outputs = build(parameters[:-1], read)
            if _solve(list(decisions.guards), equal):
                return True
            self.loaded = load(outputs)
        self.guards = [*(Guard(x.size, "==", size) for x, size in equal.items()), *decisions.guards]
        self.value_guards = list(observed.values())
        return False

    def sizes_for(self, shapes: Sequence[tuple[int, ...]]) -> dict[Symbol, int] | None:
        """The symbols' values for feeds of these shapes, or None if they break a guard."""
        values = self._read_sizes(shapes)
        return values if values is not None and all(x.holds(values) for x in self.guards) else None

    def _read_sizes(self, shapes: Sequence[tuple[int, ...]]) -> dict[Symbol, int] | None:
        values: dict[Symbol, int] = {}
        for pattern, shape in zip(self._pattern, shapes, strict=True):
            if len(pattern) != len(shape):
                return None
            for wanted, size in zip(pattern, shape, strict=True):
                if size != (wanted if isinstance(wanted, int) else values.setdefault(wanted, size)):
                    return None
        return values

    def refresh(self) -> bool:
        """Take up arrays that were assigned. False if one of them is part of the code."""
        if any(tensor.array is not array for tensor, array in self._inlined):
            return False
        for loaded in (self.loaded, *(guard.source for guard in self.value_guards)):
            if isinstance(loaded, Loaded):
                loaded.refresh()
        return True

    def describe(self, values: Mapping[Symbol, int]) -> list[str]:
        guards = list(map(str, self.guards))
        for guard in self.value_guards:
            what = (
                self._feeds[guard.source].name
                if isinstance(guard.source, int)
                else "a computed value"
            )
            guards.append(f"{what} is {guard.expected.tolist()}")
        return [
            f"sizes: {', '.join(f'{symbol} = {n}' for symbol, n in values.items()) or 'all fixed'}",
            f"guards: {'; '.join(guards) or 'none'}",
            *self.loaded.executable.describe(values),
        ]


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


def _solve(guards: Sequence[Guard], equal: dict[Symbol, Size]) -> bool:
    """Add to `equal` each symbol that a guard equates with something else."""
    before = len(equal)
    for guard in (guard for guard in guards if guard.relation == "=="):
        left, right = (sizes.substitute(side, equal) for side in (guard.left, guard.right))
        for side, other in ((right, left), (left, right)):
            symbol = sizes.as_atom(side)
            if isinstance(symbol, Symbol) and symbol not in sizes.symbols_in(other):
                equal.update({x: sizes.substitute(n, {symbol: other}) for x, n in equal.items()})
                equal[symbol] = other
                break
    return len(equal) > before
