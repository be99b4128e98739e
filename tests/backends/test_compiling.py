"""Kernels compile side by side, and once for all that differ only in their outer sizes."""

import threading

import numpy as np
import pytest

import samediff
from samediff import SameDiff
from samediff.backends.llvm import jit, stacks
from samediff.backends.llvm.signature import Signature
from samediff.compiler.loop_ir.steps import Axis, LoopKernel
from samediff.shapes import sizes

numbers = np.random.default_rng(0)


@pytest.fixture
def compiled(monkeypatch):
    """The names of the kernels that go through LLVM."""
    names, compile_module = [], jit.compile_module

    def spy(module, target, name):
        names.extend([name] * name.startswith("kernel_"))
        return compile_module(module, target, name)

    monkeypatch.setattr(jit, "compile_module", spy)
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", "")
    return names


def test_products_of_several_sizes_share_their_code(compiled):
    sd, feeds, outputs, expected = SameDiff(backend="cpu"), {}, [], []
    for m, k, n in [(37, 45, 133), (50, 23, 197), (61, 90, 261)]:
        a, b = (numbers.integers(-9, 9, x).astype("float32") for x in [(m, k), (k, n)])
        x, y = (sd.placeholder(f"x{z.shape}", "float32", z.shape) for z in (a, b))
        feeds |= {x: a, y: b}
        outputs.append(x @ y + 7.25)
        expected.append(a @ b + 7.25)
    results = sd.function(list(feeds), outputs)(*feeds.values())
    assert len(compiled) == 1
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def test_loops_share_code_only_if_their_innermost_loops_agree(compiled):
    sd = SameDiff(backend="cpu")
    arrays = [numbers.normal(size=x) for x in [(5, 7, 19), (11, 3, 19), (5, 7, 21)]]
    inputs = [sd.placeholder(f"x{x.shape}", "float64", x.shape) for x in arrays]
    results = sd.function(inputs, [x[::-1, ::-1] * 7.25 for x in inputs])(*arrays)
    assert len(compiled) == 2
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, array[::-1, ::-1] * 7.25, strict=True)


def test_kernels_are_compiled_at_the_same_time(monkeypatch):
    sd = SameDiff(backend="cpu")
    x, y = sd.placeholder("x", "int16", (3,)), sd.placeholder("y", "float64", (5,))
    both, compile_module = threading.Barrier(2, timeout=60), jit.compile_module

    def meet(module, target, name):
        if name.startswith("kernel_"):
            both.wait()
        return compile_module(module, target, name)

    monkeypatch.setattr(jit, "compile_module", meet)
    monkeypatch.setenv("SAMEDIFF_CACHE_DIR", "")
    samediff.set_num_threads(2)
    results = sd.function([x, y], [x + 7919, y - 7919])(np.zeros(3, "int16"), np.zeros(5))
    assert [each.tolist() for each in results] == [[7919] * 3, [-7919] * 5]


def test_no_thread_starts_after_one_has_failed():
    started = []

    def fail():
        started.append(1)
        raise KeyError

    with pytest.raises(KeyError):
        list(stacks.in_own_threads([fail] * 9, 1))
    assert len(started) == 1


def test_the_bounds_of_an_axis_are_part_of_a_signature():
    """A matmul of at most four rows, for one, has no code for more."""
    n = sizes.unknown()
    lengths = n, sizes.unknown(), sizes.minimum(n, 4), n + 5
    first, *names = (Signature(LoopKernel({}, [Axis(0, x)], [], [], [])).name for x in lengths)
    assert [name == first for name in names] == [True, False, False]
