"""Quantised files as onnxruntime's tools write them, and a product with 4-bit weights.

Peers are timed with their default kernels, which saturate on AVX2. Results are compared with
onnxruntime's exact mode. One rounding that goes the other way changes all that follows, so they may
differ by as much as quantisation itself does.
"""

import functools

import numpy as np

from workloads import models
from workloads.base import Workload
from workloads.inference import LOADERS, model_onnxruntime, model_samediff, one_shape

_TOLERANCE = 0.1
# 336 MB of codes and scales, which no cache holds.
_ROWS, _DEPTH, _BLOCK = 1 << 17, 4096, 32


def _quantise_statically(name, per_channel, path):
    import onnx
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        def __init__(self, source):
            names = [x.name for x in onnx.load(source).graph.input]
            self.batches = iter([dict(zip(names, models.network_inputs(name, 8), strict=True))])

        def get_next(self):
            return next(self.batches, None)

    path.parent.mkdir(parents=True, exist_ok=True)
    quantization.quant_pre_process(models.network_path(name), path, skip_symbolic_shape=True)
    types = {"activation_type": quantization.QuantType.QUInt8, "per_channel": per_channel}
    quantization.quantize_static(path, path, Images(path), **types)


def static_path(name, per_channel=False):
    write = functools.partial(_quantise_statically, name, per_channel)
    return models.exported(f"{name}-int8{'-per-channel' * per_channel}", write)


def _write_four_bits(path):
    import onnx

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[1, {_DEPTH}] x) => (float[1, {_ROWS}] y) {{
            y = com.microsoft.MatMulNBits<K={_DEPTH}, N={_ROWS}, block_size={_BLOCK}>(x, w, s)
        }}""")
    random, blocks = np.random.default_rng(0), (_ROWS, _DEPTH // _BLOCK)
    codes = random.integers(0, 256, (*blocks, _BLOCK // 2), np.uint8)
    arrays = codes, random.random(blocks, np.float32)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays, "ws"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


def _model(path, inputs, loaders=LOADERS, mark=1.1, tolerance=_TOLERANCE, **work):
    contenders = {name: functools.partial(one_shape, load) for name, load in loaders.items()}
    oracle = functools.partial(one_shape, functools.partial(model_onnxruntime, exact=True))
    return Workload(lambda: (path(), *inputs()), contenders, mark, tolerance, oracle=oracle, **work)


def _network(name, per_channel):
    path = functools.partial(static_path, name, per_channel)
    return _model(path, functools.partial(models.network_inputs, name))


WORKLOADS = {
    **{
        f"int8 MiniLM, {batch} x 128": _model(
            models.quantised_minilm_path, functools.partial(models.minilm_inputs, batch, 128)
        )
        for batch in (1, 8)
    },
    "int8 ResNet-50": _network("resnet50", False),
    "int8 ResNet-50, a scale for each channel": _network("resnet50", True),
    "int8 MobileNetV2": _network("mobilenet_v2", False),
    "int8 MobileNetV2, a scale for each channel": _network("mobilenet_v2", True),
    "one row by 4-bit weights, 131,072 x 4,096": _model(
        lambda: models.exported("four-bits", _write_four_bits),
        lambda: [np.random.default_rng(0).standard_normal((1, _DEPTH), np.float32)],
        {"samediff": model_samediff, "onnxruntime": model_onnxruntime},
        mark=1,
        tolerance=1e-5,
        bytes=_ROWS * _DEPTH // _BLOCK * (_BLOCK // 2 + 4),
    ),
}
