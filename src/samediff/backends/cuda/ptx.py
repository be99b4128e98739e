"""From a program to steps for a GPU, and from its kernels to PTX. Neither needs a GPU."""

from __future__ import annotations

from dataclasses import replace

from samediff.backends.codegen import jit
from samediff.backends.codegen.assembly import Module
from samediff.backends.codegen.signature import Signature
from samediff.backends.codegen.stacks import with_enough_stack
from samediff.backends.codegen.target import Target
from samediff.backends.cuda.grids import Kernel
from samediff.backends.cuda.loops import write_loop
from samediff.backends.cuda.products import product_steps
from samediff.backends.cuda.scans import write_scan
from samediff.backends.cuda.threads import Thread
from samediff.compiler.kernels import MatmulKernel, ScanKernel, Schedule, Step
from samediff.compiler.optimise import optimise
from samediff.compiler.program import Program
from samediff.compiler.schedule import schedule

# The driver compiles this for any later GPU. From sm_70 on, a thread may leave before a barrier
# that its warp comes to; from PTX 8.1 (CUDA 12.1), a kernel may take more than 512 parameters.
TARGET = Target("nvptx64-nvidia-cuda", "sm_70", "+ptx81")


def gpu_schedule(program: Program) -> Schedule:
    scheduled = schedule(optimise(program, use_nests=False), for_gpu=True)
    steps: list[Step] = []
    for step in scheduled.steps:
        steps += product_steps(step) if isinstance(step, MatmulKernel) else [step]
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
