"""Every kind of kernel compiles for processors other than this one, with their own vectors."""

import re

import numpy as np
import pytest

import samediff
from samediff import SameDiff, cnn, nn
from samediff.backends.codegen import jit
from samediff.backends.codegen.signature import Signature
from samediff.backends.codegen.target import Target
from samediff.backends.cpu import loader
from samediff.backends.cpu.driver import driver_module
from samediff.backends.cpu.executable import native_phases
from samediff.backends.cpu.nests import NestKernel
from samediff.backends.cpu.shortcut import shortcut_module
from samediff.backends.observers import previewer
from samediff.compiler.optimise import optimise
from samediff.compiler.schedule import schedule

X86 = "x86_64-unknown-linux-gnu"
# Each with the register that its multiply-adds must use.
TARGETS = {
    "AVX-512": (Target(X86, "skylake-avx512", "+avx2,+avx512bw,+avx512vl"), r"vfmadd\w+.*%zmm"),
    "AVX2": (Target(X86, "haswell", "+avx2"), r"vfmadd\w+.*%ymm"),
    "AArch64": (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s"),
}


@pytest.fixture(scope="module")
def program():
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float32", ("batch", 12, 12, 32))
    kernel = sd.var("kernel", np.ones((3, 3, 32, 32), "float32"))
    image = cnn.conv2d(x, kernel, padding="same", data_format="NHWC")
    rows = cnn.max_pooling2d(nn.gelu(image), 2, data_format="NHWC").reshape(-1, 36, 32)
    attended = nn.dot_product_attention(rows, rows, rows)
    total = samediff.cumsum(samediff.gather(attended, [3, 1], 1), 2).astype("bfloat16").sum(0)
    programs = []
    token = previewer.set(lambda program, *_: programs.append(program))
    sd.function([x], [total, attended[:, 0] @ x[0, 0].T])(np.ones((1, 12, 12, 32)))
    previewer.reset(token)
    return schedule(optimise(programs[-1]))


@pytest.mark.parametrize("name", TARGETS)
def test_cross_compiling(program, name, tmp_path, monkeypatch):
    target, multiply_add = TARGETS[name]
    phases = native_phases(program, target)
    steps = [*phases.setup, *phases.main]
    steps += [inner for step in steps if isinstance(step, NestKernel) for inner in step.inner]
    kinds = {type(step).__name__ for step in steps}
    assert kinds == {"LoopKernel", "MatmulKernel", "NestKernel", "PackKernel", "ScanKernel"}
    routines = {routine for step in steps for routine in loader.routines_of(step, target)}
    modules = [loader.kernel_module(step, Signature(step), target) for step in steps]
    modules += [driver_module(target), shortcut_module()]
    # The machine field of an ELF header: 62 is x86-64, and 183 AArch64.
    machine = 62 if target.is_x86 else 183
    assert {jit.compile_module(module, target, "unit")[18] for module in modules} == {machine}
    monkeypatch.setenv("SAMEDIFF_DUMP_DIR", str(tmp_path))
    for routine in routines:
        jit.compile_module(routine.module(), target, routine.name)
    tiles = [path.read_text() for path in tmp_path.glob("samediff_tile_*.s")]
    assert any(re.search(multiply_add, text) for text in tiles)
