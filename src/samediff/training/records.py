"""Dataclasses that are stored as JSON: a dict of their fields, with the class name as "type"."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, Self

from samediff.core.errors import ArgumentError, suggestion

TYPES: dict[str, type[Record]] = {}
# What reading JSON text may raise, if it is damaged or has another structure than expected.
JSON_ERRORS = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


@dataclasses.dataclass(frozen=True)
class Record:
    def __init_subclass__(cls) -> None:
        TYPES[cls.__name__] = cls

    def to_json(self) -> dict[str, Any]:
        """Convert to JSON data.

        Returns:
            A dict of plain data, from which `from_json` makes an equal object.
        """
        fields = {x.name: _encoded(getattr(self, x.name)) for x in dataclasses.fields(self)}
        return {"type": type(self).__name__, **fields}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild an object from JSON data.

        Args:
            data: A dict from `to_json`, of this class or a subclass.

        Returns:
            The object.

        Raises:
            ArgumentError: The type is unknown, or the fields do not fit it.
        """
        if not isinstance(data, Mapping):
            raise ArgumentError(f"a {cls.__name__} is stored as a mapping, got {data!r}")
        name = str(data.get("type", cls.__name__))
        kind = TYPES.get(name)
        if kind is None or not issubclass(kind, cls):
            known = [each for each, x in TYPES.items() if issubclass(x, cls)]
            raise ArgumentError(f"no {cls.__name__} is named {name!r}{suggestion(name, known)}")
        fields = {key: _decoded(item) for key, item in data.items() if key != "type"}
        try:
            return kind(**fields)
        except ArgumentError:
            raise
        except TypeError as error:
            raise ArgumentError(f"the fields {list(fields)} do not fit {name}: {error}") from None

    def _set(self, field: str, value: object) -> None:
        object.__setattr__(self, field, value)

    def _refusal(self, field: str, wanted: str) -> ArgumentError:
        got = getattr(self, field)
        return ArgumentError(f"{type(self).__name__}: {field} must be {wanted}, got {got!r}")

    def _require_numbers(self, *fields: str, least: float = 0, below: float = math.inf) -> None:
        for field in fields:
            value = getattr(self, field)
            if not (is_number(value) and least <= value < below):
                lower = f", at least {least}" if least > -math.inf else ""
                upper = f" and below {below}" if below < math.inf else ""
                raise self._refusal(field, f"a finite number{lower}{upper}")
            self._set(field, float(value))

    def _require_limits(self, *fields: str) -> None:
        for field in fields:
            if getattr(self, field) is not None:
                self._require_numbers(field)
                if not getattr(self, field):
                    raise self._refusal(field, "positive, or None for no clipping")

    def _require_tuple(self, field: str, kind: Any, wanted: str) -> None:
        """One item, or None for none, becomes a tuple too."""
        given = () if getattr(self, field) is None else getattr(self, field)
        items = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        if not all(isinstance(each, kind) for each in items):
            raise self._refusal(field, wanted)
        self._set(field, tuple(items))

    def _require_counts(self, *fields: str, least: int = 1) -> None:
        for field in fields:
            value = getattr(self, field)
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise self._refusal(field, f"an integer, at least {least}")
            self._set(field, int(value))


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _encoded(item: Any) -> Any:
    if isinstance(item, Record):
        return item.to_json()
    if isinstance(item, Mapping):
        return {str(key): _encoded(each) for key, each in item.items()}
    return list(map(_encoded, item)) if isinstance(item, list | tuple) else item


def _decoded(item: Any) -> Any:
    if isinstance(item, Mapping) and "type" in item:
        return Record.from_json(item)
    return tuple(map(_decoded, item)) if isinstance(item, list | tuple) else item
