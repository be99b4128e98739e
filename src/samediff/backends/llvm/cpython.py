"""Functions of CPython's C API, for calls from Python and from generated code."""

from __future__ import annotations

import ctypes
import platform
from typing import Any

from samediff.core.errors import UnsupportedError


def python_name() -> str:
    """The interpreter and its version, for error messages."""
    return f"{platform.python_implementation()} {platform.python_version()}"


def python_address(name: str) -> int:
    """The address of a C API function."""
    try:
        return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    except AttributeError:
        raise UnsupportedError(
            f"{python_name()} lacks {name}, which compiled code needs; use backend='reference'"
        ) from None


def python_function(name: str, returns: Any, *takes: Any) -> Any:
    """A C API function with its own prototype, since other libraries share `ctypes.pythonapi`."""
    return ctypes.PYFUNCTYPE(returns, *takes)(python_address(name))


def make_immortal(anything: object) -> None:
    """Leak a reference, so that the object outlives the interpreter's shutdown."""
    python_function("Py_IncRef", None, ctypes.py_object)(anything)
