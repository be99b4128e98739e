"""Typed access to the settings of a model file, which may hold anything."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats import sniffing

# Far above any model's. They bound what a damaged number can make us allocate or loop over.
MAX_LAYERS, MAX_HEAD_SIZE = 2**12, 2**14


@dataclass(frozen=True)
class Settings:
    """A setting that is null counts as absent. Without a default, an absent one is an error."""

    file: Path
    values: Mapping[str, Any]
    # What errors put before a key.
    prefix: str = ""

    @classmethod
    def of_json(cls, file: Path) -> Settings:
        content = file.read_bytes()
        try:
            values = json.loads(content)
        except ValueError as error:
            found = sniffing.failed_download(content) or f"damaged or cut short: {error}"
            raise FormatError(f"{file} is {found}") from None
        if not isinstance(values, dict):
            raise FormatError(f"{file} must hold a JSON object")
        return cls(file, values)

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self.values[key] if key in self else default

    def with_defaults(self, defaults: Mapping[str, Any]) -> Settings:
        return Settings(self.file, {**defaults, **self.values}, self.prefix)

    def section(self, key: str) -> Settings:
        if not isinstance(values := self.get(key, {}), dict):
            raise self.invalid(key, "a JSON object")
        return Settings(self.file, values, f"{self.prefix}{key}.")

    def text(self, key: str, default: str | None = None) -> str:
        if not isinstance(value := self.get(key, default), str):
            raise self.invalid(key, "a string")
        return value

    def count(self, key: str, default: int | None = None, most: int = 2**31) -> int:
        if type(value := self.get(key, default)) is not int or not 1 <= value <= most:
            raise self.invalid(key, f"an integer from 1 to {most:,}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        if not _is_positive(value := self.get(key, default)):
            raise self.invalid(key, "a positive number")
        return float(value)

    def numbers(self, key: str, length: int) -> list[float]:
        values = self.get(key)
        if not (
            isinstance(values, list) and len(values) == length and all(map(_is_positive, values))
        ):
            raise self.invalid(key, f"a list of {length} positive numbers")
        return values

    def optional_count(self, key: str) -> int | None:
        """None if the setting is absent or 0."""
        return self.count(key) if self.get(key) else None

    def optional_number(self, key: str) -> float | None:
        """None if the setting is absent or 0."""
        return self.number(key) if self.get(key) else None

    def require_neutral(self, neutral: Mapping[str, Any]) -> None:
        """Refuse the settings that we do not follow, unless they have the value of no effect."""
        for key, value in neutral.items():
            if self.get(key, value) != value:
                raise self.unsupported(key)

    def invalid(self, key: str, expected: str) -> FormatError:
        if key not in self:
            return FormatError(f"{self.file} lacks {self.prefix}{key}")
        return FormatError(f"{self._shown(key)}, but it must be {expected}")

    def unsupported(self, key: str, advice: str = "") -> UnsupportedError:
        return UnsupportedError(
            f"{self._shown(key)}, which is not supported{advice and '; '}{advice}"
        )

    def _shown(self, key: str) -> str:
        return f"{self.file} has {self.prefix}{key} = {reprlib.repr(self.values.get(key))}"


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 1e-30 < value < 1e30
