"""Gives a trace its weights, its random key, and the data that its shapes depend on."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from samediff import primitives as p
from samediff.backends import Executable
from samediff.backends.executable import arrays_of
from samediff.core.dtypes import Array
from samediff.core.errors import UnsupportedError
from samediff.graph.graph import Tensor
from samediff.ir.program import Program
from samediff.ir.value import Value, is_foldable, toposort
from samediff.runtime.loaded import LoadedProgram
from samediff.runtime.snapshot import Snapshot, WeightVersion
from samediff.shapes.shape_env import CompileEnv
from samediff.shapes.sizes import Size, Symbol


@dataclass(frozen=True)
class Probe:
    """Data that shapes depend on: a feed, by position, or a program that runs before the call.

    If `outcome` is a symbol, the data is bound to it. Otherwise the data must equal `outcome`, the
    value that the program was specialised on.
    """

    source: int | LoadedProgram
    outcome: Symbol | Array
    # How many of the variant's guards must hold before the probe can be read.
    guards: int

    def read(
        self, arrays: tuple[Array, ...], values: Mapping[Symbol, int], snapshot: Snapshot
    ) -> Array:
        source = self.source
        if isinstance(source, int):
            return np.asarray(arrays[source])  # it may be on a GPU
        return source.at(values, source.resident(snapshot))(arrays)[0]


class Trace:
    """One trace of a computation into primitives, for the arrays of one call.

    It is the `Evaluator` of its shape environment: data that a shape needs becomes a `Probe`.
    """

    def __init__(
        self,
        parameters: tuple[Value, ...],
        arrays: tuple[Array, ...],
        size_hints: dict[Symbol, int],
        snapshot: Snapshot,
        compiler: Callable[[Program], Executable],
    ) -> None:
        self._parameters, self._arrays, self._compiler = parameters, arrays, compiler
        self._snapshot = snapshot
        self._stored: dict[Value, Tensor] = {}
        self.size_hints = size_hints
        # A reference cycle would keep the call's arrays until the collector runs.
        self.env = CompileEnv(size_hints, weakref.proxy(self))
        self.inlined: dict[Tensor, WeightVersion] = {}
        self.probes: dict[tuple[Value, bool], Probe] = {}
        self.uses_random_key = False

    def read(self, tensor: Tensor) -> Value:
        """A stored tensor's value: inlined if it is a small constant, and otherwise a parameter."""
        dtype, shape = tensor.type.dtype, tensor.type.shape
        assert shape is not None
        is_fixed = tensor.kind == "constant" and tensor not in tensor.graph.step_updates
        if is_fixed and is_foldable(shape):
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

    def load(self, outputs: Sequence[Value]) -> LoadedProgram:
        """Compile the program that computes `outputs`."""
        read = [x for x in toposort(outputs) if x.primitive is p.PARAMETER]
        if not set(read) <= {*self._stored, *self._parameters}:
            raise UnsupportedError("a shape or axis cannot depend on the variables of a loop")
        used = tuple(x for x in read if x in self._stored)
        program = Program(self._parameters, used, tuple(outputs))
        tensors = [self._stored[x] for x in used]
        return LoadedProgram(self._compiler(program), program, tensors, self.env.capacities)

    def _probe(self, value: Value, *, binds: bool) -> Symbol | Array:
        if (value, binds) not in self.probes:
            is_feed = value in self._parameters
            source = self._parameters.index(value) if is_feed else self.load([value])
            probe = Probe(source, Symbol(f"measured{len(self.probes)}"), len(self.env.guards))
            found = probe.read(self._arrays, self.size_hints, self._snapshot).copy()
            if binds and isinstance(probe.outcome, Symbol):
                self.size_hints[probe.outcome] = int(found)
            self.probes[value, binds] = probe if binds else replace(probe, outcome=found)
        return self.probes[value, binds].outcome

    def specialise(self, value: Value) -> Array:
        return cast(Array, self._probe(value, binds=False))

    def bind_symbol(self, value: Value) -> Size:
        return cast(Symbol, self._probe(p.maximum(p.reshape(value, ()), 0), binds=True)).size
