"""Refuses what matters only in training, where a `.fb` file cannot keep it.

ND4J's ops have no mode, and its gradients follow from the ops that are written.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.host_ops import gradients
from samediff.graph_api.custom import definition
from samediff.ir.value import Value, toposort
from samediff.ops import quantization

# Rules from these modules differ from the true derivative. Our others only compute it better.
_CUSTOM_GRADIENT_MODULES = {x.__name__ for x in (definition, gradients, quantization)}


class TrainingOnlyError(UnsupportedError):
    """A refusal that would not apply to a file for inference."""


def refuse_custom_gradient(rule: Any) -> None:
    module = str(getattr(getattr(rule, "func", rule), "__module__", ""))
    if module in _CUSTOM_GRADIENT_MODULES or not module.startswith("samediff."):
        raise TrainingOnlyError("its custom gradient")


def refuse_mode_dependence(inference: Sequence[Value], training: Sequence[Value]) -> None:
    """Raises if an op decomposes into different primitives in the two modes."""
    if list(_primitives(inference)) != list(_primitives(training)):
        raise TrainingOnlyError("what it does in training")


def _primitives(results: Sequence[Value]) -> Iterator[str]:
    for value in toposort(results):
        yield value.primitive.name
        for region in value.regions:
            yield from _primitives(list(region.results.values()))
