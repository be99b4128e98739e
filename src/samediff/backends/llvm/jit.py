"""From LLVM text to object code, and from object code to addresses in this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from samediff.backends.executable import compiling
from samediff.backends.llvm import object_cache
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.stacks import in_own_thread
from samediff.backends.llvm.target import Target, host
from samediff.core import settings
from samediff.core.errors import UnsupportedError
from samediff.core.locks import INNERMOST, held_during_fork

# A JIT instance leaks a little for each library that it links, so it is replaced after this many.
_LIBRARIES_PER_JIT = 64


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


@dataclass(frozen=True)
class Unit:
    """A compilation unit. `name` is its cache key, and `write` is called only on a cache miss."""

    name: str
    write: Callable[[], Module]
    exports: Sequence[str]


class Library:
    """Linked code, which is unloaded when this object is dropped."""

    def __init__(self, tracker: Any, engine: Any) -> None:
        self._tracker, self._engine = tracker, engine
        # Other libraries whose code this one calls.
        self.callees: list[Library] = []

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])

    def __del__(self) -> None:
        # The tracker must go before the engine that it points into.
        self._tracker = None


def compile_module(module: Module, target: Target, name: str) -> bytes:
    """Object code for a CPU target, or PTX text for a GPU."""
    # A Ctrl-C between two calls of llvmlite could free its objects in the wrong order, and crash.
    return in_own_thread(lambda: _compile(module, target, name))


def _compile(module: Module, target: Target, name: str) -> bytes:
    machine = _machine(target)
    # A context keeps every constant that it has seen, so each module has its own.
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
        parsed.verify()
        _optimise(parsed, machine)
        if directory := settings.dump_directory():
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{name}.ll").write_text(str(parsed), encoding="utf-8")
            with parsed.clone() as copy:
                (directory / f"{name}.s").write_text(machine.emit_assembly(copy), encoding="utf-8")
        if target.triple.startswith("nvptx"):  # a GPU's driver takes text
            return str(machine.emit_assembly(parsed)).encode()
        return bytes(machine.emit_object(parsed))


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
        passes.run(parsed, builder)


@functools.cache
def _machine(target: Target) -> Any:
    if target.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    described = llvm.Target.from_triple(target.triple)
    return described.create_target_machine(target.cpu, target.features, opt=2, jit=True)


_library_numbers = itertools.count()


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    return llvm.create_lljit_compiler(_machine(host()))


def link(units: Sequence[Unit], imports: Mapping[str, int]) -> Library:
    """Compile the units, or fetch them from the cache, and load them into this process."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    with compiling:
        for unit in units:
            builder.add_object_img(code_of(unit, host()))
            for symbol in unit.exports:
                builder.export_symbol(symbol)
        return in_own_thread(lambda: _link(builder))


def _link(builder: Any) -> Library:
    number = next(_library_numbers)
    engine = _engine(number // _LIBRARIES_PER_JIT)
    return Library(builder.link(engine, f"library{number}"), engine)


def code_of(unit: Unit, target: Target) -> bytes:
    """A unit's object code, from the disk cache if possible."""
    code = None if settings.dump_directory() else object_cache.fetch(unit.name, target)
    if code is None:
        code = compile_module(unit.write(), target, unit.name)
        object_cache.keep(unit.name, target, code)
    return code
