"""Single layers of vision models, each as an ONNX file of one node on NCHW images."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from workloads.base import Workload
from workloads.inference import LOADERS


def layer_call(load, operator, attributes, feeds, constants):
    """The node's inputs are the feeds, and then the constants, of which None leaves one out."""
    from onnx import TensorProto, helper, numpy_helper, save

    def declared(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    inputs = [declared(f"x{i}", x.shape) for i, x in enumerate(feeds)]
    stored = {f"c{i}": x for i, x in enumerate(constants)}
    names = [*(x.name for x in inputs), *("" if x is None else name for name, x in stored.items())]
    graph = helper.make_graph(
        [helper.make_node(operator, names, ["y"], **attributes)],
        operator,
        inputs,
        [declared("y", [None] * feeds[0].ndim)],
        [numpy_helper.from_array(x, name) for name, x in stored.items() if x is not None],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = str(Path(folder) / "layer.onnx")
        save(model, path)
        return functools.partial(load(path), *feeds)


def _normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _layer(operator, arrays, tolerance=1e-5, **attributes):
    """`arrays` gives the list of feeds and the list of constants."""
    contenders = {
        name: functools.partial(layer_call, load, operator, attributes)
        for name, load in LOADERS.items()
    }
    return Workload(arrays, contenders, 1, tolerance)


def _pool(operator, shape, size, stride):
    settings = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
    return _layer(operator, lambda: ([_normal(*shape)], []), **settings)


WORKLOADS = {
    "a 7 x 7 depthwise layer, 96 x 56 x 56": _layer(
        "Conv",
        lambda: ([_normal(1, 96, 56, 56)], [_normal(96, 1, 7, 7), _normal(96)]),
        group=96,
        pads=[3] * 4,
    ),
    "a 13 x 13 max pool, 512 x 20 x 20": _pool("MaxPool", (1, 512, 20, 20), 13, 1),
    "a 3 x 3 average pool, 192 x 35 x 35": _pool("AveragePool", (1, 192, 35, 35), 3, 1),
    "bilinear resizing by 2, 64 x 80 x 80": _layer(
        "Resize",
        lambda: ([_normal(1, 64, 80, 80)], [None, np.array([1, 1, 2, 2], np.float32)]),
        mode="linear",
    ),
    # In float32 a position near 80 is rounded by 1e-5 of a pixel, which each runtime does its way.
    "grid_sample, 32 x 80 x 80": _layer(
        "GridSample", lambda: ([_normal(1, 32, 80, 80), np.tanh(_normal(1, 80, 80, 2))], []), 1e-4
    ),
}
