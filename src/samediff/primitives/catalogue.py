"""Finds primitives by name. Each registers itself when its module is first imported."""

from __future__ import annotations

import importlib
import pkgutil

from samediff import primitives
from samediff.ir.value import PRIMITIVES, Primitive


def every_primitive() -> dict[str, Primitive]:
    for module in pkgutil.walk_packages(primitives.__path__, f"{primitives.__name__}."):
        importlib.import_module(module.name)
    return PRIMITIVES


def primitive_named(name: str) -> Primitive:
    return PRIMITIVES.get(name) or every_primitive()[name]
