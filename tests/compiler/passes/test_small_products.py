import numpy as np
import pytest

from samediff import SameDiff

numbers = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("left", "right", "is_expanded"),
    [
        ((50, 3, 4), (50, 4, 2), True),
        ((2, 70, 1), (2, 1, 40), True),
        ((2, 70, 1), (1, 40), True),
        ((50, 3, 9), (50, 9, 2), False),
        ((50, 3, 4), (4, 2), False),
    ],
)
def test_outer_products_and_batches_of_tiny_ones_are_loops(left, right, is_expanded):
    sd = SameDiff(backend="cpu")
    a, b = sd.placeholder("a", "float64", left), sd.placeholder("b", "float64", right)
    function, x, y = (
        sd.function([a, b], [a @ b]),
        numbers.normal(size=left),
        numbers.normal(size=right),
    )
    x[0, 0] = 0
    (got,) = function(x, y)
    np.testing.assert_allclose(got, x @ y, atol=1e-14)
    assert not np.signbit(got[0, 0]).any()
    assert ("matmul [" not in function.explain()) == is_expanded


def test_a_tiny_product_in_a_loop_is_a_loop():
    sd = SameDiff(backend="cpu")
    a = sd.placeholder("a", "float64", (4, 4))
    function = sd.function([a], [sd.scan(lambda x, _: (x @ a, ()), a, length=3)[0]])
    x = numbers.normal(size=(4, 4))
    np.testing.assert_allclose(function(x)[0], np.linalg.matrix_power(x, 4), atol=1e-13)
    assert "native loops: 1" in function.explain()
