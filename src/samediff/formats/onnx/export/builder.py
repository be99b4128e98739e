"""An ONNX graph under construction. Names are given last, once what is unused has been dropped."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, INT64, STRING, Array, DType, name_of
from samediff.formats.onnx.export.calls import opset
from samediff.formats.onnx.export.dtype_legalisation import running_types
from samediff.formats.onnx.tensors import code_of
from samediff.graph.graph import DeclaredShape
from samediff.ir.value import Blame, current_blame

# Equal nodes of these operators give different results.
_DRAWING = ("Random", "Multinomial", "Bernoulli", "Dropout")


@dataclass(eq=False)
class Term:
    """A tensor of the ONNX graph: an input, an initializer or the result of a step."""

    dtype: DType
    step: Step | None = None
    array: Array | None = None
    # The name that it has in the user's graph.
    name: str | None = None
    is_parameter: bool | None = None


@dataclass(frozen=True)
class Refusal:
    """Why something cannot be written, and the opset that could, if there is one."""

    reason: str
    blame: Blame | None
    opset: int | None = None


@dataclass(eq=False)
class Step:
    """An ONNX node. One with a refusal stands in for what is missing, and matters only if used."""

    operator: str
    inputs: Sequence[Term | None]
    attributes: Mapping[str, Any]
    blame: Blame | None
    refusal: Refusal | None = None
    outputs: list[Term] = field(default_factory=list)

    @property
    def bodies(self) -> list[Builder]:
        return [x for x in self.attributes.values() if isinstance(x, Builder)]


class Builder:
    """One graph or sub-graph. Equal steps are made once."""

    def __init__(self, outer: Builder | None = None) -> None:
        self.inputs: dict[Term, DeclaredShape] = {}
        self.outputs: dict[Term, DeclaredShape] = {}
        self.steps: list[Step] = []
        self._made: ChainMap[Hashable, Step] = outer._made.new_child() if outer else ChainMap()
        self._constants: dict[Hashable, Term] = outer._constants if outer else {}

    def add_input(self, dtype: DType, shape: DeclaredShape, name: str | None = None) -> Term:
        term = Term(dtype, name=name)
        self.inputs[term] = shape
        return term

    def add_output(self, term: Term, shape: DeclaredShape, name: str | None = None) -> None:
        """A sub-graph must make each result itself, and a result of the model needs its name."""
        if name is None or term.name != name or term in self.outputs:
            term = self._append(Step("Identity", [term], {}, None), [term.dtype]).outputs[0]
            term.name = name
        self.outputs[term] = shape

    def constant(self, contents: Any, dtype: DType = INT64) -> Term:
        array = np.asarray(contents, dtype)
        key = (dtype, array.shape, tuple(array.flat) if dtype == STRING else array.tobytes())
        return self._constants.setdefault(key, Term(dtype, array=array))

    def cast(self, x: Term, dtype: DType) -> Term:
        if x.dtype == dtype:
            return x
        if x.array is not None and x.name is None:
            return self.constant(x.array.astype(dtype), dtype)
        return self.call("Cast", [x], [dtype], to=code_of(dtype))[0]

    def op(self, name: str, /, *inputs: Term, **attributes: Any) -> Term:
        """The one result of an operator that compares, or keeps the dtype of its last input."""
        dtype = BOOL if name in ("Equal", "Less") else inputs[-1 if name == "Where" else 0].dtype
        return self.call(name, inputs, [dtype], **attributes)[0]

    def call(
        self,
        name: str,
        inputs: Sequence[Term | None],
        dtypes: Sequence[DType],
        /,
        **attributes: Any,
    ) -> list[Term]:
        """The results of an operator, computed in a wider dtype where onnxruntime needs that."""
        given = tuple(None if x is None else x.dtype for x in inputs)
        settings = frozenset(attributes) - {"doc_string"}
        found = running_types(name, given, tuple(dtypes), settings, opset())
        needed = found and found.opset
        if needed and name.startswith("Scatter") and attributes.get("reduction") in ("max", "min"):
            needed = max(needed, 18)
        if found is None or needed != opset():
            listed = " and ".join(dict.fromkeys(map(name_of, dtypes)))
            reason = (
                f"it needs {name} of opset {needed}"
                if needed
                else f"{name} cannot give {listed} here"
            )
            return self.refuse(Refusal(reason, current_blame(), needed), inputs, dtypes)
        inputs = [x and self.cast(x, wide) for x, wide in zip(inputs, found.inputs, strict=True)]
        wide = found.outputs
        key = (name, *inputs, *wide, *map(_hashable, attributes.items()))
        if key not in self._made or name.startswith(_DRAWING):
            self._made[key] = self._append(Step(name, inputs, attributes, current_blame()), wide)
        return list(map(self.cast, self._made[key].outputs, dtypes))

    def refuse(
        self, refusal: Refusal, inputs: Sequence[Term | None], dtypes: Sequence[DType]
    ) -> list[Term]:
        return self._append(Step("", inputs, {}, refusal.blame, refusal), dtypes).outputs

    def _append(self, step: Step, dtypes: Sequence[DType]) -> Step:
        step.outputs = [Term(dtype, step) for dtype in dtypes]
        self.steps.append(step)
        return step

    def drop_unused(self, used: set[Term]) -> None:
        """Keep the steps that the outputs need, and add what those read to `used`."""
        used.update(self.outputs)
        kept = []
        for step in reversed(self.steps):
            if not used.isdisjoint(step.outputs):
                kept.append(step)
                used.update(filter(None, step.inputs))
                for body in step.bodies:
                    body.drop_unused(used)
        self.steps = kept[::-1]

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.all_steps()


def _hashable(attribute: tuple[str, Any]) -> Hashable:
    name, item = attribute
    if isinstance(item, np.ndarray):
        return name, item.dtype, item.shape, item.tobytes()
    return name, item if isinstance(item, Builder) else repr(item)
