"""From LLVM text to object code, in several threads at once.

llvmlite holds one lock during every call, but LLVM only needs each thread to have its own context
and target machine. So the two long calls, which optimise and emit a module, go around that lock.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.target import Target
from samediff.core import settings
from samediff.core.errors import UnsupportedError
from samediff.core.locks import INNERMOST, held_during_fork

# One thread writes the text, and cannot keep more than this many busy.
MAX_THREADS = 16


def _llvmlite_lock() -> Any:
    """The private lock that llvmlite holds during each call into LLVM."""
    try:
        return llvm.ffi.lib._lock
    except AttributeError:
        raise UnsupportedError(
            f"llvmlite {llvmlite.__version__} lacks the lock that makes forking safe; "
            "install llvmlite 0.50, or use backend='reference'"
        ) from None


# Any thread may be inside LLVM at a fork, since dropping a function unloads its code.
held_during_fork(_llvmlite_lock(), INNERMOST)
# A thread holds one of these while it compiles, and has the target machines of that number.
_machine_locks = [held_during_fork(threading.Lock()) for _ in range(MAX_THREADS)]


def compile_module(module: Module | str, target: Target, name: str) -> bytes:
    """Object code for a CPU target, or PTX text for a GPU.

    Call it in a thread with a large stack and no signals: a Ctrl-C between two calls of llvmlite
    could free its objects in the wrong order, and crash.
    """
    # A context keeps every constant that it has seen, so each module has its own.
    with (
        _idle_machine(target) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(str(module), context) as parsed,
    ):
        parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
        parsed.verify()
        _optimise(parsed, machine)
        if directory := settings.dump_directory():
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{name}.ll").write_text(str(parsed), encoding="utf-8")
            with parsed.clone() as copy:
                (directory / f"{name}.s").write_bytes(_emit(copy, machine, as_text=True))
        # A GPU's driver takes text.
        return _emit(parsed, machine, as_text=target.triple.startswith("nvptx"))


def new_machine(target: Target) -> Any:
    if target.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    described = llvm.Target.from_triple(target.triple)
    return described.create_target_machine(target.cpu, target.features, opt=2, jit=True)


@functools.cache
def _machine(target: Target, number: int) -> Any:
    return new_machine(target)


@contextmanager
def _idle_machine(target: Target) -> Iterator[Any]:
    free = (n for n, lock in enumerate(_machine_locks) if lock.acquire(blocking=False))
    if (number := next(free, None)) is None:
        _machine_locks[number := 0].acquire()
    try:
        yield _machine(target, number)
    finally:
        _machine_locks[number].release()


def _without_lock(name: str) -> Any:
    """A function of llvmlite's library. If its wrapper has changed, it still takes the lock."""
    function = getattr(llvm.ffi.lib, name)
    return getattr(function, "_cfn", function)


@functools.cache
def _pass_manager_class() -> Any:
    """A module pass manager that frees its passes, or else llvmlite's own, which may leak them."""
    try:
        dispose = llvm.newpassmanagers.NewPassManager._dispose
    except AttributeError:
        return llvm.ModulePassManager
    # In llvmlite 0.50, an inherited empty method hides this one.
    return type("PassManager", (llvm.ModulePassManager,), {"_dispose": dispose})


def _optimise(parsed: Any, machine: Any) -> None:
    """The code is written already vectorised and hoisted, so a few cheap passes suffice."""
    options = llvm.create_pipeline_tuning_options()
    with llvm.create_pass_builder(machine, options) as builder, _pass_manager_class()() as passes:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_loop_rotate_pass()
        passes.add_simplify_cfg_pass()
        _without_lock("LLVMPY_RunNewModulePassManager")(passes, parsed, builder)


def _emit(parsed: Any, machine: Any, *, as_text: bool) -> bytes:
    library, emit = llvm.ffi.lib, _without_lock("LLVMPY_TargetMachineEmitToMemory")
    with llvm.ffi.OutputString() as error:
        if not (buffer := emit(machine, parsed, int(not as_text), error)):
            raise RuntimeError(str(error))
    try:
        start, length = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, length)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)
