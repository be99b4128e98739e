"""Loops of tiny kernels run as one function, and hand the unusual steps back to the driver."""

import numpy as np
import pytest

import samediff
from samediff import ExecutionError, SameDiff


def test_a_tape_grows_while_scalars_stay_in_registers():
    sd = SameDiff(backend="cpu")
    x, n = sd.placeholder("x", "float64", ()), sd.placeholder("n", "int64", ())
    y = sd.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, np.sin(y)), (0, x))[1]
    function = sd.function([x, n], [y, sd.grad(y, x)])
    value, slope = 1.0, 1.0
    for _ in range(100_000):
        value, slope = np.sin(value), slope * np.cos(value)
    np.testing.assert_allclose(function(1.0, 100_000), [value, slope], rtol=1e-9)
    assert "native loops: 2" in function.explain()


@pytest.mark.parametrize("width", [0, 3, 100_000])
def test_a_kernel_that_turns_out_large_gives_the_same(width):
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "int64", (4, None))
    total, rows = sd.scan(lambda total, row: (total + row.sum(), row + total), np.int64(0), x)
    function, feed = sd.function([x], [total, rows]), np.arange(4 * width).reshape(4, width)
    before = np.cumsum(feed.sum(1)) - feed.sum(1)
    found = function(feed)
    assert found[0] == feed.sum()
    np.testing.assert_array_equal(found[1], feed + before[:, None])
    assert "native loops: 1" in function.explain()


def test_a_failed_check_names_its_own_value():
    sd = SameDiff(backend="cpu")
    picks, table = sd.placeholder("picks", "int64", (3,)), sd.constant("table", np.arange(5.0))
    total = sd.scan(lambda y, i: (y + samediff.gather(table, i), None), np.float64(0), picks)[0]
    function = sd.function([picks], [total])
    with pytest.raises(ExecutionError, match="77"):
        function([1, 77, 2])
    assert function([1, 4, 2])[0] == 7
    assert "native loops: 1" in function.explain()


@pytest.mark.parametrize("loop", ["scan", "while_loop"])
def test_a_random_walk_of_scalars_compiles(loop):
    """With the loop's counter in a register, LLVM takes minutes."""
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ())
    if loop == "scan":
        end, _ = sd.scan(lambda y, _: (y + sd.random.normal(shape=()), ()), x, length=50)
    else:
        end = sd.while_loop(lambda y: y < 25, lambda y: y + sd.random.uniform(shape=()), x)
    native, reference = (sd.function([x], [end], backend=name) for name in ("cpu", "reference"))
    sd.random.seed(0)
    found = native(0.0)
    sd.random.seed(0)
    np.testing.assert_allclose(found, reference(0.0), rtol=1e-12)
    assert "native loops: 1" in native.explain()
