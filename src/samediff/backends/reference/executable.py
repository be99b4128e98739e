"""The oracle: each primitive's NumPy reference, one at a time, with nothing rewritten."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast

import numpy as np

from samediff import primitives as p
from samediff.backends.executable import Launch, StoredArray, arrays_of
from samediff.backends.observers import pre_run_hook
from samediff.backends.reference.control_flow import Arrays, run_control
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.core.dtypes import Array
from samediff.core.errors import SameDiffError
from samediff.core.memory import allocating
from samediff.ir.program import Program
from samediff.ir.regions import RESULT
from samediff.ir.size_statements import (
    BIND_SIZE,
    CHECK_SIZES,
    failure_of,
    is_statement,
    phases,
    without_statements,
)
from samediff.ir.value import Region, Value
from samediff.shapes.sizes import Symbol, SymbolicSize, evaluate


class ReferenceExecutable:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._graph = Interpreter(eliminate_dead_results(program.outputs))

    def prepare(self, weights: Sequence[StoredArray]) -> list[Array]:
        return arrays_of(weights)

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        return functools.partial(self._run, sizes)

    @property
    def can_fail(self) -> bool:
        return True

    def bind_fast_call(self, resident: list[Array], sizes: Mapping[Symbol, int]) -> None:
        return None

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        return ["kernels: none", f"host steps: {len(self._graph.order)}, one for each primitive"]

    def _run(
        self,
        sizes: Mapping[Symbol, int],
        resident: list[Array],
        feeds: tuple[Array, ...],
        into: Sequence[Array | None] = (),
    ) -> tuple[Array, ...]:
        program = self._program
        if preview := pre_run_hook.get():
            preview(program, (*feeds, *resident), sizes)
        arrays = dict(zip((*program.feeds, *program.stored), (*feeds, *resident), strict=True))
        return tuple(map(_copy, self._graph.run(arrays, sizes)))


def _copy(array: Array) -> Array:
    with allocating(array.shape, array.dtype.itemsize):
        return np.array(array, order="C")


class Watch(Protocol):
    """Observes one run of an `Interpreter`."""

    def computed(self, value: Value, array: Array) -> None: ...

    def inside(self, control: Value, region: Region, arguments: Arrays) -> Watch:
        """The observer for one run of a region of `control`."""


class Interpreter:
    """Evaluates primitives in topological order, and frees each array after its last use."""

    def __init__(self, outputs: Sequence[Value]) -> None:
        self._outputs = [x for x in outputs if not is_statement(x)]
        self.order = [x for each in phases(outputs) for x in each if x.primitive is not p.PARAMETER]
        self._has_statements = any(map(is_statement, outputs))
        self._last_reader = {x: reader for reader in self.order for x in reader.inputs}
        for output in outputs:
            self._last_reader.pop(output, None)
        regions = (region for x in self.order for region in x.regions)
        self._regions = {region: Interpreter(list(region.results.values())) for region in regions}

    def run(
        self, known: dict[Value, Any], sizes: Mapping[Symbol, int], watch: Watch | None = None
    ) -> list[Array]:
        def run_region(control: Value, region: Region, arguments: Arrays) -> Arrays:
            bound = {x: arguments[label] for label, x in region.parameters.items()}
            inner = watch.inside(control, region, arguments) if watch else None
            results = self._regions[region].run(bound, sizes, inner)
            return dict(zip(without_statements(region.results), results, strict=True))

        if self._has_statements:
            sizes = dict(sizes)
        for value in self.order:
            inputs = [known[x] for x in value.inputs]
            if value.primitive is BIND_SIZE:
                count = int(inputs[0].flat[value.attributes["position"]])
                cast(dict[Symbol, int], sizes)[value.attributes["symbol"]] = count
            elif value.primitive is CHECK_SIZES:
                if not value.attributes["guard"].holds(sizes):
                    raise failure_of(value)
            elif value.primitive is RESULT:
                known[value] = inputs[0][value.attributes["label"]]
            elif value.primitive.role == "control":
                known[value] = run_control(
                    value, inputs, sizes, functools.partial(run_region, value)
                )
            else:
                known[value] = run_primitive(value, inputs, sizes)
            if watch and not value.regions and not is_statement(value):
                watch.computed(value, known[value])
            for x in value.inputs:
                if self._last_reader.get(x) is value:
                    known.pop(x, None)
        return [known[x] for x in self._outputs]


def run_primitive(value: Value, inputs: Sequence[Array], sizes: Mapping[Symbol, int]) -> Array:
    """Run a primitive's NumPy reference. Errors name the user's op."""
    attributes = {name: _concrete(each, sizes) for name, each in value.attributes.items()}
    shape, is_view = [evaluate(size, sizes) for size in value.shape], value.primitive.role == "view"
    try:
        with allocating(shape, value.dtype.itemsize, may_be_view=is_view):
            return value.compute(inputs, attributes)
    except SameDiffError as error:
        if value.blame:
            value.blame.annotate(error)
        raise


def _concrete(attribute: Any, sizes: Mapping[Symbol, int]) -> Any:
    if isinstance(attribute, SymbolicSize):
        return evaluate(attribute, sizes)
    if isinstance(attribute, tuple):
        return tuple(_concrete(each, sizes) for each in attribute)
    if isinstance(attribute, np.ndarray) and attribute.dtype == object:
        return np.array([evaluate(each, sizes) for each in attribute.flat]).reshape(attribute.shape)
    return attribute
