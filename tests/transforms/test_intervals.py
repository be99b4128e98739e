import numpy as np
import pytest

from samediff import primitives as p
from samediff.core.dtypes import FLOAT16, FLOAT32
from samediff.transforms.intervals import finite_intervals


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: x * y, (-10, 15)),
        (lambda x, y: x * x, (0, 9)),
        (lambda x, y: p.absolute(x) - y, (-5, -1)),
        (lambda x, y: x / y, (-0.5, 0.75)),
        (lambda x, y: p.select(y > 0, x, y), (-2, 3)),
        (lambda x, y: p.select(p.equal(x, 1), y, x), (-2, 5)),
        (lambda x, y: y / x, None),
        (lambda x, y: p.sqrt(x), None),
        (lambda x, y: p.minimum(y * 1e38, 1), None),
        (lambda x, y: p.cast(y * 2e4, FLOAT16), None),
        (lambda x, y: p.floor_mod(x, y), None),
    ],
)
def test_bounds(function, expected):
    x, y = (p.parameter(FLOAT32, ()) for _ in range(2))
    assert finite_intervals([function(x, y)], {x: (-2, 3), y: (4, 5)}) == (expected and [expected])


def test_a_parameter_that_may_be_nan_has_no_bounds():
    x = p.parameter(FLOAT32, ())
    assert finite_intervals([p.sign(x)], {x: (np.nan, np.nan)}) is None
