"""Refuses what matters only in training, where a `.fb` file cannot keep it.

Upstream's ops have no mode, and its gradients follow from the ops that are written.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.host_ops import gradients
from samediff.graph_api.custom import definition
from samediff.ir.value import Value, toposort
from samediff.ops import quantization

# The package's other rules are derivatives in a more accurate form.
_NO_DERIVATIVES = {x.__name__ for x in (definition, gradients, quantization)}


class TrainingOnlyError(UnsupportedError):
    """A file for inference would not need this."""


def refuse_custom_gradient(rule: Any) -> None:
    module = str(getattr(getattr(rule, "func", rule), "__module__", ""))
    if module in _NO_DERIVATIVES or not module.startswith("samediff."):
        raise TrainingOnlyError("its custom gradient")


def refuse_two_modes(inference: Sequence[Value], training: Sequence[Value]) -> None:
    """Each is the expansion of one op."""
    if list(_primitives(inference)) != list(_primitives(training)):
        raise TrainingOnlyError("what it does in training")


def _primitives(results: Sequence[Value]) -> Iterator[str]:
    for value in toposort(results):
        yield value.primitive.name
        for region in value.regions:
            yield from _primitives(list(region.results.values()))
