"""Runs tests on an emulated AArch64 processor with NEON's dot product.

    python tools/check_arm.py [ARGUMENTS OF PYTEST]

It needs `qemu-aarch64-static` and `micromamba`, and installs an AArch64 Python into `build/arm`.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PREFIX, PACKAGES = ROOT / "build" / "arm" / "python", ROOT / "build" / "arm" / "packages"
TESTS = "tests/backends/cpu/test_quantised_kernels.py"
# qemu shows the host's /proc/cpuinfo, from which LLVM would read the features.
RUN = """
import sys, llvmlite.binding, pytest
llvmlite.binding.get_host_cpu_features = lambda: {"neon": True, "dotprod": True}
sys.exit(pytest.main(sys.argv[1:]))
"""


def install():
    conda = (
        "--platform",
        "linux-aarch64",
        "-c",
        "conda-forge",
        "python=3.11",
        "sysroot_linux-aarch64",
    )
    subprocess.run(["micromamba", "create", "-yq", "-p", PREFIX, *conda], check=True)
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    platforms = (f"--platform=manylinux{x}_aarch64" for x in ("2014", "_2_27", "_2_28"))
    options = "-q", "--target", PACKAGES, "--python-version=3.11", "--only-binary=:all:", *platforms
    pip = sys.executable, "-m", "pip", "install"
    subprocess.run([*pip, *options, *needed, "gguf", "onnxruntime", "pytest"], check=True)


if __name__ == "__main__":
    if not PACKAGES.exists():
        install()
    sysroot = PREFIX / "aarch64-conda-linux-gnu" / "sysroot"
    python = "qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", sysroot, PREFIX / "bin" / "python"
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'src'}:{PACKAGES}"}
    command = [*python, "-c", RUN, "-q", *(sys.argv[1:] or [TESTS])]
    sys.exit(subprocess.run(command, cwd=ROOT, env=environment).returncode)
