"""The default number of threads, on mock trees of Linux's files and mock records of Windows."""

import struct

import pytest

from samediff.core import cgroups, cpus

UNIFIED = "29 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def version_1(top="/", controllers="cpu,cpuacct"):
    return f"35 29 0:30 {top} /sys/fs/cgroup/{controllers} rw - cgroup cgroup rw,{controllers}\n"


def quota(folder, microseconds):
    names = (f"cpu,cpuacct/{folder}/cpu.cfs_{x}_us" for x in ("quota", "period"))
    return dict(zip(names, (microseconds, 100_000), strict=True))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def mock_system(root, groups, mounts, files):
    write(root, {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts})
    write(root / "sys/fs/cgroup", files)
    return root


QUOTAS = {
    "v2 container": ("0::/", UNIFIED, {"cpu.max": "250000 100000"}, 2.5),
    "v2 unlimited": ("0::/a", UNIFIED, {"a/cpu.max": "max 100000"}, None),
    "v2 parent": (
        "0::/a/b:c",
        UNIFIED,
        {"a/cpu.max": "3000 1000", "a/b:c/cpu.max": "8000 1000", "other/cpu.max": "1 1"},
        3,
    ),
    "v2 child": ("0::/a/b", UNIFIED, {"a/cpu.max": "max 1000", "a/b/cpu.max": "500 1000"}, 0.5),
    "v1 unlimited": ("3:cpu,cpuacct:/", version_1(), quota(".", -1), None),
    "v1 nested": (
        "4:cpuset:/other\n3:cpu,cpuacct:/a/b\n0::/",
        version_1(controllers="cpuset") + version_1(),
        quota("a", 400_000) | quota("a/b", -1) | quota("other", 100_000),
        4,
    ),
    "v1 container": (
        "3:cpu,cpuacct:/docker/a b/inner",
        version_1(r"/docker/a\040b"),
        quota(".", 600_000) | quota("inner", 200_000),
        2,
    ),
    "v1 outside its mount": ("3:cpu,cpuacct:/", version_1("/docker/a"), quota(".", 200_000), 2),
    "damaged": ("0::/\nnonsense", UNIFIED + "nonsense", {"cpu.max": "1000 0"}, None),
    "no groups": ("", "", {}, None),
}


@pytest.mark.parametrize("case", QUOTAS)
def test_the_tightest_quota_above_the_process_counts(case, tmp_path):
    *system, expected = QUOTAS[case]
    assert cgroups.cpu_quota(mock_system(tmp_path, *system)) == expected


def test_the_tightest_memory_limit_above_the_process_counts(tmp_path):
    files = {"a/memory.max": 4096, "a/b/memory.max": "max"}
    assert cgroups.memory_limit(mock_system(tmp_path / "2", "0::/a/b", UNIFIED, files)) == 4096
    files = {"memory/a/memory.limit_in_bytes": 8192, "memory/memory.limit_in_bytes": 2**62}
    root = mock_system(tmp_path / "1", "4:memory:/a", version_1(controllers="memory"), files)
    assert cgroups.memory_limit(root) == 8192


@pytest.mark.parametrize(("share", "threads"), [(None, 8), (0.1, 1), (2.5, 3), (64, 8)])
def test_a_quota_is_rounded_up(share, threads, monkeypatch):
    monkeypatch.setattr(cpus, "_physical_cores", lambda: 8)
    monkeypatch.setattr(cgroups, "cpu_quota", lambda: share)
    assert cpus.usable_cores() == threads


@pytest.mark.parametrize(
    ("allowed", "cores"), [(range(6), 4), ([0, 2], 1), ([0, 1], 2), ([8, 9], 2)]
)
def test_linux_counts_a_core_once(allowed, cores, tmp_path):
    siblings = enumerate(["0,2", "1,3", "0,2", "1,3", "4", "5"])
    write(tmp_path, {f"cpu{n}/topology/thread_siblings_list": x for n, x in siblings})
    assert cpus.linux_cores(allowed, tmp_path) == cores


@pytest.mark.parametrize(("allowed", "cores"), [(None, 4), (0b0011, 1), (0b0110, 2)])
def test_windows_counts_a_core_once(allowed, cores):
    records = b"".join(
        struct.pack("<IIBB20xHQH6x", 0, 48, 1, 0, 1, mask, group)
        for group in (0, 1)
        for mask in (0b0011, 0b1100)
    )
    assert cpus.windows_cores(records, allowed) == cores
