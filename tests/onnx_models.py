"""Small ONNX models from their text form, and onnxruntime's results for them."""

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose, assert_array_equal

import samediff


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def parsed(text, opset=17, ml=3, **weights):
    opsets = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": {ml}'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")
    arrays = (onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(arrays)
    return model


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def check_agrees(sd, model, feeds, tolerance=1e-5):
    """The graph gives what onnxruntime makes of the model."""
    found = sd.output(feeds, [x.name for x in model.graph.output]).values()
    for got, want in zip(found, in_onnxruntime(model, feeds), strict=True):
        want = np.float32([list(x.values()) for x in want]) if isinstance(want, list) else want
        if want.dtype.kind == "f":
            assert_allclose(got, want, tolerance, tolerance, strict=True)
        else:
            assert_array_equal(got, want.astype(got.dtype), strict=True)


def check_runs(model, tolerance=1e-5, **feeds):
    for backend in "reference", "cpu":
        check_agrees(sd := samediff.load(model, backend=backend), model, feeds, tolerance)
    return sd


def single_node(operator, inputs, outputs=1, opset=17, ml=3, **attributes):
    """A model of one node, and its feeds. None leaves an input out."""
    domain, _, op_type = operator.rpartition(".")
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    model, results = parsed("g () => () {}", opset, ml), [f"y{i}" for i in range(outputs)]
    model.graph.node.append(
        onnx.helper.make_node(op_type, names, results, domain=domain, **attributes)
    )
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in results)
    return model, feeds


def check_node(operator, inputs, outputs=1, tolerance=1e-5, **attributes):
    model, feeds = single_node(operator, inputs, outputs, **attributes)
    return check_runs(model, tolerance, **feeds)
