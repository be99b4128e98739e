"""Gives a trace its weights, its random key, and the data that its shapes depend on."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from samediff import primitives as p
from samediff.backends import Executable
from samediff.backends.executable import arrays_of
from samediff.core.dtypes import FLOATS, INT32, INT64, Array
from samediff.core.errors import UnsupportedError
from samediff.graph.graph import Tensor
from samediff.ir.program import Program
from samediff.ir.size_statements import BIND_SIZE, check_sizes, needed_statements, symbols_of
from samediff.ir.value import Value, ancestors, is_foldable, toposort
from samediff.runtime import hint_programs
from samediff.runtime.loaded import LoadedProgram
from samediff.runtime.snapshot import Snapshot, WeightVersion
from samediff.shapes.shape_env import CompileEnv, Guard, OnFailure
from samediff.shapes.sizes import Size, Symbol
from samediff.tracing.decompose import live_values


class FedSize(NamedTuple):
    """A feed that shapes depend on. It is bound to a symbol, or else must equal the array."""

    position: int
    outcome: Symbol | Array


def is_inlined(tensor: Tensor) -> bool:
    """Whether a tensor's value becomes part of the code: it does if it is a small constant."""
    is_fixed = tensor.kind == "constant" and tensor not in tensor.graph.step_updates
    return is_fixed and is_foldable(tensor.type.shape or ())


class Trace:
    """One trace of a computation into primitives, for the arrays of one call.

    It is the `Evaluator` of its shape environment. A hint for a size that depends on data comes
    from a program that runs only now, while compiling.
    """

    def __init__(
        self,
        names: Sequence[str],
        parameters: tuple[Value, ...],
        arrays: tuple[Array, ...],
        size_hints: dict[Symbol, int],
        snapshot: Snapshot,
        compiler: Callable[[Program], Executable],
        speculates: bool,
    ) -> None:
        self._parameters, self._arrays, self._compiler = parameters, arrays, compiler
        self._names, self._snapshot = names, snapshot
        self._stored: dict[Value, Tensor] = {}
        self.size_hints = size_hints
        # A reference cycle would keep the call's arrays until the collector runs.
        self.env = CompileEnv(size_hints, weakref.proxy(self), speculates)
        self.inlined: dict[Tensor, WeightVersion] = {}
        self.fed_sizes: dict[Value, FedSize] = {}
        self._computed: dict[Value, Array] = {}
        self._kept: dict[Value, Array] = {}
        self.uses_random_key = False

    def read(self, tensor: Tensor) -> Value:
        """A stored tensor's value: a constant or a parameter."""
        dtype, shape = tensor.type.dtype, tensor.type.shape
        assert shape is not None
        if is_inlined(tensor):
            self.inlined[tensor] = self._snapshot[tensor]
            return p.constant(arrays_of([self.inlined[tensor]])[0])
        value = p.parameter(dtype, shape)
        self._stored[value] = tensor
        return value

    def random_key(self) -> Value:
        return self._random_word(0)

    def call_number(self) -> Value:
        return self._random_word(1)

    def _random_word(self, position: int) -> Value:
        self.uses_random_key = True
        return p.reshape(p.narrow(self._parameters[-1], 0, position, 1), ())

    def load(self, results: Sequence[Value], donated: tuple[int, ...] = ()) -> LoadedProgram:
        """Compile the program that computes `results`."""
        return self._load([*results, *needed_statements(self.env.statements, results)], donated)

    def _load(
        self,
        outputs: Sequence[Value],
        donated: tuple[int, ...] = (),
        more_feeds: Sequence[Value] = (),
    ) -> LoadedProgram:
        feeds = (*more_feeds, *self._parameters)
        read = [x for x in toposort(outputs) if x.primitive is p.PARAMETER]
        if not set(read) <= {*self._stored, *feeds}:
            raise UnsupportedError("a shape or axis cannot depend on the variables of a loop")
        used = tuple(x for x in read if x in self._stored)
        program = Program(feeds, used, tuple(outputs), donated)
        self.env.is_optimising = True
        try:
            return LoadedProgram(self._compiler(program), program, [self._stored[x] for x in used])
        finally:
            self.env.is_optimising = False

    def _compute(self, value: Value) -> Array:
        """The value in this call. The sizes that it needs are given to its program, as hints."""
        while value not in self._computed:
            order = ancestors([value], self._kept.__contains__)
            if unknown := symbols_of(order) - self.size_hints.keys():
                # Its program may keep values that this one can start from.
                self.env.value_of(min(unknown, key=lambda x: x.key).size)
            else:
                self._computed[value] = self._run(order)
        return self._computed[value]

    def _run(self, order: Sequence[Value]) -> Array:
        """Computes the last of these values, and keeps what later programs may start from."""
        value, known = order[-1], self._kept
        if value in known:
            return known[value]
        sources = (x for each in self.env.statements for x in each.inputs)
        needed = [*live_values(), *(x for x in sources if x not in self._computed)]
        kept = hint_programs.worth_keeping({*order, *known}, needed, self.size_hints)
        outputs = [value, *(x for x in kept if x not in known and x is not value)]
        copies, fed = hint_programs.fed_with(order, known), [x for x in order if x in known]
        loaded = self._load([copies[x] for x in outputs], more_feeds=[copies[x] for x in fed])
        run = loaded.at(self.size_hints, loaded.resident(self._snapshot))
        results = run((*(known[x] for x in fed), *self._arrays))
        arrays = known | dict(zip(outputs, results, strict=True))
        self._kept = {x: arrays[x] for x in kept}
        return arrays[value]

    def hint(self, symbol: Symbol) -> int:
        for statement in self.env.statements:
            if statement.primitive is BIND_SIZE and statement.attributes["symbol"] is symbol:
                position = statement.attributes["position"]
                return int(self._compute(statement.inputs[0]).flat[position])
        raise UnsupportedError("a size that a branch or loop computes is needed outside it")

    def require(self, guard: Guard, on_failure: OnFailure) -> None:
        check_sizes(guard, on_failure)

    def read_feed(self, value: Value) -> list[Size] | None:
        if value not in self._parameters:
            return None
        if value not in self.fed_sizes and value.size == 1 and value.dtype in (INT32, INT64):
            position = self._parameters.index(value)
            symbol = Symbol(self._names[position], is_signed=True)
            self.size_hints[symbol] = np.asarray(self._arrays[position]).item()
            self.fed_sizes[value] = FedSize(position, symbol)
        if (fed := self.fed_sizes.get(value)) and isinstance(fed.outcome, Symbol):
            return [fed.outcome.size]
        return list(self.specialise(value).ravel().tolist())

    def specialise(self, value: Value) -> Array:
        if value in self._parameters and not (value.size == 1 and value.dtype in (INT32, INT64)):
            position = self._parameters.index(value)
            found = np.array(self._arrays[position])  # it may be on a GPU
            self.fed_sizes[value] = FedSize(position, found)
            return found
        found = self._compute(value)
        fixed, now = p.constant(found), p.reshape(value, found.shape)
        is_same = p.equal(now, fixed)
        if value.dtype in FLOATS:
            is_same = is_same | ~(p.equal(now, now) | p.equal(fixed, fixed))
        first = len(self.env.statements)
        count = p.size_from_data(p.reduce("sum", p.cast(~is_same, INT64), range(found.ndim)))
        self.require(Guard(count, "==", 0), "recompile")
        # What we make of the value may leave no use for the branch or loop that asked for it.
        if all(symbol.known == "before" for symbol in symbols_of(toposort([value]))):
            self.env.outermost.update(self.env.statements[first:])
        return found
