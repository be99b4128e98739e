"""Back ends turn a program of primitives into something that runs."""

from __future__ import annotations

import functools
from collections.abc import Callable

from samediff.backends.executable import Executable
from samediff.backends.type_legalisation import compile_coded
from samediff.core import settings
from samediff.core.errors import UnknownNameError
from samediff.ir.program import Program

__all__ = ["Executable", "compiler_for", "require", "resolve"]

_NAMES = ("cpu", "cuda", "reference")


def resolve(name: str | None) -> str:
    """The name of a back end that exists; None stands for the default."""
    chosen = settings.default_backend() if name is None else name
    if chosen not in _NAMES:
        raise UnknownNameError(f"there is no back end {chosen!r}; choose from {', '.join(_NAMES)}")
    return chosen


def require(name: str) -> None:
    """Raises unless this machine can run the back end."""
    if name == "cuda":
        from samediff.backends.cuda.gpu import gpu

        gpu()


def compiler_for(name: str) -> Callable[[Program], Executable]:
    """Back ends are imported on first use, since LLVM takes a while to load."""
    if name == "reference":
        from samediff.backends.reference.executable import ReferenceExecutable

        return ReferenceExecutable
    if name == "cuda":
        from samediff.backends.cuda.executable import CudaExecutable

        return functools.partial(compile_coded, CudaExecutable)
    from samediff.backends.cpu.executable import CpuExecutable

    return functools.partial(compile_coded, CpuExecutable)
