"""Back ends turn a program of primitives into something that runs."""

from __future__ import annotations

import functools
from collections.abc import Callable

from samediff.backends.executable import Device, Executable
from samediff.backends.type_legalisation import compile_legalised
from samediff.core import settings
from samediff.core.errors import UnknownNameError
from samediff.ir.program import Program

__all__ = ["Executable", "cache_key", "compiler_for", "gpus_needed", "open_device", "resolve"]

_NAMES = ("cpu", "cuda", "reference")


def resolve(name: str | None) -> str:
    """Check a back end's name and return it. None means the default back end."""
    chosen = settings.default_backend() if name is None else name
    if chosen not in _NAMES:
        raise UnknownNameError(f"there is no back end {chosen!r}; choose from {', '.join(_NAMES)}")
    return chosen


def gpus_needed(name: str) -> int:
    """How many GPUs a process needs for this back end. Asking does not need one."""
    return int(name == "cuda")


def open_device(name: str) -> Device | None:
    """The back end's device, or None if it computes in host memory.

    Raises `DeviceError` if this machine cannot run the back end.
    """
    if name == "cuda":
        from samediff.backends.cuda.arrays import CudaDevice

        return CudaDevice()
    return None


def cache_key(name: str) -> str | None:
    """What the back end compiles for, or None if its executables cannot be cached on disk."""
    if name != "cpu":
        return None
    from samediff.backends.llvm.target import host

    return str(host())


def compiler_for(name: str) -> Callable[[Program], Executable]:
    """The back end's compiler. It is imported on first use, since LLVM takes a while to load."""
    if name == "reference":
        from samediff.backends.reference.executable import ReferenceExecutable

        return ReferenceExecutable
    if name == "cuda":
        from samediff.backends.cuda.executable import CudaExecutable

        return functools.partial(compile_legalised, CudaExecutable)
    from samediff.backends.cpu.executable import CpuExecutable

    return functools.partial(compile_legalised, CpuExecutable)
