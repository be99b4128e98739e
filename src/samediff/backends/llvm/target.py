"""The machine that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from samediff.core import settings

_USUAL_CACHE_BYTES = 32 << 20


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    # LLVM's list, such as "+avx2,-avx512f".
    features: str
    # The size of the last-level cache.
    cache_bytes: int = _USUAL_CACHE_BYTES

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @functools.cached_property
    def has_mask_registers(self) -> bool:
        """Whether a partial vector costs no more than a whole one."""
        return self.has("avx512bw") and self.has("avx512vl")

    @functools.cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has_mask_registers else 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has_mask_registers else 32

    @property
    def lanes(self) -> int:
        """Elements per loop iteration. 64-bit types take two registers, which hides latency."""
        return self.vector_bytes // 4


@functools.cache
def host() -> Target:
    disabled = tuple(settings.disabled_cpu_features())
    try:
        present = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot ask on every system; the CPU's name then implies them
        present = {}
    enabled = {name: on and not name.startswith(disabled) for name, on in present.items()}
    # Disabled features come last, since enabling one also enables those that it implies.
    ordered = sorted(enabled, key=lambda name: (not enabled[name], name))
    features = ",".join(("+" if enabled[name] else "-") + name for name in ordered)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, _cache_bytes())


def _cache_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index3/size").read_text(encoding="ascii")
        return int(size.strip().removesuffix("K")) << 10 or _USUAL_CACHE_BYTES
    except (OSError, ValueError):  # only Linux has the file
        return _USUAL_CACHE_BYTES
