"""Finds native code for kernels: already loaded, in the disk cache, or newly compiled."""

from __future__ import annotations

import functools
import hashlib
import weakref
from collections.abc import Mapping, Sequence

from samediff.backends.cpu import abi, jit
from samediff.backends.cpu.assembly import Module
from samediff.backends.cpu.driver import driver
from samediff.backends.cpu.loops import loop_module
from samediff.backends.cpu.matmul import matmul_module, tile_of
from samediff.backends.cpu.packing import PackKernel, pack_module
from samediff.backends.cpu.scans import scan_module
from samediff.backends.cpu.signature import Signature
from samediff.backends.cpu.target import Target, host
from samediff.backends.cpu.tiles import Tile, tile_module
from samediff.compiler.kernels import LoopKernel, MatmulKernel, ScanKernel, Step

_loaded: weakref.WeakValueDictionary[str, jit.Library] = weakref.WeakValueDictionary()


def kernel_name(signature: Signature) -> str:
    """No text of the user's enters generated code: a kernel is named by a hash."""
    return "kernel_" + hashlib.sha256(signature.text.encode()).hexdigest()[:32]


def kernel_module(kernel: Step, signature: Signature, target: Target) -> Module:
    name = kernel_name(signature)
    if isinstance(kernel, MatmulKernel):
        return matmul_module(name, kernel, signature, target)
    if isinstance(kernel, PackKernel):
        return pack_module(name, kernel, signature, target)
    if isinstance(kernel, ScanKernel):
        return scan_module(name, kernel, signature, target)
    assert isinstance(kernel, LoopKernel)
    return loop_module(name, kernel, signature, target)


def load_kernels(kernels: Mapping[Step, Signature]) -> dict[Step, tuple[int, jit.Library]]:
    """Each kernel's address, and the library that has to be kept for as long as it is used."""
    names = {kernel: kernel_name(signature) for kernel, signature in kernels.items()}
    libraries = {name: library for name in names.values() if (library := _loaded.get(name))}
    missing = {name: kernel for kernel, name in names.items() if name not in libraries}
    if missing:
        units = [
            jit.Unit(
                name, functools.partial(kernel_module, kernel, kernels[kernel], host()), [name]
            )
            for name, kernel in missing.items()
        ]
        library = jit.link(units, _imports(list(missing.values())))
        libraries |= dict.fromkeys(missing, library)
        _loaded.update(libraries)
    return {kernel: (libraries[name][name], libraries[name]) for kernel, name in names.items()}


def _imports(kernels: Sequence[Step]) -> dict[str, int]:
    tiles = {tile_of(kernel, host()) for kernel in kernels if isinstance(kernel, MatmulKernel)}
    addresses = {tile.name: _tile_library(tile)[tile.name] for tile in tiles}
    return addresses | {abi.PARALLEL_FOR: driver().library[abi.PARALLEL_FOR]}


@functools.cache
def _tile_library(tile: Tile) -> jit.Library:
    return jit.link([jit.Unit(tile.name, functools.partial(tile_module, tile), [tile.name])], {})
