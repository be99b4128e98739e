"""Imports optional dependencies, and names the extra to install if one is missing."""

from __future__ import annotations

import importlib
from typing import Any

from samediff.core.errors import UnsupportedError


def extra_module(name: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs {name.partition('.')[0]}: pip install 'samediff[{extra}]'"
        ) from error


def plot_module(name: str, purpose: str) -> Any:
    return extra_module(name, purpose, "plot")
