"""Refuses what matters only in training, where a `.fb` file cannot keep it.

ND4J's ops have no mode, and its gradients follow from the ops that are written.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.host_ops import gradients
from samediff.ir.traversal import walk
from samediff.ir.value import Value
from samediff.ops import quantization
from samediff.primitives.markers import UsersRule

# Rules from these modules differ from the true derivative. Our others only compute it better.
_CUSTOM_GRADIENT_MODULES = {x.__name__ for x in (gradients, quantization)}


class TrainingOnlyError(UnsupportedError):
    """A refusal that would not apply to a file for inference."""


def refuse_custom_gradient(rule: Any) -> None:
    module = str(getattr(getattr(rule, "func", rule), "__module__", ""))
    if (
        isinstance(rule, UsersRule)
        or module in _CUSTOM_GRADIENT_MODULES
        or not module.startswith("samediff.")
    ):
        raise TrainingOnlyError("its custom gradient")


def refuse_mode_dependence(inference: Sequence[Value], training: Sequence[Value]) -> None:
    """Raises if an op decomposes into different primitives in the two modes."""
    if [x.primitive.name for x in walk(inference)] != [x.primitive.name for x in walk(training)]:
        raise TrainingOnlyError("what it does in training")
