"""Attaches a file's custom gradient rules. A rule that cannot be read raises when it is used."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from samediff.core import limits
from samediff.core.dtypes import DIFFERENTIABLE
from samediff.core.errors import LimitError, SameDiffError, UnsupportedError
from samediff.formats.dataflow import FlowNode, Outcome, Structure, Stubs, TensorList
from samediff.formats.dataflow.flatten import flatten_value, is_tainted, packed, unflatten_value
from samediff.formats.dataflow.records import with_checks
from samediff.formats.host_ops.gradients import custom_gradient, unread_gradient
from samediff.formats.tensorflow import wrappers
from samediff.formats.tensorflow.gradient_rules import Capture, Rule, rule_name
from samediff.formats.tensorflow.graph_def import graph_port
from samediff.formats.tensorflow.node import ConversionContext
from samediff.graph.graph import StaticType
from samediff.graph_api.subgraphs import Recorder
from samediff.graph_api.variable import Variable
from samediff.ops import creation

# From the cotangents of a node's outputs to those of its inputs, with None for one that has none.
_PullBack = Callable[[list[Any]], Outcome]


class CustomGradients:
    def __init__(self, context: ConversionContext) -> None:
        self._context = context
        # The forward values that rules may use, from the functions that are being converted.
        self._captured: Mapping[Capture, Any] = {}
        # The functions of the rules that are being converted.
        self.open_rules: list[str] = []

    @contextlib.contextmanager
    def capturing(self, values: Mapping[Capture, Any]) -> Iterator[None]:
        saved = self._captured
        self._captured = {**saved, **values}
        try:
            yield
        finally:
            self._captured = saved

    def attach(
        self, node: FlowNode, structure: Structure, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> Sequence[Any]:
        """The node's outputs, with its custom gradient if it has one."""
        library = self._context.library
        name, rule = rule_name(node.source), library.rules.of(node.source)
        if not name and rule is None:
            return outputs
        # IdentityN also outputs the arguments, which nothing in a function reads.
        count = len(outputs) if structure is self._context.structure else structure.counts[node]
        try:
            function = functools.partial(library.function, rule.function) if rule else None
            if wrappers.is_plain(node, structure, function):
                return outputs
            if rule is not None:
                pull_back: _PullBack = functools.partial(self._call, rule, inputs)
            elif name == "Identity":
                pull_back = Outcome
            else:
                raise UnsupportedError("the file does not hold it")
            return self._with_rule(pull_back, inputs, outputs, count)
        except LimitError:
            raise
        except SameDiffError as error:
            label = rule.function if rule and not name else name
            return _refusing(inputs, outputs, f"its rule {label!r} is not read: {error.cause}")

    def _with_rule(
        self, pull_back: _PullBack, inputs: Sequence[Any], outputs: Sequence[Any], count: int
    ) -> Sequence[Any]:
        if any(isinstance(x, TensorList) for x in (*inputs, *outputs)):
            raise UnsupportedError("it is a rule for a tensor list")
        results = {i: x for i, x in enumerate(outputs[:count]) if _is_float(x)}
        if not results:
            return outputs
        sources: list[Variable] = []

        def record(parameters: list[Variable]) -> list[Variable]:
            given = dict(zip(results, parameters, strict=True))
            cotangents = [given[i] if i in given else _zeros(x) for i, x in enumerate(outputs)]
            outcome = pull_back(cotangents)
            if len(outcome.values) != len(inputs):
                counts = len(outcome.values), len(inputs)
                raise UnsupportedError("it gives {} gradients for {} inputs".format(*counts))
            gradients = []
            for x, gradient in zip(map(_stored, inputs), outcome.values, strict=True):
                if _is_float(x) and gradient is not None:
                    if not isinstance(gradient, Variable):
                        raise UnsupportedError(f"one of its gradients is {gradient}")
                    sources.append(x)
                    gradients.append(with_checks(gradient, outcome.checks))
            return gradients

        recorder = Recorder(self._context.graph)
        types = [StaticType(x.dtype, x.tensor.type.shape) for x in results.values()]
        body = recorder.record(types, record)
        made = custom_gradient([*results.values()], sources, body, recorder.outer)
        replaced = dict(zip(results, made, strict=True))
        return [replaced.get(i, x) for i, x in enumerate(outputs)]

    def _call(self, rule: Rule, inputs: Sequence[Any], cotangents: list[Any]) -> Outcome:
        if rule.function in self.open_rules:
            raise UnsupportedError("it is recursive")
        if "other" in (rule.returned or ()):
            raise UnsupportedError("it gives a gradient that is not a dense tensor")
        limits.check_depth(len(self.open_rules) + 1)
        leading = inputs if rule.takes_inputs else ()
        arguments = [*leading, *cotangents, *map(self._value, rule.captures)]
        with self._isolated(rule) as stubs:
            outcome = self._context.call(rule.function, arguments)
        if is_tainted(stubs, outcome):
            raise UnsupportedError(f"it has ops that are not supported: {stubs.listed()}")
        if rule.returned is None:
            return outcome
        if rule.returned.count("tensor") != len(outcome.values):
            raise UnsupportedError("its results do not fit its signature")
        gradients = iter(outcome.values)
        values = [next(gradients) if x == "tensor" else None for x in rule.returned]
        return Outcome(values, outcome.checks)

    @contextlib.contextmanager
    def _isolated(self, rule: Rule) -> Iterator[Stubs]:
        """Keep a rule's unsupported ops and assignments from stopping the forward pass."""
        context = self._context
        saved = context.stubs, context.assigned
        context.stubs, context.assigned = Stubs(context.graph, saved[0].file), None
        self.open_rules.append(rule.function)
        try:
            yield context.stubs
        finally:
            self.open_rules.pop()
            context.stubs, context.assigned = saved

    def _value(self, capture: Capture) -> Any:
        if capture.function:
            value = self._captured.get(capture)
        else:
            value = self._context.source(graph_port(capture.tensor)[0])
        if value is None or self._context.stubs.any_tainted([value]):
            raise UnsupportedError(f"it uses {capture.tensor!r}, which cannot be computed first")
        return value


def _stored(x: Any) -> Any:
    """The variable behind a handle."""
    return getattr(x, "variable", x)


def _is_float(x: Any) -> TypeGuard[Variable]:
    return isinstance(x, Variable) and x.dtype in DIFFERENTIABLE


def _zeros(x: Any) -> Any:
    return creation.zeros_like(_stored(x)) if isinstance(_stored(x), Variable) else x


def _refusing(inputs: Sequence[Any], outputs: Sequence[Any], reason: str) -> list[Any]:
    """The outputs, made to raise when differentiated.

    They are tied to every float input, since a rule may give a gradient where the ops give none, as
    for a step function.
    """
    sources = [x for each in inputs for x in flatten_value(_stored(each)) if _is_float(x)]

    def marked(x: Any) -> Any:
        if isinstance(x, TensorList) and x.is_written:
            whole = replace(packed(x), scan_slices={})
            return unflatten_value(whole, map(marked, flatten_value(whole)))
        if not _is_float(x):
            return x
        return unread_gradient(x, [each for each in sources if each is not x], reason)

    return list(map(marked, outputs))
