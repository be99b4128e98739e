"""From compilation units to object code, and from object code to addresses in this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from samediff.backends.executable import compiling
from samediff.backends.llvm import object_cache
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.codegen import MAX_THREADS, compile_module, new_machine
from samediff.backends.llvm.signature import KERNEL_PREFIX
from samediff.backends.llvm.stacks import in_own_thread, in_own_threads
from samediff.backends.llvm.target import Target, host
from samediff.backends.llvm.templates import Template, templates_of
from samediff.core import progress, settings

# A JIT instance leaks a little for each library that it links, so it is replaced after this many.
_LIBRARIES_PER_JIT = 64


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


_library_numbers = itertools.count()


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # The older linker may put a library's sections further apart than AArch64 can address.
    return llvm.create_lljit_compiler(new_machine(host()), use_jit_link=host().is_arm)


def link(
    units: Sequence[Unit], imports: Mapping[str, int], codes: Mapping[str, bytes] | None = None
) -> Library:
    """Load the units into this process. `codes` may give what `codes_of` has returned for them."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    with compiling:
        codes = codes or codes_of(units, host())
        for unit in units:
            builder.add_object_img(codes[unit.name])
            for symbol in unit.exports:
                builder.export_symbol(symbol)
        return in_own_thread(lambda: _link(builder))


def _link(builder: Any) -> Library:
    number = next(_library_numbers)
    engine = _engine(number // _LIBRARIES_PER_JIT)
    return Library(builder.link(engine, f"library{number}"), engine)


def code_of(unit: Unit, target: Target) -> bytes:
    return codes_of([unit], target)[unit.name]


def codes_of(units: Iterable[Unit], target: Target) -> dict[str, bytes]:
    """Each unit's object code by name: from the disk cache, or else compiled, on all cores."""
    codes: dict[str, bytes] = {}
    missing: list[Unit] = []
    for unit in {x.name: x for x in units}.values():
        code = None if settings.dump_directory() else object_cache.fetch(unit.name, target)
        if code is None:
            missing.append(unit)
        else:
            codes[unit.name] = code
    templates: list[Template] = []

    def jobs() -> Iterator[Callable[[], bytes]]:
        for template in _templates(missing):
            templates.append(template)
            yield functools.partial(compile_module, template.text, target, template.name)

    threads, cached = min(settings.get_num_threads(), MAX_THREADS), len(codes)
    for number, compiled in in_own_threads(jobs(), threads):
        for name, code in templates[number].instances(compiled).items():
            codes[name] = code
            object_cache.keep(name, target, code)
        progress.report("generating code", len(codes) - cached, len(missing))
    return codes


def _templates(units: Sequence[Unit]) -> Iterator[Template]:
    """Lazy, so that the kernels are written while the other units compile."""
    kernels = {x.name: x for x in units if x.name.startswith(KERNEL_PREFIX)}
    if len(kernels) < 2 or settings.dump_directory():
        kernels = {}
    for unit in units:
        if unit.name not in kernels:
            yield Template(str(unit.write()), {unit.name: b""})
    modules = {name: x.write() for name, x in kernels.items()}
    # The longest first, so that the threads finish together.
    yield from sorted(templates_of(modules), key=lambda x: -len(x.text))
