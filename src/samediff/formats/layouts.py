"""Checks that JSON from a file has the structure that its reader relies on."""

from __future__ import annotations

import reprlib
from typing import Any

from samediff.core.errors import FormatError


def check_layout(item: Any, layout: Any, where: str) -> None:
    """Raise FormatError unless `item` fits `layout`: a type, a union of types, or one of these:

    `[x]`, a list of any length; `(x, y)`, a list of that length; `{str: x}`, a map with any keys;
    `{"a": x, "b?": y}`, a map that has "a", and may have "b" or hold null there.
    """
    kind = (
        list if isinstance(layout, list | tuple) else dict if isinstance(layout, dict) else layout
    )
    fits = isinstance(item, kind)
    if not fits or (isinstance(layout, tuple) and len(item) != len(layout)):
        raise FormatError(f"{where} cannot be {reprlib.repr(item)}")
    if isinstance(layout, list | tuple):
        for position, each in enumerate(item):
            check_layout(each, layout[position % len(layout)], where)
    elif isinstance(layout, dict) and str in layout:
        for key, each in item.items():
            check_layout(each, layout[str], key)
    elif isinstance(layout, dict):
        for field, inner in layout.items():
            key = field.removesuffix("?")
            if key == field and key not in item:
                raise FormatError(f"{key!r} is missing from {where}")
            if key == field or item.get(key) is not None:
                check_layout(item[key], inner, key)
