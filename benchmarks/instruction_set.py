"""Holds every contender to AVX2, which is what most users have, unless BENCHMARK_ISA=native."""

import os
import subprocess
import sys
from pathlib import Path

_SOURCE = Path(__file__).with_name("avx2_only.c")
_LIBRARY = Path(__file__).parents[1] / "build" / "avx2_only.so"
_SETTINGS = {
    "SAMEDIFF_DISABLE_CPU_FEATURES": "avx512",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def hold_to_avx2():
    """Starts this script again, if need be: libraries choose their kernels as they load."""
    flags = _processor_flags()
    is_held = _SETTINGS.items() <= os.environ.items()
    if is_held or "avx512f" not in flags or os.environ.get("BENCHMARK_ISA") == "native":
        return
    os.environ |= _SETTINGS
    if "cpuid_fault" in flags:
        _LIBRARY.parent.mkdir(exist_ok=True)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", _LIBRARY, _SOURCE], check=True)
        os.environ["BENCHMARK_PRELOAD"] = str(_LIBRARY)
    else:
        print("onnxruntime cannot be held to AVX2 on this processor, and will use AVX-512")
    sys.stdout.flush()
    os.execv(sys.executable, sys.orig_argv)


def environment_for(contender):
    """What a contender's process needs besides, since onnxruntime has no such setting."""
    library = os.environ.get("BENCHMARK_PRELOAD")
    is_needed = library and contender.startswith(("onnxruntime", "OpenVINO"))
    return {"LD_PRELOAD": library} if is_needed else {}


def _processor_flags():
    listing = Path("/proc/cpuinfo")
    return set(listing.read_text().split()) if listing.exists() else set()
