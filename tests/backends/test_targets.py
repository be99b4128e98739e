"""Every kind of kernel compiles for processors other than this one, with their own vectors."""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
import pytest
from object_files import undefined_symbols
from processes import run_python

import samediff
from samediff import SameDiff, cnn, nn
from samediff.backends.cpu.executable import native_phases
from samediff.backends.cpu.kernels.tiled_regions import TiledRegionKernel
from samediff.backends.cpu.python.entry import driver_imports, driver_module
from samediff.backends.cpu.python.fast_call import fast_call_module
from samediff.backends.cpu.runtime import loader, timing
from samediff.backends.llvm.codegen import compile_module
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target, host
from samediff.backends.observers import pre_run_hook
from samediff.compiler.capabilities import Capabilities
from samediff.compiler.pipeline import compile_program

X86 = "x86_64-unknown-linux-gnu"
# Each target, with the instruction and register that its multiply-adds must use.
TARGETS = {
    "AVX-512": (Target(X86, "skylake-avx512", "+avx2,+avx512bw,+avx512vl"), r"vfmadd\w+.*%zmm"),
    "AVX2": (Target(X86, "haswell", "+avx2"), r"vfmadd\w+.*%ymm"),
    "AArch64": (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s"),
}


# The C library functions that LLVM's output may call. Windows has these in ucrtbase, vcruntime140
# and ntdll, and macOS in libSystem. No system is sure to have a compiler's runtime helpers, such as
# __truncsfhf2.
LIBC = {"memcpy", "memmove", "memset", "floor", "floorf", "rint", "rintf", "fma", "fmaf"}
SYSTEMS = {
    # llvmlite makes ELF objects on Windows.
    "Windows": (Target("x86_64-pc-windows-msvc-elf", "haswell", "+avx2"), {"__chkstk"}),
    "Windows without SSE4": (Target("x86_64-pc-windows-msvc-elf", "x86-64", ""), {"__chkstk"}),
    "macOS": (Target("arm64-apple-darwin23.0.0", "apple-m1", "+neon"), {"bzero"}),
    "macOS on x86": (Target("x86_64-apple-darwin23.0.0", "haswell", "+avx2"), {"__bzero"}),
    "AArch64 Linux": (Target("aarch64-unknown-linux-gnu", "cortex-a72", "+neon"), set()),
}


def scheduled(sd, outputs, *feeds):
    programs = []
    token = pre_run_hook.set(lambda program, *_: programs.append(program))
    sd.function(sd.inputs, outputs)(*feeds)
    pre_run_hook.reset(token)
    return compile_program(programs[-1], Capabilities())


def modules_of(program, target):
    """The kinds of kernel, their modules, and the shared routines that they call."""
    phases = native_phases(program, target)
    steps = [*phases.setup, *phases.main]
    steps += [
        inner for step in steps if isinstance(step, TiledRegionKernel) for inner in step.inner
    ]
    routines = {routine for step in steps for routine in loader.routines_of(step, target)}
    modules = [loader.kernel_module(step, Signature(step), target) for step in steps]
    return {type(step).__name__ for step in steps}, modules, routines


@pytest.fixture(scope="module")
def program():
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float32", ("batch", 12, 12, 32))
    kernel = sd.var("kernel", np.ones((3, 3, 32, 32), "float32"))
    image = cnn.conv2d(x, kernel, padding="same", data_format="NHWC")
    rows = cnn.max_pooling2d(nn.gelu(image), 3, stride=2, padding=1, data_format="NHWC").reshape(
        -1, 36, 32
    )
    attended = nn.dot_product_attention(rows, rows, rows)
    total = samediff.cumsum(samediff.gather(attended, [3, 1], 1), 2).astype("bfloat16").sum(0)
    return scheduled(sd, [total, attended[:, 0] @ x[0, 0].T], np.ones((1, 12, 12, 32)))


@pytest.fixture(scope="module")
def arithmetic():
    """Each instruction that LLVM may turn into a call: roundings, divisions and conversions."""
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float64", ("n",))
    floats = [x.astype(dtype) for dtype in ("float16", "bfloat16", "float32", "float64")]
    whole = [x.astype(dtype) for dtype in ("int8", "int64", "uint64")]
    outputs = [np.rint(y) % np.floor(y) + np.sqrt(y) * np.exp(y) for y in floats]
    outputs += [(y // y % y).astype("float16") for y in whole]
    return scheduled(sd, outputs, np.ones(3))


@pytest.fixture(scope="module")
def dense():
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float32", ("n", 12, 12))
    outputs = [samediff.linalg.det(x), samediff.top_k(x, 2)[1], samediff.fft.rfftn(x, axes=[1, 2])]
    return scheduled(sd, outputs, np.ones((1, 12, 12)))


@pytest.mark.parametrize("system", ["Windows without SSE4", "AArch64 Linux"])
def test_dense_kernels_need_no_other_symbols(dense, system):
    target, own = SYSTEMS[system]
    kinds, modules, _ = modules_of(dense, target)
    assert {"MatrixKernel", "SelectionKernel", "FourierKernel"} <= kinds
    needed = set().union(*(undefined_symbols(compile_module(x, target, "unit")) for x in modules))
    assert {x for x in needed if not x.startswith("samediff_")} <= LIBC | own


@pytest.mark.parametrize("system", SYSTEMS)
def test_each_system_has_the_symbols_that_the_code_needs(program, arithmetic, system):
    target, own = SYSTEMS[system]
    modules = [driver_module(target), fast_call_module()]
    for _, kernels, routines in (modules_of(x, target) for x in (program, arithmetic)):
        modules += [*kernels, *(routine.module() for routine in routines)]
    objects = [compile_module(module, target, "unit") for module in modules]
    needed = set().union(*map(undefined_symbols, objects))
    assert set(driver_imports()) <= needed
    # Symbols with our prefixes come from our other modules, or are given to the linker by address.
    assert {x for x in needed if not x.startswith(("samediff_", "kernel_"))} <= LIBC | own


def test_the_clock_of_windows_is_one_that_its_runtime_exports(monkeypatch):
    exported = {"ucrtbase": SimpleNamespace(_timespec64_get=ctypes.c_void_p(64))}
    monkeypatch.setattr(timing, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "CDLL", exported.__getitem__)
    assert timing.symbols() == {"samediff_time": 64}


@pytest.mark.parametrize("name", TARGETS)
def test_cross_compiling(program, name, tmp_path, monkeypatch):
    target, multiply_add = TARGETS[name]
    kinds, modules, routines = modules_of(program, target)
    assert kinds == {
        "LoopKernel",
        "MatmulKernel",
        "TiledRegionKernel",
        "PackKernel",
        "ScanKernel",
        "WindowKernel",
        "OnlineSoftmaxKernel",
    }
    modules += [driver_module(target), fast_call_module()]
    # The machine field of an ELF header: 62 is x86-64, and 183 AArch64.
    machine = 62 if target.is_x86 else 183
    assert {compile_module(module, target, "unit")[18] for module in modules} == {machine}
    monkeypatch.setenv("SAMEDIFF_DUMP_DIR", str(tmp_path))
    for routine in routines:
        compile_module(routine.module(), target, routine.name)
    microkernels = [path.read_text() for path in tmp_path.glob("samediff_tile_*.s")]
    assert any(re.search(multiply_add, text) for text in microkernels)


WIDE = "+avx2,+f16c,+avx512bw,+avx512vl"
DOT_PRODUCTS = {
    "AVX2": (Target(X86, "haswell", "+avx2,+f16c"), r"vpmaddubsw.*%ymm"),
    "AVX-VNNI": (Target(X86, "alderlake", "+avx2,+f16c,+avxvnni"), r"vpdpbusd.*%ymm"),
    "AVX-512": (Target(X86, "skylake-avx512", WIDE), r"vpmaddubsw.*%zmm"),
    "AVX-512 VNNI": (Target(X86, "znver5", f"{WIDE},+avx512vnni"), r"vpdpbusd.*%zmm"),
    "NEON": (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon,+dotprod"), r"sdot\s+v"),
    "SSE2": (Target(X86, "x86-64", ""), r"pmul|pmadd"),
}


@pytest.fixture(scope="module")
def quantised():
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float32", ("rows", 128))
    weights = sd.constant("w", np.ones((128, 40), "int8"))
    rounded = nn.dequantize_linear(*nn.dynamic_quantize_linear(x))
    blocks = nn.dequantize_blocks(sd.constant("blocks", np.ones((9, 72), "uint8")), "iq4_nl")
    outputs = [rounded @ nn.dequantize_linear(weights, 0.5), x @ blocks.T @ blocks]
    halves = sd.constant("halves", np.ones((128, 16), "float16"))
    return scheduled(sd, [*outputs, x @ halves.astype("float32")], np.ones((2, 128)))


@pytest.mark.parametrize("name", DOT_PRODUCTS)
def test_each_processor_gets_its_dot_product(quantised, name, tmp_path, monkeypatch):
    target, instruction = DOT_PRODUCTS[name]
    _, kernels, routines = modules_of(quantised, target)
    monkeypatch.setenv("SAMEDIFF_DUMP_DIR", str(tmp_path))
    objects = [compile_module(x.module(), target, x.name) for x in routines]
    objects += [compile_module(x, target, "unit") for x in kernels]
    needed = set().union(*map(undefined_symbols, objects))
    assert {x for x in needed if not x.startswith("samediff_")} <= LIBC
    (microkernel,) = tmp_path.glob("samediff_dot_*.s")
    assert re.search(instruction, microkernel.read_text())


@pytest.mark.skipif(not host().has("avx2"), reason="the emulation uses AVX2")
@pytest.mark.parametrize(
    ("claimed", "disabled"),
    [
        ("", ""),
        ("avxvnni", ""),
        ("avx512bw,avx512vl", ""),
        ("avx512bw,avx512vl,avx512vnni", ""),
        ("", "avx,fma,f16c"),
    ],
)
@pytest.mark.sampled(0)
def test_quantised_kernels_for_other_x86_processors(claimed, disabled):
    chosen = (
        "sums_are_exact and (2052 or 27-) or float16 and narrow and not bfloat or iq4_nl or q4_k"
    )
    arguments = "-q", "-p", "wide_vectors", "backends/cpu/test_quantised_kernels.py", "-k", chosen
    code = f"import sys, pytest; sys.exit(pytest.main({list(arguments)}))"
    run_python(code, CLAIMED_FEATURES=claimed, SAMEDIFF_DISABLE_CPU_FEATURES=disabled)
