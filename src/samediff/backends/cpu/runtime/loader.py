"""Finds native code for kernels: already loaded, in the disk cache, or newly compiled."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.dense.fourier import fourier_module
from samediff.backends.cpu.kernels.dense.matrices import matrix_module
from samediff.backends.cpu.kernels.dense.selection import selection_module
from samediff.backends.cpu.kernels.gemm.blocks.interleaving import interleave_module
from samediff.backends.cpu.kernels.gemm.matmul import matmul_module, matmul_routines
from samediff.backends.cpu.kernels.gemm.packing import PackKernel, pack_module, pack_routines
from samediff.backends.cpu.kernels.gemm.product import Routine
from samediff.backends.cpu.kernels.loops import loop_module
from samediff.backends.cpu.kernels.online_softmax import online_softmax_module
from samediff.backends.cpu.kernels.scans import scan_module
from samediff.backends.cpu.kernels.tiled_regions import TiledRegionKernel, tiled_region_module
from samediff.backends.cpu.kernels.windows import window_module
from samediff.backends.cpu.python.entry import driver
from samediff.backends.cpu.runtime.native_loops import NativeLoop
from samediff.backends.llvm import jit
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target, host
from samediff.compiler.loop_ir.dense import FourierKernel, MatrixKernel, SelectionKernel
from samediff.compiler.loop_ir.steps import (
    InterleaveKernel,
    LoopKernel,
    MatmulKernel,
    ScanKernel,
    Step,
    WindowKernel,
)
from samediff.compiler.lowering.online_softmax import OnlineSoftmaxKernel

# Kernels by name.
_Kernels: TypeAlias = dict[str, tuple[Step, Signature]]

_loaded: weakref.WeakValueDictionary[str, jit.Library] = weakref.WeakValueDictionary()
# There are few of these, and they are never unloaded.
_routines: dict[Routine, jit.Library] = {}

_EMITTERS: dict[type[Step], Callable[[str, Any, Signature, Target], Module]] = {
    TiledRegionKernel: tiled_region_module,
    MatmulKernel: matmul_module,
    OnlineSoftmaxKernel: online_softmax_module,
    PackKernel: pack_module,
    InterleaveKernel: interleave_module,
    ScanKernel: scan_module,
    WindowKernel: window_module,
    MatrixKernel: matrix_module,
    SelectionKernel: selection_module,
    FourierKernel: fourier_module,
    LoopKernel: loop_module,
}


def kernel_module(kernel: Step, signature: Signature, target: Target) -> Module:
    return _EMITTERS[type(kernel)](signature.name, kernel, signature, target)


def load_kernels(kernels: Mapping[Step, Signature]) -> dict[Step, tuple[int, jit.Library]]:
    """Each kernel's address, with the library that must stay alive while the kernel is in use."""
    libraries = _load({signature.name: (x, signature) for x, signature in kernels.items()})
    return {x: (libraries[s.name][s.name], libraries[s.name]) for x, s in kernels.items()}


def _load(kernels: _Kernels, codes: Mapping[str, bytes] | None = None) -> dict[str, jit.Library]:
    libraries = {name: library for name in kernels if (library := _loaded.get(name))}
    missing = {name: x for name, x in kernels.items() if name not in libraries}
    if not missing:
        return libraries
    regions = [x for x, _ in missing.values() if isinstance(x, TiledRegionKernel)]
    nested = {s.name: (x, s) for region in regions for x, s in region.inner.items()}
    held = {name: library for name in nested if (library := _loaded.get(name))}
    codes = codes or _compile({n: x for n, x in (missing | nested).items() if n not in held})
    inner = _load(nested, codes)
    imports = {name: library[name] for name, library in inner.items()}
    libraries |= inner
    if own := {name: x for name, x in missing.items() if name not in inner}:
        library = jit.link(_units(own), imports | _imports(_called_by(own), codes), codes)
        library.callees += inner.values()
        libraries |= dict.fromkeys(own, library)
        _loaded.update(libraries)
    return libraries


def _compile(kernels: _Kernels) -> dict[str, bytes]:
    """The object code of the kernels, and of those of their routines that are not loaded."""
    routines = [_routine_unit(x) for x in _called_by(kernels) if x not in _routines]
    return jit.codes_of([*routines, *_units(kernels)], host())


def _units(kernels: _Kernels) -> list[jit.Unit]:
    return [
        jit.Unit(name, functools.partial(kernel_module, kernel, signature, host()), [name])
        for name, (kernel, signature) in kernels.items()
    ]


def load_loop(loop: NativeLoop) -> jit.Library:
    if (library := _loaded.get(loop.name)) is None:
        unit = jit.Unit(loop.name, functools.partial(loop.module, host()), [loop.name])
        library = _loaded[loop.name] = jit.link([unit], _imports([], {}))
    return library


def routines_of(kernel: Step, target: Target) -> list[Routine]:
    """The shared routines that a kernel calls."""
    if isinstance(kernel, PackKernel):
        return pack_routines(kernel, target)
    return matmul_routines(kernel, target) if isinstance(kernel, MatmulKernel) else []


def _called_by(kernels: _Kernels) -> set[Routine]:
    return {routine for x, _ in kernels.values() for routine in routines_of(x, host())}


def _routine_unit(routine: Routine) -> jit.Unit:
    return jit.Unit(routine.name, routine.module, [routine.name])


def _imports(routines: Collection[Routine], codes: Mapping[str, bytes]) -> dict[str, int]:
    for routine in routines:
        if routine not in _routines:
            _routines.setdefault(routine, jit.link([_routine_unit(routine)], {}, codes))
    addresses = {x.name: _routines[x][x.name] for x in routines}
    return addresses | {x: driver().library[x] for x in (abi.PARALLEL_FOR, abi.POLL)}
