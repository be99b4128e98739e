"""What the comparison with ND4J cannot show of elementwise ops: the errors."""

import numpy as np
import pytest
from flat_files import FlatFile

import samediff


@pytest.mark.parametrize("element", [np.nan, -np.inf])
def test_check_numerics_raises_for_what_is_not_finite(element, tmp_path):
    file = FlatFile()
    file.op("check_numerics", [file.placeholder("x", "float64", (2,))], "float64", name="y")
    y = file.load(tmp_path)["y"]
    assert y.eval({"x": np.array([1.0, 2])}).tolist() == [1, 2]
    with pytest.raises(samediff.ExecutionError, match="not finite"):
        y.eval({"x": np.array([1.0, element])})


def test_a_derivative_of_zeta_in_its_exponent_is_not_written_as_zeta(tmp_path):
    sd = samediff.SameDiff()
    x = sd.placeholder("x", "float64", (2,))
    sd.grad(samediff.math.zeta(x, 1.5).sum(), x)
    with pytest.raises(samediff.UnsupportedError, match="derivative of zeta"):
        sd.save(tmp_path / "m.fb")
