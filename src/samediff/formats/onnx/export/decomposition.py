"""Decomposes a graph into primitives that are valid for all sizes, without guards.

Where ONNX has an operator for a whole op, such as Conv, that operator gives the op's result. The
op's primitives are kept beside it, for gradients.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.core.dtypes import COMPLEX, INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.export.symbols import Broadcasts
from samediff.formats.native.operations import defaults_of
from samediff.formats.onnx.export.builder import Refusal
from samediff.formats.onnx.export.calls import operator
from samediff.formats.onnx.export.operators import WRITERS
from samediff.formats.onnx.export.operators.seeds import random_key
from samediff.formats.onnx.export.training import TrainingBehaviour
from samediff.graph.graph import Definition, Node, Tensor
from samediff.graph_api import control_ops
from samediff.ir.value import Blame, Gradients, Value, is_foldable, next_serial
from samediff.primitives.randomness import keyed_by
from samediff.shapes import sizes
from samediff.shapes.shape_env import ExportEnv
from samediff.shapes.sizes import Symbol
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
    """Raised when an op's writer has no operator for these arguments."""


class Decomposition:
    """The primitives of one export, and the sources of their symbolic sizes."""

    def __init__(self, training: TrainingBehaviour | None) -> None:
        # None in a file that is only for inference.
        self._training = training
        self.broadcasts = Broadcasts()
        self.env = ExportEnv(self.broadcasts)
        # The values that stand for placeholders and weights.
        self.leaves: dict[Tensor, Value] = {}
        self.refusals: list[Refusal] = []
        # The root random key, drawn by the runtime. Each op derives its key from it as usual.
        self.key = random_key()
        # For a size symbol, a value and an axis from which it can be read.
        self.axes: dict[Symbol, tuple[Value, int]] = {}
        # Operators have no batching rules, so the body of a `vmap` is written as primitives.
        self._is_in_vmap = False

    def decompose_outputs(self, outputs: Sequence[Tensor]) -> list[Value]:
        """The values of these tensors. `env` must be active."""
        with decomposing_with(self._decompose_node), keyed_by(lambda: self.key):
            values = decompose(outputs, self.leaf)
        # Pruned together, so that a loop which gives both a size and a result is not duplicated.
        pruned = eliminate_dead_results([*values, *self.env.statements])
        self.env.statements = pruned[len(values) :]
        return pruned[: len(values)]

    def leaf(self, tensor: Tensor) -> Value:
        """The value of a placeholder, a weight or a constant."""
        is_fixed = tensor.kind == "constant" and tensor not in tensor.graph.step_updates
        if tensor.array is not None and tensor.type.dtype in COMPLEX:
            return p.from_parts(*p.parts(p.constant(tensor.array)))
        if tensor.array is not None and is_fixed and is_foldable(tensor.array.shape):
            self.leaves[tensor] = p.constant(tensor.array)
        if tensor not in self.leaves:
            assert tensor.type.shape is not None
            self.leaves[tensor] = p.parameter(tensor.type.dtype, tensor.type.shape)
            self._record_size_sources(self.leaves[tensor])
        return self.leaves[tensor]

    def _record_size_sources(self, value: Value) -> None:
        for axis, size in enumerate(value.shape):
            if isinstance(symbol := sizes.as_atom(size), Symbol):
                self.axes.setdefault(symbol, (p.real(value), axis))

    def _decompose_node(self, node: Node, inputs: Sequence[Value]) -> Results:
        start, training = next_serial(), self._training
        if training is None:
            return self._for_inference(node, inputs)
        blame, writer = Blame(node.definition.name, node.origin, node), training.writer(node)
        results = decompose_node(node, inputs) if writer else self._for_inference(node, inputs)
        try:
            if writer and self._is_in_vmap:
                raise UnsupportedError("within vmap, what it does in training would be lost")
            if writer:
                with blame.active():
                    results = _annotated(writer, node, inputs, results)
            training.check(node, results, start)
        except UnsupportedError as error:
            self.refusals.append(Refusal(error.cause, blame))
        return results

    def _for_inference(self, node: Node, inputs: Sequence[Value]) -> Results:
        blame, start = Blame(node.definition.name, node.origin, node), next_serial()
        outer, self.env.guessed = self.env.guessed, False
        was_in_vmap = self._is_in_vmap
        self._is_in_vmap |= node.definition is control_ops.vmap.definition
        try:
            results = decompose_node(node, inputs)
        finally:
            self._is_in_vmap = was_in_vmap
            guessed, self.env.guessed = self.env.guessed, outer
            if guessed:
                self.refusals.append(Refusal(_GUESSED, blame))
        for value in as_tuple(results):
            self._record_size_sources(value)
        writer = WRITERS.get(node.definition)
        computed = {x for x in as_tuple(results) if x.serial > start and x.known_value is None}
        if writer is None or guessed or not computed or was_in_vmap:
            return results
        with blame.active():
            try:
                written = _call_writer(writer, node, inputs, results)
            except _DeclinedError:
                return results
            finally:
                guessed, self.env.guessed = self.env.guessed, outer
            if guessed:
                return results
            pairs = list(zip(as_tuple(written), as_tuple(results), strict=True))
            replaced = tuple(
                _with_gradient_of(new, old) if old in computed else old for new, old in pairs
            )
            for pair in pairs:
                self._read_sizes_from(*pair, start)
        return replaced if isinstance(results, tuple) else replaced[0]

    def _read_sizes_from(self, written: Value, decomposed: Value, since: int) -> None:
        """A size that depends on data is read from the operator's result, not computed again."""
        pairs = enumerate(zip(written.shape, decomposed.shape, strict=True))
        axes = {sizes.as_atom(size): axis for axis, (own, size) in pairs if own != size}
        statements = self.env.statements
        for number, old in enumerate(statements if axes else ()):
            if old.serial > since and (symbol := old.attributes["symbol"]) in axes:
                shape = operator("Shape", [written], INT64, (written.ndim,))
                statements[number] = old.with_inputs([shape])
                statements[number].attributes = {"symbol": symbol, "position": axes[symbol]}


def _call_writer(
    writer: Callable[..., Any], node: Node, inputs: Sequence[Value], results: Results
) -> Results:
    def write(**arguments: Any) -> Any:
        written = writer(results, **defaults_of(node.definition) | arguments)
        if written is None:
            raise _DeclinedError
        return written

    return call_definition(Definition(node.definition.name, write), node.arguments, inputs)


def _annotated(
    writer: Callable[..., Any], node: Node, inputs: Sequence[Value], results: Results
) -> Results:
    """Replaces the first result by an annotated operator, even if the op is an identity."""
    try:
        written = as_tuple(_call_writer(writer, node, inputs, results))[0]
    except _DeclinedError:
        return results
    first, *others = as_tuple(results)
    replaced = _with_gradient_of(written, p.identity(first))
    return (replaced, *others) if isinstance(results, tuple) else replaced


def through_decomposition(grad: Value, out: Value, decomposed: Value) -> Gradients:
    """The VJP rule of `_with_gradient_of`, by which the emitter also recognises it."""
    return (grad,)


def _with_gradient_of(written: Value, decomposed: Value) -> Value:
    """The operator's result, differentiated through the op's primitives."""
    dtype, shape = decomposed.dtype, decomposed.shape
    assert (written.dtype, written.ndim) == (dtype, len(shape)), (written, decomposed)
    return Value(p.CUSTOM_VJP, (written, decomposed), dtype, shape, {"rule": through_decomposition})
