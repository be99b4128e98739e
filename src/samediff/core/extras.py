"""Imports what the `plot` extra installs."""

from __future__ import annotations

import importlib
from typing import Any

from samediff.core.errors import UnsupportedError


def plot_module(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UnsupportedError(
            f"{purpose} needs {name.partition('.')[0]}: pip install 'samediff[plot]'"
        ) from error
