"""TensorFlow Lite's operators and kinds of tensor, against NumPy."""

import numpy as np
import onnxruntime
import pytest
from tflite_cases import CASES

import samediff


def assert_results(found, expected):
    assert len(found) == len(expected)
    for got, want in zip(found, expected, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want.astype("float32"), 1e-5, 1e-6, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


def loaded(name):
    content, inputs, expected = CASES[name]()
    sd = samediff.load(content)
    return sd, dict(zip(sd.inputs, inputs, strict=True)), expected


@pytest.mark.parametrize("name", CASES)
def test_results(name):
    sd, feeds, expected = loaded(name)
    assert_results(list(sd.output(feeds, backend="reference").values()), expected)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", CASES)
def test_results_when_compiled_and_saved(name, tmp_path):
    sd, feeds, expected = loaded(name)
    sd.save(tmp_path / "model.samediff")
    assert_results(
        list(samediff.load(tmp_path / "model.samediff").output(feeds).values()), expected
    )
    sd.save(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_results(session.run(None, feeds), expected)


@pytest.mark.parametrize(
    "name",
    [
        "integer_convolution-int8",
        "integer_convolution-uint8",
        "dynamic_range_product-asymmetric",
        "dynamic_range_convolution",
    ],
)
def test_quantised_products_reach_the_integer_kernels(name):
    sd, feeds, expected = loaded(name)
    function = sd.function(sd.inputs, sd.outputs, backend="cpu")
    assert_results(function(*feeds.values()), expected)
    assert "in integers" in function.explain(*feeds.values())
