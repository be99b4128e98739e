"""A change to the internals of llvmlite, NumPy or CPython gives a slower path or a clear error."""

import ctypes
import platform
import re
from types import SimpleNamespace

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import pytest
from processes import forked

from samediff import SameDiff, UnsupportedError
from samediff.backends.cpu.python import fast_call, objects
from samediff.backends.cpu.python.entry import driver
from samediff.backends.llvm import codegen, cpython
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.target import host


def assert_repeated_calls_are_right():
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float64", (3,))
    function = sd.function([x], [x + 1])
    for number in range(5):
        assert function(np.full(3, float(number)))[0].tolist() == [number + 1] * 3


def test_the_installed_versions_pass_every_self_test():
    objects.require_driver_layouts()
    assert fast_call._binder() is not None
    assert codegen._pass_manager_class() is not llvm.ModulePassManager
    name = "LLVMPY_TargetMachineEmitToMemory"
    assert codegen._without_lock(name) is not getattr(llvm.ffi.lib, name)


def test_llvmlite_without_its_lock_is_an_error_that_names_the_version(monkeypatch):
    monkeypatch.setattr(codegen, "llvm", SimpleNamespace(ffi=SimpleNamespace(lib=object())))
    with pytest.raises(UnsupportedError, match=re.escape(f"llvmlite {llvmlite.__version__}")):
        codegen._llvmlite_lock()


@forked
def test_llvmlite_without_dispose_still_compiles(monkeypatch):
    monkeypatch.delattr(llvm.newpassmanagers.NewPassManager, "_dispose")
    codegen._pass_manager_class.cache_clear()
    module = Module()
    module.function("empty", "")
    assert codegen.compile_module(module, host(), "empty")
    assert codegen._pass_manager_class() is llvm.ModulePassManager


def test_a_missing_c_api_function_is_an_error_that_names_the_version(monkeypatch):
    monkeypatch.setattr(ctypes, "pythonapi", SimpleNamespace())
    with pytest.raises(UnsupportedError, match=f"{platform.python_version()} lacks PyTuple_New"):
        cpython.python_address("PyTuple_New")


@pytest.mark.parametrize(
    ("offset", "library"),
    [("_TUPLE_ITEMS", f"Python {platform.python_version()}"), ("_DATA", f"NumPy {np.__version__}")],
)
@forked
def test_a_layout_that_the_driver_cannot_read_is_an_error(offset, library, monkeypatch):
    monkeypatch.setattr(objects, offset, getattr(objects, offset) - 1)
    driver.cache_clear()
    with pytest.raises(UnsupportedError, match=re.escape(library)):
        assert_repeated_calls_are_right()


@pytest.mark.parametrize("name", ["_RANK", "_SHAPE", "_DTYPE", "_FLAGS", "_NUMPY_ABI", "_METH_O"])
@forked
def test_any_other_changed_layout_turns_the_fast_call_off(name, monkeypatch):
    monkeypatch.setattr(objects, name, getattr(objects, name) + 1)
    fast_call._binder.cache_clear()
    assert_repeated_calls_are_right()
    assert fast_call._binder() is None


@forked
def test_numpy_without_its_c_api_table_turns_the_fast_call_off(monkeypatch):
    monkeypatch.delattr(np._core._multiarray_umath, "_ARRAY_API")
    fast_call._binder.cache_clear()
    assert_repeated_calls_are_right()
    assert fast_call._binder() is None
