"""Replaces each complex value that is left after tracing with a real one that has a last axis of 2.

    %0: complex64[n] = parameter                %0: float32[n, 2] = parameter
    %1: float32[n] = real %0        becomes     %1: float32[n] = %0[:, 0]
    %2: complex64[n] = complex %1 %1            %2: float32[n, 2] = concat %1 %1

Arithmetic is already on the parts, so what is left are feeds, weights, results, the operands of
branches and loops, and host steps. Pairs are laid out as NumPy's complex arrays are.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, Array, DType, real_type
from samediff.ir.regions import RESULT
from samediff.ir.value import Primitive, Region, UnregisteredPrimitive, Value, toposort
from samediff.primitives.complex_parts import FROM_PARTS, IMAG, REAL, from_pairs, to_pairs

_MARKERS = p.IDENTITY, p.STOP_GRADIENT, p.CUSTOM_VJP


def viewed_as_pairs(array: Array) -> Array:
    return array[..., None].view(real_type(array.dtype))


def viewed_as_complex(pairs: Array, dtype: DType) -> Array:
    return np.ascontiguousarray(pairs).view(dtype)[..., 0]


class PairRewriter:
    """Rewrites the values of one program, all of them, so that they keep their order."""

    def __init__(self) -> None:
        # A complex value maps to its pairs, or to a `complex` of parts that need not be stored.
        self._new: dict[Value, Value] = {}
        self._pairs: dict[Value, Value] = {}

    def values(self, values: Iterable[Value]) -> tuple[Value, ...]:
        values = tuple(values)
        for value in toposort(values):
            if value not in self._new:
                with value.blame.active() if value.blame else nullcontext():
                    self._new[value] = self._rewritten(value)
        return tuple(map(self._real, values))

    def _real(self, value: Value) -> Value:
        new = self._new[value]
        if new.primitive is not FROM_PARTS:
            return new
        if new not in self._pairs:
            with value.blame.active() if value.blame else nullcontext():
                self._pairs[new] = to_pairs(new)
        return self._pairs[new]

    def _rewritten(self, value: Value) -> Value:
        primitive, is_complex = value.primitive, value.dtype in COMPLEX
        if primitive in _MARKERS:
            return self._new[value.inputs[0]]
        if primitive in (REAL, IMAG):
            z = self._new[value.inputs[0]]
            part = (z if z.primitive is FROM_PARTS else from_pairs(z)).inputs[primitive is IMAG]
            return p.respell(part, value.shape)
        if primitive is p.PARAMETER and not is_complex:
            return value
        if primitive is p.CONSTANT and is_complex:
            return p.from_parts(*p.parts(value))
        inputs = list(map(self._real, value.inputs))
        if value.regions:
            return value.with_regions(map(self._region, value.regions), inputs)
        new = value.with_inputs(inputs)
        if primitive is FROM_PARTS:
            return new
        if is_complex:
            new.dtype, new.shape = real_type(value.dtype), (*value.shape, 2)
        if primitive is RESULT and is_complex and _is_ragged(value):
            shape, new.shape = new.shape, (new.size,)
            return p.respell(new, shape)
        if primitive.role == "other" and any(x.dtype in COMPLEX for x in (value, *value.inputs)):
            new.primitive = _on_pairs(value)
        return new

    def _region(self, region: Region) -> Region:
        inner = PairRewriter()
        parameters, results = (
            dict(zip(each, inner.values(each.values()), strict=True))
            for each in (region.parameters, region.results)
        )
        return Region(parameters, results)


def _is_ragged(result: Value) -> bool:
    """Whether it is a loop's stacked result that is one flat vector."""
    return result.attributes["label"] in result.inputs[0].attributes.get("ragged", ())


def _on_pairs(step: Value) -> Primitive:
    """A host step that sees complex arrays, where the program holds pairs."""

    def reference(*arrays: Array, **attributes: Any) -> Array:
        operands = [
            viewed_as_complex(array, x.dtype) if x.dtype in COMPLEX else array
            for array, x in zip(arrays, step.inputs, strict=True)
        ]
        result = step.compute(operands, attributes)
        return viewed_as_pairs(result) if step.dtype in COMPLEX else result

    return UnregisteredPrimitive(step.primitive.name, "other", reference, None)
