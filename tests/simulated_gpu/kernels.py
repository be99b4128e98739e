"""Runs a kernel's PTX on the host.

A block's threads each run to their next barrier, in a scrambled order, so a missing barrier or a
reliance on order changes the result.
"""

import ctypes
import functools
import itertools
import re

import llvmlite.binding as llvm

from samediff.backends.cuda.grids import BLOCK_THREADS
from samediff.backends.llvm.target import host
from simulated_gpu.ptx import Translation

FRAME_BYTES = 1 << 13


def _add_grid_runner(module, has_barriers):
    """`run` counts the times that threads of one block waited at different barriers."""
    code = module.function("run", "ptr %words, i64 %blocks, ptr %frames", returns="i64")
    waiting, faults = code.stack("i64", BLOCK_THREADS), code.variable("i64", 0)

    def threads():
        with code.range(0, BLOCK_THREADS) as turn:
            lane = (turn * 77 + 13) % BLOCK_THREADS
            yield lane, code.at("i8", "%frames", lane * FRAME_BYTES)

    with code.range(0, code.int("%blocks")) as done:
        block = code.int("%blocks") - done - 1
        for lane, frame in threads():
            place = [("i32", code.let(f"trunc i64 {x} to i32")) for x in (lane, block)]
            state = ("ptr", code.at("i64", waiting, lane)), ("ptr", frame)
            code.call("ptr", "thread", ("ptr", "%words"), *place, *state)
        if has_barriers:
            met = code.variable("i64", 1)
            with code.loop(lambda: code.int(met.get()) > 0):
                met.set(0)
                for lane, frame in threads():
                    barrier = code.word(waiting, lane)
                    with code.when(barrier > 0):
                        earlier = code.int(met.get())
                        with code.when(earlier > 0), code.when(earlier.differs(barrier)):
                            faults.set(code.int(faults.get()) + 1)
                        met.set(barrier)
                        code.call("void", "llvm.coro.resume", ("ptr", frame))
    code.leave(f"i64 {faults.get()}")


@functools.cache
def _machine():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(host().triple)
    return target.create_target_machine(host().cpu, host().features, opt=0, jit=True)


@functools.cache
def _engine():
    return llvm.create_lljit_compiler(_machine())


_frames = ctypes.create_string_buffer(BLOCK_THREADS * FRAME_BYTES + 64)
_library_numbers = itertools.count()


class HostKernel:
    def __init__(self, ptx):
        thread, machine = Translation(ptx), _machine()
        _add_grid_runner(thread.module, thread.has_barriers)
        self.parameter_count, source = thread.parameter_count, str(thread.module)
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = host().triple, str(machine.target_data)
            module.verify()
            options = llvm.create_pipeline_tuning_options(speed_level=0)
            with llvm.create_pass_builder(machine, options) as builder:
                with llvm.ModulePassManager() as passes:
                    passes.add_sroa_pass()
                    passes.run(module, builder)
                if thread.has_barriers:  # the least pipeline is the one that splits coroutines
                    builder.getModulePassManager().run(module, builder)
            if thread.has_barriers:
                sizes = re.findall(r"dereferenceable\((\d+)\)", str(module))
                assert max(map(int, sizes)) <= FRAME_BYTES
            builder = llvm.JITLibraryBuilder().add_current_process().export_symbol("run")
            builder.add_object_img(machine.emit_object(module))
        self._library = builder.link(_engine(), f"simulated{next(_library_numbers)}")
        word = ctypes.c_int64
        self._run = ctypes.PYFUNCTYPE(word, word, word, word)(self._library["run"])

    def run(self, words, blocks):
        frames = -(-ctypes.addressof(_frames) // 64) * 64
        assert self._run(ctypes.addressof(words), blocks, frames) == 0, "barriers diverged"
