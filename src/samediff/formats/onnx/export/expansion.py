"""Expands a graph for all sizes at once: without guards, and with whole operators where any fit."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.core.dtypes import INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.onnx.export.builder import Refusal
from samediff.formats.onnx.export.operators import WRITERS
from samediff.formats.onnx.export.operators.seeds import random_key
from samediff.formats.onnx.export.training import TrainingBehaviour
from samediff.graph.graph import Definition, Node, Tensor
from samediff.ir.value import Blame, Gradients, Value, is_tracked, next_serial
from samediff.primitives.randomness import keyed_by
from samediff.shapes import sizes
from samediff.shapes.shape_env import ExportEnv
from samediff.shapes.sizes import Size, Symbol
from samediff.tracing.decompose import (
    Results,
    as_tuple,
    call_definition,
    decompose,
    decompose_node,
    decomposing_with,
)

_GUESSED = "a rank, an axis, a step or a count depends on data or on a size that is not fixed"


class _DeclinedError(Exception):
    """Leaves a definition whose writer has no operator for these arguments."""


class Expansion:
    """The primitives of one export, and where the sizes in their shapes come from."""

    def __init__(self, training: TrainingBehaviour | None) -> None:
        # None in a file that is only for inference.
        self._training = training
        self.env = ExportEnv(self)
        # The values that stand for placeholders and weights.
        self.leaves: dict[Tensor, Value] = {}
        self.refusals: list[Refusal] = []
        # From the runtime's own generator. All draws follow from it as they do here.
        self.key = random_key()
        # Symbols that stand for an integer scalar, for an axis, and for broadcast sizes.
        self.counts: dict[Symbol, Value] = {}
        self.axes: dict[Symbol, tuple[Value, int]] = {}
        self.joined: dict[Symbol, tuple[Size, ...]] = {}
        self._joins: dict[frozenset[Size], Symbol] = {}

    def expand(self, outputs: Sequence[Tensor]) -> list[Value]:
        """Call it while `env` are active."""
        with decomposing_with(self._node), keyed_by(lambda: self.key):
            values = decompose(outputs, self.leaf)
        # Together, so that a size and a result that come from one loop still share it.
        pruned = eliminate_dead_results([*values, *self.counts.values()])
        self.counts.update(zip(list(self.counts), pruned[len(values) :], strict=True))
        return pruned[: len(values)]

    def leaf(self, tensor: Tensor) -> Value:
        is_fixed = tensor.kind == "constant" and tensor not in tensor.graph.step_updates
        if tensor.array is not None and is_fixed and is_tracked(tensor.array.shape):
            self.leaves[tensor] = p.constant(tensor.array)
        if tensor not in self.leaves:
            assert tensor.type.shape is not None
            self.leaves[tensor] = p.parameter(tensor.type.dtype, tensor.type.shape)
            self._note_axes(self.leaves[tensor])
        return self.leaves[tensor]

    def _note_axes(self, value: Value) -> None:
        for axis, size in enumerate(value.shape):
            if isinstance(symbol := sizes.as_atom(size), Symbol):
                self.axes.setdefault(symbol, (value, axis))

    def bind_symbol(self, count: Value) -> Size:
        symbol = Symbol()
        self.counts[symbol] = p.maximum(p.cast(p.reshape(count, (1,)), INT64), 0)
        return symbol.size

    def broadcast(self, a: Size, b: Size) -> Size:
        """One symbol for each set of sizes, so that joining is associative and idempotent."""
        members = tuple(dict.fromkeys((*self._members(a), *self._members(b))))
        symbol = self._joins.setdefault(frozenset(members), Symbol())
        self.joined.setdefault(symbol, members)
        return symbol.size

    def _members(self, size: Size) -> tuple[Size, ...]:
        atom = sizes.as_atom(size)
        return self.joined.get(atom, (size,)) if isinstance(atom, Symbol) else (size,)

    def _node(self, node: Node, inputs: Sequence[Value]) -> Results:
        start, training = next_serial(), self._training
        if training is None:
            return self._for_inference(node, inputs)
        blame, writer = Blame(node.definition.name, node.origin, node), training.writer(node)
        results = decompose_node(node, inputs) if writer else self._for_inference(node, inputs)
        try:
            if writer:
                with blame.active():
                    results = _annotated(writer, node, inputs, results)
            training.check(node, results, start)
        except UnsupportedError as error:
            self.refusals.append(Refusal(error.cause, blame))
        return results

    def _for_inference(self, node: Node, inputs: Sequence[Value]) -> Results:
        blame, start = Blame(node.definition.name, node.origin, node), next_serial()
        around, self.env.guessed = self.env.guessed, False
        try:
            results = decompose_node(node, inputs)
        finally:
            guessed, self.env.guessed = self.env.guessed, around
            if guessed:
                self.refusals.append(Refusal(_GUESSED, blame))
        for value in as_tuple(results):
            self._note_axes(value)
        writer = WRITERS.get(node.definition)
        computed = {x for x in as_tuple(results) if x.serial > start and x.contents is None}
        if writer is None or guessed or not computed:
            return results
        with blame.active():
            try:
                written = _written(writer, node, inputs, results)
            except _DeclinedError:
                return results
            finally:
                guessed, self.env.guessed = self.env.guessed, around
            if guessed:
                return results
            pairs = list(zip(as_tuple(written), as_tuple(results), strict=True))
            whole = tuple(_in_place_of(new, old) if old in computed else old for new, old in pairs)
            for pair in pairs:
                self._count_by_operator(*pair)
        return whole if isinstance(results, tuple) else whole[0]

    def _count_by_operator(self, written: Value, expanded: Value) -> None:
        """A size that depends on data is read from the operator's result, not computed again."""
        for own, size in zip(written.shape, expanded.shape, strict=True):
            symbol = sizes.as_atom(size)
            if own != size and isinstance(symbol, Symbol) and symbol in self.counts:
                self._note_axes(written)
                self.counts[symbol] = p.from_sizes([own])


def _written(
    writer: Callable[..., Any], node: Node, inputs: Sequence[Value], results: Results
) -> Results:
    def write(**arguments: Any) -> Any:
        written = writer(results, **_defaults(node.definition) | arguments)
        if written is None:
            raise _DeclinedError
        return written

    return call_definition(Definition(node.definition.name, write), node.arguments, inputs)


def _annotated(
    writer: Callable[..., Any], node: Node, inputs: Sequence[Value], results: Results
) -> Results:
    """The first result as an annotated operator, even where the op only passes on its input."""
    try:
        written = as_tuple(_written(writer, node, inputs, results))[0]
    except _DeclinedError:
        return results
    first, *others = as_tuple(results)
    whole = _in_place_of(written, p.identity(first))
    return (whole, *others) if isinstance(results, tuple) else whole


@functools.cache
def _defaults(definition: Definition) -> dict[str, Any]:
    parameters = inspect.signature(definition.function).parameters
    return {name: x.default for name, x in parameters.items() if x.default is not x.empty}


def through_expansion(grad: Value, out: Value, expanded: Value) -> Gradients:
    """The derivative rule that marks a whole operator."""
    return (grad,)


def _in_place_of(written: Value, expanded: Value) -> Value:
    """The whole operator's result, which is differentiated as the expansion is."""
    assert (written.dtype, written.ndim) == (expanded.dtype, expanded.ndim), (written, expanded)
    inputs = (written, expanded)
    return Value(p.CUSTOM_VJP, inputs, expanded.dtype, expanded.shape, {"rule": through_expansion})
