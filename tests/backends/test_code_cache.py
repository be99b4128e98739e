"""The cache of object code is private and bounded, and damage to it is never an error."""

import os
import resource
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from processes import forked, status_in_fork

import samediff
from samediff import SameDiff
from samediff.backends.llvm import jit, object_cache
from samediff.backends.llvm.target import host

CODE = bytes(range(256)) * 15  # an entry of it takes one block of 4 KiB
pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def keep(name="kernel"):
    object_cache.keep(name, host(), CODE + name.encode())


def is_cached(name="kernel", target=None):
    found = object_cache.fetch(name, target or host())
    assert found in (None, CODE + name.encode())
    return found is not None


def compute():
    """Run a kernel that no other test has loaded."""
    x = SameDiff(backend="cpu").placeholder("x", "int64", (3,))
    assert (x * 7919 + 104729).eval({x: [0, 1, 2]}).tolist() == [104729, 112648, 120567]


def test_only_the_owner_can_read_or_write_the_cache(folder):
    usual = os.umask(0)
    try:
        keep()
    finally:
        os.umask(usual)
    modes = [stat.S_IMODE(x.stat().st_mode) for x in (folder, *folder.glob("*.o"))]
    assert (modes, is_cached()) == ([0o700, 0o600], True)


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_a_folder_that_others_can_write_to_is_left_alone(folder, mode):
    keep()
    before = set(folder.iterdir())
    folder.chmod(mode)
    with pytest.warns(UserWarning, match="another user can write to"):
        assert not is_cached()
    keep("other")
    assert set(folder.iterdir()) == before


def test_an_entry_that_others_can_write_to_is_not_loaded(folder):
    keep()
    next(folder.glob("*.o")).chmod(0o666)
    assert not is_cached()


def test_another_users_cache_is_not_loaded(folder, monkeypatch):
    keep()
    if os.geteuid() == 0:
        os.chown(folder, 4321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="another user"):
        assert not is_cached()


@pytest.mark.parametrize("length", [0, 20, 32, 2000, None])
def test_a_damaged_entry_is_replaced(folder, length):
    keep()
    (entry,) = folder.glob("*.o")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:99] + b"?" + whole[100:] if length is None else whole[:length])
    assert not is_cached()
    keep()
    assert is_cached()


def test_another_processors_entry_is_not_loaded_even_under_this_ones_name(folder):
    others = replace(host(), cpu="other"), replace(host(), features="+other")
    keep()
    assert not any(is_cached(target=other) for other in others)
    (own,) = folder.glob("*.o")
    own.unlink()
    object_cache.keep("kernel", others[0], CODE)
    next(folder.glob("*.o")).rename(own)
    assert not is_cached()


def test_the_cache_is_bounded_and_evicts_the_least_recently_used(folder, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_CACHE_MIB", "1")
    for number in range(200):
        keep(f"old{number}")
    unrelated = [folder / "notes.txt", folder / "main.o"]
    abandoned = folder / f"{'0' * 40}.o.abc.part"
    for path in (*unrelated, abandoned):
        path.touch()
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    assert is_cached("old7")
    for number in range(220):
        keep(f"new{number}")
        assert len(os.listdir(folder)) <= 256 + len(unrelated) + 1
    assert all(map(is_cached, ["old7", "new0", "new219"]))
    for number in range(40):
        keep(f"newer{number}")
    assert [x.exists() for x in (*unrelated, abandoned)] == [True, True, False]


def test_the_size_limit_must_be_a_number(folder, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_CACHE_MIB", "1G")
    with pytest.raises(samediff.SameDiffError, match="SAMEDIFF_CACHE_MIB must be a whole number"):
        keep()


@forked
def test_processes_write_read_and_trim_the_cache_at_once(folder, monkeypatch):
    def churn(seed):
        hits = 0
        for number in np.random.default_rng(seed).integers(400, size=400):
            hits += is_cached(f"kernel{number}")
            keep(f"kernel{number}")
        assert hits

    monkeypatch.setenv("SAMEDIFF_CACHE_MIB", "1")
    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(lambda seed: status_in_fork(lambda: churn(seed)), range(4)))
    assert 128 < len(list(folder.glob("*.o"))) <= 256 + 4 * 32
    assert not list(folder.glob("*.part"))


@forked
def test_a_full_disk_costs_only_a_compile(folder):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    compute()
    assert not list(folder.iterdir())


@forked
def test_a_read_only_cache_is_still_read(folder, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    assert status_in_fork(compute) == 0
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    # Permissions would not stop root.
    for name in ("open", "utime", "mkdir"):
        monkeypatch.setattr(os, name, refuse)
    keep()
    assert not is_cached()
    monkeypatch.setattr(jit, "compile_module", None)
    compute()


@forked
def test_a_folder_that_cannot_be_made_costs_only_a_compile(folder):
    folder.touch()
    compute()
