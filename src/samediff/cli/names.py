"""The names of columns and classes that a trained model keeps in its metadata."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from samediff import SameDiff
from samediff.core.errors import FormatError
from samediff.training.records import JSON_ERRORS

KEY = "samediff.names"


@dataclass(frozen=True)
class Classes:
    """What the scores along a value's last axis stand for."""

    names: list[str]
    # For a single score: above this, it means the second class.
    threshold: float | None = None


@dataclass
class Names:
    # The columns that fill each placeholder, in order.
    columns: dict[str, list[str]] = field(default_factory=dict)
    # The label columns. Not keyed by placeholder: each loss has its own, and ONNX files have none.
    labels: list[str] = field(default_factory=list)
    # Keyed by the name of each Variable that holds class scores.
    classes: dict[str, Classes] = field(default_factory=dict)

    @classmethod
    def of(cls, sd: SameDiff) -> Names:
        """The names stored in a model, without those of Variables that an edit has removed."""
        if KEY not in sd.metadata:
            return cls()
        try:
            entry = json.loads(sd.metadata[KEY])
            return cls(
                _kept(sd, entry["columns"], _strings),
                _strings(entry["labels"]),
                _kept(sd, entry["classes"], _classes),
            )
        except JSON_ERRORS:
            raise FormatError(
                f"the model's metadata entry {KEY!r} is damaged; "
                "samediff convert with --drop-names saves a copy without it"
            ) from None

    def store(self, sd: SameDiff) -> None:
        if self != Names():
            sd.metadata[KEY] = json.dumps(asdict(self))


def _kept(sd: SameDiff, entries: Any, read: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: read(entry) for name, entry in entries.items() if name in sd}


def _strings(entry: Any) -> list[str]:
    if not (isinstance(entry, list) and all(isinstance(x, str) for x in entry)):
        raise TypeError
    return entry


def _classes(entry: Any) -> Classes:
    threshold = entry["threshold"]
    return Classes(_strings(entry["names"]), None if threshold is None else float(threshold))
