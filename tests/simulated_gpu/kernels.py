"""Compiles a GPU kernel's LLVM text for the host.

A thread that meets barriers becomes a coroutine. A block's threads each run to their next barrier,
in a scrambled order, so a missing barrier or a reliance on order changes the result.
"""

import ctypes
import functools
import itertools
import re

import llvmlite.binding as llvm

from samediff.backends.codegen.assembly import Module
from samediff.backends.cpu.target import host
from samediff.backends.cuda.grids import BLOCK_THREADS

FRAME_BYTES = 1 << 13
_BARRIER = "  call void @llvm.nvvm.barrier.cta.sync.all(i32 0)"
_START = """entry:
  %token = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %handle = call ptr @llvm.coro.begin(token %token, ptr %frame)
"""
_WAIT = """  store i64 {0}, ptr %waiting
  %woken{0} = call i8 @llvm.coro.suspend(token none, i1 false)
  switch i8 %woken{0}, label %pause [i8 0, label %barrier{0}]
barrier{0}:"""
_END = """pause:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
}"""


def _as_thread(text):
    """The kernel as a function of one thread, and the types of the kernel's parameters."""
    header = re.search(r"define ptx_kernel void @\w+\((.*)\) nounwind", text)
    kinds = [parameter.split()[0] for parameter in header[1].split(", ")]
    parameters = f"{header[1]}, i32 %tid, i32 %ctaid, ptr %waiting, ptr %frame"
    text = re.sub(r"declare .*nvvm.*\n", "", text).replace("] undef", "] zeroinitializer")
    text = re.sub(r"call i32 @llvm.nvvm.read.ptx.sreg.(\w+).x\(\)", r"add i32 %\1, 0", text)
    if _BARRIER not in text:
        return text.replace(header[0], f"define internal void @thread({parameters})"), kinds
    numbers = itertools.count(1)
    text = text.replace(header[0], f"define internal ptr @thread({parameters}) presplitcoroutine")
    text = re.sub(re.escape(_BARRIER), lambda _: _WAIT.format(next(numbers)), text)
    text = text.replace("entry:\n", _START).replace(", align 64", "")
    # A thread that leaves waits for good, at a barrier that is numbered below 0.
    text = re.sub("  ret void", lambda _: _WAIT.format(-next(numbers)) + "\n  unreachable", text)
    return text.rstrip().removesuffix("}") + _END, kinds


def _grid_runner(kinds, has_barriers):
    """`run` counts the times that threads of one block waited at different barriers."""
    module = Module()
    code = module.function("run", "ptr %words, i64 %blocks, ptr %frames", returns="i64")
    arguments = [
        (kind, code.let(f"load {kind}, ptr {code.at('i64', '%words', number)}"))
        for number, kind in enumerate(kinds)
    ]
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
            code.call("ptr" if has_barriers else "void", "thread", *arguments, *place, *state)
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
    return re.sub(r"declare \w+ @thread.*\n", "", str(module)), len(kinds)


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
    def __init__(self, text):
        thread, kinds = _as_thread(text)
        runner, self.parameter_count = _grid_runner(kinds, _BARRIER in text)
        machine, source = _machine(), f"{thread}\n{runner}"
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = host().triple, str(machine.target_data)
            module.verify()
            if _BARRIER in text:  # the least pipeline is the one that splits coroutines
                options = llvm.create_pipeline_tuning_options(speed_level=0)
                with llvm.create_pass_builder(machine, options) as builder:
                    builder.getModulePassManager().run(module, builder)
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
