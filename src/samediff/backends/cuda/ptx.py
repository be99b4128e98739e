"""Compiles a program to steps for a GPU, and its kernels to PTX. Neither needs a GPU."""

from __future__ import annotations

from dataclasses import replace

from samediff.backends.cuda.grids import Kernel
from samediff.backends.cuda.loops import write_loop
from samediff.backends.cuda.matmul import matmul_steps
from samediff.backends.cuda.scans import write_scan
from samediff.backends.cuda.threads import Thread
from samediff.backends.llvm import jit
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.stacks import with_enough_stack
from samediff.backends.llvm.target import Target
from samediff.compiler.capabilities import Capabilities
from samediff.compiler.loop_ir.steps import MatmulKernel, ScanKernel, Schedule, Step
from samediff.compiler.pipeline import compile_program
from samediff.ir.program import Program

# The driver compiles this for any later GPU. From sm_70 on, a thread may exit before a barrier
# that its warp reaches; from PTX 8.1 (CUDA 12.1), a kernel may take more than 512 parameters.
TARGET = Target("nvptx64-nvidia-cuda", "sm_70", "+ptx81")
_CAPABILITIES = Capabilities(
    matmul_epilogues=False,
    tiled_regions=False,
    window_kernels=False,
    narrow_operands=False,
    dense_kernels=False,
    ordered_stores=False,
)


def gpu_schedule(program: Program) -> Schedule:
    scheduled = compile_program(program, _CAPABILITIES)
    steps: list[Step] = []
    for step in scheduled.steps:
        steps += matmul_steps(step) if isinstance(step, MatmulKernel) else [step]
    return replace(scheduled, steps=steps)


def kernel_module(kernel: Kernel, signature: Signature) -> Module:
    module = Module()
    thread = Thread(module, kernel, signature)
    if isinstance(kernel, ScanKernel):
        write_scan(kernel, thread)
    else:
        write_loop(kernel, thread)
    return module


def ptx_of(kernel: Kernel, signature: Signature) -> bytes:
    unit = jit.Unit(signature.name, lambda: kernel_module(kernel, signature), [signature.name])
    return with_enough_stack(lambda: jit.code_of(unit, TARGET))
