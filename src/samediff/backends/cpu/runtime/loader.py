"""Finds native code for kernels: already loaded, in the disk cache, or newly compiled."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping, Sequence

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.gemm.matmul import Routine, matmul_module, matmul_routines
from samediff.backends.cpu.kernels.gemm.packing import PackKernel, pack_module, packer_of
from samediff.backends.cpu.kernels.loops import loop_module
from samediff.backends.cpu.kernels.scans import scan_module
from samediff.backends.cpu.kernels.tiled_regions import TiledRegionKernel, tiled_region_module
from samediff.backends.cpu.python.entry import driver
from samediff.backends.cpu.runtime.native_loops import NativeLoop
from samediff.backends.llvm import jit
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target, host
from samediff.compiler.loop_ir.steps import LoopKernel, MatmulKernel, ScanKernel, Step

_loaded: weakref.WeakValueDictionary[str, jit.Library] = weakref.WeakValueDictionary()


def kernel_module(kernel: Step, signature: Signature, target: Target) -> Module:
    name = signature.name
    if isinstance(kernel, TiledRegionKernel):
        return tiled_region_module(name, kernel, signature, target)
    if isinstance(kernel, MatmulKernel):
        return matmul_module(name, kernel, signature, target)
    if isinstance(kernel, PackKernel):
        return pack_module(name, kernel, signature, target)
    if isinstance(kernel, ScanKernel):
        return scan_module(name, kernel, signature, target)
    assert isinstance(kernel, LoopKernel)
    return loop_module(name, kernel, signature, target)


def load_kernels(kernels: Mapping[Step, Signature]) -> dict[Step, tuple[int, jit.Library]]:
    """Each kernel's address, with the library that must stay alive while the kernel is in use."""
    names = {kernel: signature.name for kernel, signature in kernels.items()}
    libraries = {name: library for name in names.values() if (library := _loaded.get(name))}
    missing = {name: kernel for kernel, name in names.items() if name not in libraries}
    if missing:
        units = [
            jit.Unit(
                name, functools.partial(kernel_module, kernel, kernels[kernel], host()), [name]
            )
            for name, kernel in missing.items()
        ]
        regions = [x for x in missing.values() if isinstance(x, TiledRegionKernel)]
        nested = {step: signature for region in regions for step, signature in region.inner.items()}
        inner = load_kernels(nested)
        imports = {nested[step].name: address for step, (address, _) in inner.items()}
        defined = {unit.name for unit in units}
        imports = {name: address for name, address in imports.items() if name not in defined}
        library = jit.link(units, imports | _imports(list(missing.values())))
        library.callees += [callee for _, callee in inner.values()]
        libraries |= dict.fromkeys(missing, library)
        _loaded.update(libraries)
    return {kernel: (libraries[name][name], libraries[name]) for kernel, name in names.items()}


def load_loop(loop: NativeLoop) -> jit.Library:
    if (library := _loaded.get(loop.name)) is None:
        unit = jit.Unit(loop.name, functools.partial(loop.module, host()), [loop.name])
        library = _loaded[loop.name] = jit.link([unit], _imports([]))
    return library


def routines_of(kernel: Step, target: Target) -> list[Routine]:
    """The shared routines that a kernel calls."""
    if isinstance(kernel, PackKernel):
        return [packer_of(kernel, target)]
    return matmul_routines(kernel, target) if isinstance(kernel, MatmulKernel) else []


def _imports(kernels: Sequence[Step]) -> dict[str, int]:
    routines = {routine for kernel in kernels for routine in routines_of(kernel, host())}
    addresses = {routine.name: _library_of(routine)[routine.name] for routine in routines}
    return addresses | {x: driver().library[x] for x in (abi.PARALLEL_FOR, abi.POLL)}


@functools.cache
def _library_of(routine: Routine) -> jit.Library:
    return jit.link([jit.Unit(routine.name, routine.module, [routine.name])], {})
