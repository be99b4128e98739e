"""The oracle: each primitive's NumPy reference, one at a time, with nothing rewritten."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.backends.executable import Run
from samediff.compiler.program import Program
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError, SameDiffError
from samediff.core.sizes import Symbol, SymbolicSize, evaluate
from samediff.primitives.value import Value, values_behind


class ReferenceExecutable:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._order = [x for x in values_behind(program.outputs) if x.primitive is not p.PARAMETER]
        self._last_reader = {x: reader for reader in self._order for x in reader.inputs}
        for output in program.outputs:
            self._last_reader.pop(output, None)
        self._stored: Sequence[Array] = ()

    def store(self, arrays: Sequence[Array]) -> None:
        self._stored = arrays

    def at(self, sizes: Mapping[Symbol, int]) -> Run:
        return functools.partial(self._run, sizes)

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        return ["kernels: none", f"host steps: {len(self._order)}, one for each primitive"]

    def _run(
        self,
        sizes: Mapping[Symbol, int],
        feeds: tuple[Array, ...],
        into: Sequence[Array | None] = (),
    ) -> tuple[Array, ...]:
        program = self._program
        arrays = dict(zip((*program.feeds, *program.stored), (*feeds, *self._stored), strict=True))
        for value in self._order:
            arrays[value] = run_primitive(value, [arrays[x] for x in value.inputs], sizes)
            for x in value.inputs:
                if self._last_reader.get(x) is value:
                    arrays.pop(x, None)
        return tuple(np.array(arrays[x], order="C") for x in program.outputs)


def run_primitive(value: Value, inputs: Sequence[Array], sizes: Mapping[Symbol, int]) -> Array:
    attributes = {name: _concrete(each, sizes) for name, each in value.attributes.items()}
    try:
        try:
            return value.compute(inputs, attributes)
        except MemoryError as error:
            raise AllocationError(str(error)) from error
    except SameDiffError as error:
        if value.blame:
            error.blame(value.blame.op, value.blame.origin)
        raise


def _concrete(attribute: Any, sizes: Mapping[Symbol, int]) -> Any:
    if isinstance(attribute, SymbolicSize):
        return evaluate(attribute, sizes)
    if isinstance(attribute, tuple):
        return tuple(_concrete(each, sizes) for each in attribute)
    if isinstance(attribute, np.ndarray) and attribute.dtype == object:
        return np.array([evaluate(each, sizes) for each in attribute.flat]).reshape(attribute.shape)
    return attribute
