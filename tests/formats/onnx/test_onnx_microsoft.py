"""The operators that onnxruntime's optimisers and quantisers write, against onnxruntime itself."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import samediff

NUMBERS = np.random.default_rng(0)


def floats(*shape):
    return NUMBERS.standard_normal(shape, np.float32)


def octets(*shape, dtype=np.uint8, below=256):
    return NUMBERS.integers(0, below, shape).astype(dtype)


def quantized(*shape, scale=0.05, zero=120):
    return octets(*shape), np.float32(scale), np.uint8(zero)


def weights(*shape):
    """Small enough that onnxruntime's pairs of 16-bit products cannot saturate."""
    return octets(*shape, dtype=np.int8, below=100) - np.int8(50)


RESULT = np.float32(0.11), np.uint8(100)
ANGLES = floats(12, 8), floats(12, 8)
COLUMNS = floats(6) ** 2, np.int8([1, -2, 0, 3, 0, 1])


def grouped(new, past, ends, total, *more, packed=False):
    parts = (
        [floats(2, new, 128), None, None] if packed else [floats(2, new, n) for n in (64, 32, 32)]
    )
    cache = [floats(2, 2, past, 16) for _ in range(2)]
    return [*parts, *cache, np.int32(ends) - 1, np.int32(total), *more]


GROUPS = {"num_heads": 4, "kv_num_heads": 2}
LARGE, GAIN = np.float16([[4e4, 0, 0, 0]]), np.ones(4, np.float16)
BITS = {"K": 40, "N": 3, "block_size": 16}
# The operator, its inputs, which outputs are compared, and its attributes.
CASES = [
    ("SimplifiedLayerNormalization", [floats(2, 3, 4), floats(4)], "yy", {"epsilon": 0.1}),
    (
        "SkipSimplifiedLayerNormalization",
        [floats(2, 3, 4), floats(2, 3, 4), floats(4), floats(4)],
        "y--y",
        {},
    ),
    ("FusedMatMul", [floats(2, 4, 3), floats(5, 4)], "y", {"transA": 1, "transB": 1, "alpha": 0.5}),
    (
        "FusedMatMul",
        [floats(3, 2, 4), floats(5, 2, 4)],
        "y",
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    (
        "FusedConv",
        [floats(1, 2, 4, 4), floats(3, 2, 2, 2), floats(3), floats(1, 3, 3, 3)],
        "y",
        {"activation": "Clip", "activation_params": [0.0, 1.5]},
    ),
    (
        "FusedConv",
        [floats(1, 2, 4, 4), floats(3, 2, 2, 2)],
        "y",
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4], "strides": [2, 2]},
    ),
    (
        "FusedGemm",
        [floats(2, 3), floats(4, 3), floats(4)],
        "y",
        {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1, "alpha": 2.0},
    ),
    (
        "MultiHeadAttention",
        [
            floats(2, 3, 8),
            floats(2, 5, 8),
            floats(2, 5, 4),
            floats(20),
            np.int32([5, 2]),
            floats(1, 2, 3, 5),
        ],
        "y",
        {"num_heads": 2, "scale": 0.3},
    ),
    (
        "MultiHeadAttention",
        [
            floats(2, 3, 8),
            floats(2, 3, 8),
            floats(2, 3, 8),
            None,
            None,
            None,
            floats(2, 2, 4, 4),
            floats(2, 2, 4, 4),
        ],
        "yyy",
        {"num_heads": 2, "unidirectional": 1},
    ),
    (
        "MultiHeadAttention",
        [floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 8)],
        "y",
        {"num_heads": 2, "unidirectional": 1},
    ),
    (
        "MultiHeadAttention",
        [floats(2, 3, 8), floats(2, 2, 5, 4), floats(2, 2, 5, 4), floats(24)],
        "y",
        {"num_heads": 2},
    ),
    ("RotaryEmbedding", [floats(2, 3, 32), np.int64([4]), *ANGLES], "y", {}),
    (
        "RotaryEmbedding",
        [floats(2, 2, 3, 16), np.int64([[0, 1, 2], [7, 2, 5]]), *ANGLES],
        "y",
        {"interleaved": 1},
    ),
    (
        "RotaryEmbedding",
        [floats(2, 3, 40), np.int64([1]), *ANGLES],
        "y",
        {"num_heads": 2, "rotary_embedding_dim": 16},
    ),
    ("GroupQueryAttention", grouped(3, 0, [3, 3], 3), "yyy", GROUPS),
    (
        "GroupQueryAttention",
        grouped(1, 4, [5, 3], 5, *ANGLES),
        "yyy",
        GROUPS | {"do_rotary": 1, "softcap": 2.0},
    ),
    (
        "GroupQueryAttention",
        grouped(1, 8, [5, 3], 5, packed=True),
        "yyy",
        GROUPS | {"local_window_size": 2},
    ),
    (
        "GroupQueryAttention",
        grouped(4, 0, [4, 4], 4, *ANGLES, packed=True),
        "yyy",
        GROUPS | {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 2, "scale": 0.4},
    ),
    (
        "GroupQueryAttention",
        grouped(1, 4, [5, 5], 5, *ANGLES, np.int64([[7], [2]]), floats(2, 1, 1, 5)),
        "yyy",
        GROUPS | {"do_rotary": 1, "softcap": 2.0},
    ),
    (
        "QAttention",
        [
            octets(2, 3, 4),
            weights(4, 12),
            floats(12),
            np.float32(0.01),
            floats(12) / 50,
            np.int32([3, 2]),
            np.uint8(128),
            np.zeros(12, np.int8),
        ],
        "y",
        {"num_heads": 2},
    ),
    (
        "MatMulIntegerToFloat",
        [
            octets(2, 3, 4),
            weights(4, 6),
            np.float32(0.1),
            COLUMNS[0],
            np.uint8(9),
            COLUMNS[1],
            floats(6),
        ],
        "y",
        {},
    ),
    ("DynamicQuantizeMatMul", [floats(2, 3, 4), weights(4, 6), *COLUMNS, floats(6)], "y", {}),
    (
        "DynamicQuantizeLSTM",
        [
            floats(4, 2, 3),
            weights(2, 3, 8),
            weights(2, 2, 8),
            floats(2, 16),
            None,
            floats(2, 2, 2),
            None,
            None,
            *[np.float32([0.01, 0.02]), np.int8([0, 1])] * 2,
        ],
        "yyy",
        {"hidden_size": 2, "direction": "bidirectional"},
    ),
    (
        "QGemm",
        [*quantized(4, 3), weights(6, 4), *COLUMNS, np.int32([5, -900, 0, 1, 2, 3])],
        "y",
        {"transA": 1, "transB": 1, "alpha": 0.5},
    ),
    (
        "QGemm",
        [*quantized(3, 4), weights(4, 6), np.float32(0.013), np.int8(0), None, *RESULT],
        "y",
        {},
    ),
    ("QLinearAdd", [*quantized(2, 5), *quantized(5, scale=0.07), *RESULT], "y", {}),
    ("QLinearMul", [*quantized(2, 5), *quantized(5, scale=0.07), *RESULT], "y", {}),
    ("QLinearSigmoid", [*quantized(9), np.float32(1 / 256), None], "y", {}),
    ("QLinearLeakyRelu", [*quantized(9), *RESULT], "y", {"alpha": 0.3}),
    (
        "QLinearSoftmax",
        [*quantized(2, 3, 2), np.float32(1 / 256), np.uint8(0)],
        "y",
        {"axis": 1, "opset": 11},
    ),
    ("QLinearSoftmax", [*quantized(2, 3, 2), np.float32(1 / 256), np.uint8(0)], "y", {"opset": 13}),
    (
        "QLinearAveragePool",
        [*quantized(1, 4, 4, 2), *RESULT],
        "y",
        {"kernel_shape": [3, 3], "channels_last": 1},
    ),
    ("QLinearGlobalAveragePool", [*quantized(1, 2, 3, 3), *RESULT], "y", {}),
    ("QLinearConcat", [*RESULT, *quantized(2, 2), *quantized(2, 3, scale=0.2)], "y", {"axis": 1}),
    ("QLinearWhere", [floats(6) > 0, *quantized(6), *quantized(6, scale=0.2), *RESULT], "y", {}),
    (
        "QEmbedLayerNormalization",
        [
            np.int32([[1, 4, 0]]),
            np.int32([[0, 1, 1]]),
            octets(5, 4),
            octets(3, 4),
            octets(2, 4),
            octets(4),
            octets(4),
            np.int32([[1, 1, 0]]),
            *np.float32([0.1, 0.2, 0.3, 0.01, 0.02]),
            *octets(5),
        ],
        "yy",
        {"epsilon": 0.01},
    ),
    ("MatMulNBits", [floats(2, 2, 40), octets(3, 3, 8), floats(3, 3)], "y", BITS | {"bits": 4}),
    (
        "MatMulNBits",
        [floats(2, 40), octets(3, 3, 8), floats(9), octets(6), None, floats(3)],
        "y",
        BITS | {"bits": 4},
    ),
    (
        "MatMulNBits",
        [floats(2, 40), octets(3, 3, 8), floats(3, 3), floats(3, 3)],
        "y",
        BITS | {"bits": 4},
    ),
    (
        "MatMulNBits",
        [floats(2, 40), octets(3, 3, 16), floats(3, 3), octets(3, 3)],
        "y",
        BITS | {"bits": 8},
    ),
    ("MatMulNBits", [floats(2, 40), octets(3, 3, 4), floats(3, 3)], "y", BITS | {"bits": 2}),
    (
        "QLinearSoftmax",
        [np.zeros((1, 2, 4), np.uint8), *quantized()[1:], np.float32(1 / 256), np.uint8(0)],
        "y",
        {"opset": 11},
    ),
    (
        "QLinearAveragePool",
        [*quantized(1, 1, 6, 6), *RESULT],
        "y",
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
    ),
    # A first prompt reads only the first of its positions, and its padding is no key.
    (
        "GroupQueryAttention",
        grouped(3, 0, [3, 3], 3, *ANGLES, np.int64([[2, 2, 5], [0, 1, 1]])),
        "yyy",
        GROUPS | {"do_rotary": 1},
    ),
    ("GroupQueryAttention", grouped(3, 0, [3, 1], 3), "yyy", GROUPS),
    ("GroupQueryAttention", grouped(1, 2, [3, 3], 3, *[None] * 4, floats(4)), "yyy", GROUPS),
    ("GroupQueryAttention", grouped(3, 0, [3, 1], 3), "yyy", GROUPS | {"local_window_size": 1}),
    (
        "GroupQueryAttention",
        grouped(1, 8, [5, 3], 5, None, None, None, floats(2, 1, 1, 5)),
        "yyy",
        GROUPS,
    ),
    # What overflows float16 on the way to a result that does not.
    ("SkipLayerNormalization", [LARGE[None], LARGE[None], GAIN], "y", {}),
    ("SkipSimplifiedLayerNormalization", [LARGE[None], LARGE[None], GAIN], "y", {}),
    ("EmbedLayerNormalization", [np.int32([[0]]), None, LARGE, LARGE, None, GAIN, GAIN], "yy", {}),
    ("FusedMatMul", [LARGE, LARGE.T], "y", {"alpha": 2.0**-20}),
]


def saved(path, op_type, inputs, outputs, attributes):
    """The feeds of a model of one node, which is written to the path."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    results = [f"y{i}" * (letter == "y") for i, letter in enumerate(outputs)]
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "g",
        declared,
        [onnx.ValueInfoProto(name=name) for name in results if name],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=opsets), path)
    return feeds


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_operator_matches_onnxruntime(case, tmp_path):
    feeds = saved(path := tmp_path / "model.onnx", *case)
    # With more threads, each quantises its own share of an LSTM's batch.
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    wanted = onnxruntime.InferenceSession(path, settings).run(None, feeds)
    found = samediff.load(path, backend="reference").output(feeds).values()
    for got, want in zip(found, wanted, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, 0, 1e-5 * np.abs(want).max())


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (
            (
                "MatMulNBits",
                [floats(2, 40), octets(3, 3, 6), floats(3, 3)],
                "y",
                BITS | {"bits": 3},
            ),
            "2, 4 or 8",
        ),
        (("FusedGemm", [floats(2, 3), floats(3, 3)], "y", {"activation": "Mish"}), "'Mish'"),
        (
            (
                "RotaryEmbedding",
                [floats(2, 3, 32), np.int64([0]), *ANGLES],
                "y",
                {"num_heads": 2, "rotary_embedding_dim": 4},
            ),
            "rotary_embedding_dim / 2",
        ),
    ],
)
def test_what_is_not_supported_is_named(case, message, tmp_path):
    saved(tmp_path / "model.onnx", *case)
    with pytest.raises(samediff.UnsupportedError, match=message):
        samediff.load(tmp_path / "model.onnx")
