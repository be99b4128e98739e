"""What changed in training between versions of Keras, and how a file names Keras's objects."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.keras.files import KerasFile
from samediff.formats.node import MISSING, SourceNode
from samediff.graph.graph import Graph

# `keras.config.epsilon()`, which a file does not hold.
EPSILON = 1e-7


@dataclass(frozen=True)
class Dialect:
    version: tuple[int, ...]
    # Keras 1 to 2.3, as opposed to the tf.keras of the same years.
    is_standalone: bool

    @classmethod
    def of(cls, file: KerasFile) -> Dialect:
        patch = re.match(r"\d+\.\d+\.(\d{1,4})", file.version_text)
        version = *file.version, int(patch[1]) if patch else 0
        return cls(version, file.version < (2, 4) and "-tf" not in file.version_text)

    @property
    def is_keras_3(self) -> bool:
        return self.version >= (3, 0)

    @property
    def has_older_losses(self) -> bool:
        """Whether losses are plain functions, from before Keras 2.3 took over tf.keras's."""
        return self.is_standalone and self.version < (2, 3)

    @property
    def sorts_weights(self) -> bool:
        """Whether the optimiser has the weights in the order of their names."""
        return self.version < (2, 0, 6)

    @property
    def averages_unmasked(self) -> bool:
        """Whether a loss is the mean over the steps that are not masked, rather than over all."""
        return self.has_older_losses or self.version >= (2, 11)

    @property
    def averages_activity(self) -> bool:
        """Whether an activity regulariser's penalty is divided by the batch size."""
        return self.version >= (3, 14) if self.is_keras_3 else not self.is_standalone


class KerasObject(SourceNode):
    """A loss, an optimiser or the like. `op_type` is its class or function, if it is Keras's."""

    def __init__(self, graph: Graph, entry: Any, values: Iterable[Any] = ()) -> None:
        name, self.config = _name_and_config(entry)
        # A user's class is qualified, so that it is never taken for Keras's of the same name.
        kind = name if _is_built_in(entry) else f"{entry['module'] or '__main__'}.{name}"
        super().__init__(graph, name, kind, values, self.config)
        self.ignore("name")

    def _attribute(self, name: str) -> Any:
        return MISSING if self.config.get(name) is None else self.config[name]


def is_object(entry: Any) -> bool:
    return isinstance(entry, dict) and "class_name" in entry and "config" in entry


def _name_and_config(entry: Any) -> tuple[str, Mapping[str, Any]]:
    match entry:
        case str(name) | {"class_name": "function", "config": str(name)}:
            return name, {}
        case {"class_name": str(name), "config": dict(config)}:
            return name, config
        case {"name": str(name)}:  # Keras 1
            return name, entry
    raise FormatError(f"{entry!r} is no object of Keras")


def _is_built_in(entry: Any) -> bool:
    module = entry.get("module", "keras") if isinstance(entry, dict) else "keras"
    # tf.keras says "builtins" for any function.
    return bool(re.fullmatch(r"builtins|(tf_)?keras(\..*)?", str(module)))
