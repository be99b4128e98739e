"""Ops that are exported as ONNX's own operators, against the reference back end."""

import collections
import warnings

import numpy as np
import onnx
import pytest
from exporting import assert_right_at_other_sizes, assert_same, exported

import samediff
from samediff import SameDiff, cnn, image, linalg, math, nn, rnn

rng = np.random.default_rng(5)


def floats(*shape):
    return rng.normal(size=shape).astype("float32")


MATRIX, CUBE, NCHW, NHWC = floats(4, 6), floats(3, 4, 6), floats(2, 8, 7, 6), floats(2, 7, 6, 8)
EDGES = np.float32([[np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 6, -30, 30]])
INTEGERS = rng.integers(-3, 4, (4, 6))
BYTES = rng.integers(0, 256, (12, 12), "uint8")
SIGNED_BYTES = rng.integers(-128, 128, (12, 12), "int8")
SEQUENCE, LENGTHS = floats(5, 3, 4), np.array([5, 0, 2])
STATISTICS = floats(8), floats(8) ** 2, floats(8), floats(8)
LSTM = {"wx": floats(4, 8), "wh": floats(2, 8), "bias": floats(8), "peepholes": floats(6)}
GRU = {"wx": floats(4, 6), "wh": floats(2, 6), "bias": floats(6), "recurrent_bias": floats(6)}
BOXES = np.float32([[0, 0, 1, 1], [1, 1.1, 0, 0], [0, 2, 1, 3], [0, 2, 1, 2], [0, 0, 2, 1]])


def both_ways(weights):
    stacked = {name: np.stack([x, floats(*x.shape)]) for name, x in weights.items()}
    return stacked | {"direction": "bidirectional"}


def with_nan(x):
    x = x.copy()
    x.flat[[1, x.size // 2]] = np.nan
    return x


def stored(beside, array):
    return samediff.identity.add_to(beside.tensor.graph, array)


def centred(x, zero):
    return x.astype("int32") - (zero if isinstance(zero, int) else zero.astype("int32"))


def quantized_product(x, zero, weights, weights_zero):
    return centred(x, zero) @ centred(stored(x, weights), weights_zero)


def quantized_convolution(x):
    filters = centred(stored(x, SIGNED_BYTES.reshape(12, 4, 3)), -7)
    return cnn.conv1d(centred(x, 100), filters, padding=1, weights_format="OIW")


def row(operator, function, x, *args, **kwargs):
    """The first argument is fed. The exported model must have the operator, if one is named."""
    name = f"{operator}-{function.__name__}"
    return pytest.param(operator, lambda fed: function(fed, *args, **kwargs), x, id=name)


ROWS = [
    row("Relu", nn.relu, EDGES),
    row("Clip", nn.relu6, EDGES),
    row("Clip", nn.hard_tanh, EDGES),
    row("Clip", math.clip_by_value, EDGES, 0.5),
    row("Max", math.clip_by_value, EDGES, np.float32(np.nan)),
    row("Min", math.clip_by_value, EDGES, 2.0, 1.0),
    row("LeakyRelu", nn.leaky_relu, EDGES, 0.3),
    row("PRelu", nn.prelu, EDGES, floats(10)),
    row("Elu", nn.elu, EDGES, 2),
    row("Selu", nn.selu, EDGES),
    row("HardSigmoid", nn.hard_sigmoid, EDGES, 0.1, 0.4),
    row("Sigmoid", nn.sigmoid, EDGES),
    row("Sigmoid", nn.swish, EDGES),
    row("Softplus", nn.softplus, EDGES),
    row("Softsign", nn.softsign, EDGES),
    row("Gelu", nn.gelu, EDGES),
    row("Gelu", nn.precise_gelu, EDGES),
    row("IsNaN", math.is_nan, EDGES),
    row("Greater", samediff.gt, EDGES, 0),
    row("Softmax", nn.softmax, with_nan(CUBE), 1),
    row("LogSoftmax", nn.log_softmax, with_nan(CUBE)),
    row("MatMul", samediff.mmul, CUBE, floats(2, 1, 5, 6), transpose_b=True),
    row("Gemm", samediff.mmul, MATRIX, floats(4, 2), transpose_a=True),
    row("Gemm", nn.linear, MATRIX, floats(6, 2), floats(2)),
    row("Relu", nn.relu_layer, CUBE, floats(6, 2), floats(2)),
    row("Gemm", lambda x: x @ MATRIX.T + MATRIX[:, 0], MATRIX),
    row("MatMulInteger", quantized_product, BYTES, 3, SIGNED_BYTES, SIGNED_BYTES[0]),
    row("MatMulInteger", lambda x: quantized_product(x, x.max(), BYTES, 255), SIGNED_BYTES),
    row("MatMul", quantized_product, BYTES, 256, BYTES, 0),
    row("Einsum", lambda x: samediff.einsum("bij,bkj->bik", x, x), CUBE),
    row("Conv", cnn.conv1d, CUBE, floats(3, 4, 2), padding="causal", stride=2),
    row("Conv", cnn.conv2d, NCHW, floats(3, 2, 4, 6), floats(6), groups=2, padding=[(0, 2), 1]),
    row("Conv", cnn.conv2d, NHWC, floats(3, 2, 8, 3), stride=2, padding="same", data_format="NHWC"),
    row("Conv", cnn.conv2d, NCHW, floats(2, 2, 8, 3), stride=2, padding="same_lower", dilation=2),
    row("Conv", cnn.conv2d, NCHW, floats(1, 1, 8, 3), stride=3, padding="same"),
    row("ConvInteger", quantized_convolution, BYTES.reshape(2, 4, 18)),
    row("Conv", cnn.conv3d, floats(1, 2, 3, 4, 5), floats(2, 2, 2, 2, 3)),
    row("Conv", cnn.depth_wise_conv2d, NCHW, floats(2, 3, 8, 2), floats(16)),
    row("Conv", cnn.separable_conv2d, NCHW, floats(2, 3, 8, 2), floats(1, 1, 16, 3), floats(3)),
    row(
        "ConvTranspose", cnn.deconv2d, NCHW, floats(3, 2, 2, 8), stride=2, padding="same", groups=2
    ),
    row(
        "ConvTranspose", cnn.deconv1d, CUBE, floats(2, 3, 4), floats(3), stride=3, output_padding=2
    ),
    row(None, cnn.deconv1d, CUBE, floats(2, 3, 4), output_padding=2),
    row("MaxPool", cnn.max_pooling2d, with_nan(NCHW), 3, stride=2, padding=1, ceil_mode=True),
    row("MaxPool", cnn.max_pooling2d, NHWC, 2, padding="same", data_format="NHWC"),
    row("MaxPool", cnn.max_pooling1d, CUBE, 2, dilation=2),
    row("MaxPool", lambda x: cnn.max_pooling1d(nn.pad(x, 1, axes=2), 2), CUBE),
    row(None, cnn.max_pooling2d, NCHW, 2, padding=1, ceil_mode=True),
    row(None, cnn.max_pooling1d, CUBE, 2, padding=2),
    row("AveragePool", cnn.avg_pooling2d, NCHW, 3, stride=2, padding=1, ceil_mode=True),
    row("AveragePool", cnn.avg_pooling2d, NCHW, 3, padding="same_lower", count_include_pad=True),
    row("LayerNormalization", nn.layer_norm, with_nan(CUBE), floats(6), floats(6)),
    row("LayerNormalization", nn.layer_norm, CUBE, None, floats(6), (1, 2), epsilon=0.1),
    row("InstanceNormalization", nn.layer_norm, NCHW, floats(8, 1, 1), None, (2, 3)),
    row("RMSNormalization", nn.rms_norm, CUBE, floats(6)),
    row("BatchNormalization", nn.batch_norm, NCHW, *STATISTICS, axis=1, epsilon=0.1),
    row("BatchNormalization", nn.batch_norm, NHWC, *STATISTICS[:2]),
    row(
        "BatchNormalization",
        nn.fused_batch_norm,
        NHWC,
        *STATISTICS[2:],
        *STATISTICS[:2],
        training=False,
    ),
    row("LRN", cnn.local_response_normalization, NHWC, 2, alpha=0.3, beta=0.7, bias=2, axis=-1),
    row("GlobalAveragePool", samediff.mean, NCHW, (2, 3), keepdims=True),
    row("ReduceMean", samediff.mean, CUBE, -1),
    row("ReduceSum", samediff.sum, CUBE, (0, 2)),
    row("ReduceProd", samediff.prod, CUBE, 1, keepdims=True),
    row("ReduceL1", samediff.norm1, CUBE),
    row("ReduceL2", samediff.norm2, CUBE * 1e30, 1),
    row("ReduceSumSquare", samediff.squared_norm, CUBE, 0),
    row("ReduceLogSumExp", math.log_sum_exp, EDGES.reshape(5, 2), 1),
    row("ArgMax", samediff.argmax, with_nan(CUBE), 2),
    row("ArgMin", samediff.argmin, INTEGERS, 0, keepdims=True),
    row("Range", lambda x: samediff.range(9, x.sum(), -2), INTEGERS),
    row("Slice", lambda x: x[1:, ..., -9:-1:2], CUBE),
    row("Slice", samediff.strided_slice, CUBE, [-2, 1], [99, 3], axes=[2, 0]),
    row("Split", samediff.split, CUBE, 3, -1),
    row("Split", samediff.split, CUBE, [1, -1], 1),
    row("Slice", samediff.split, CUBE, [3, 1], 1),
    row("Flatten", samediff.flatten_2d, CUBE, -1),
    row("Tile", samediff.tile, MATRIX, [2, 1, 3]),
    row("Pad", nn.pad, MATRIX, [(1, 0), (2, 3)], constant=1.5),
    row("Pad", nn.pad, MATRIX, 3, "reflect"),
    row("Pad", nn.pad, MATRIX, 9, "edge", axes=1),
    row("Pad", nn.pad, MATRIX, (1, 3), "wrap"),
    row(None, nn.pad, MATRIX, 4, "reflect"),
    row("Trilu", linalg.triu, with_nan(CUBE), -1),
    row("Trilu", linalg.tril, INTEGERS, 2),
    row("DepthToSpace", cnn.depth_to_space, NHWC, 2, mode="CRD", data_format="NHWC"),
    row("SpaceToDepth", cnn.space_to_depth, floats(1, 2, 4, 6), 2),
    row("ReverseSequence", samediff.reverse_sequence, SEQUENCE, LENGTHS, 0, 1),
    row("GatherND", samediff.gather_nd, CUBE, np.array([[[-1]], [[0]], [[2]]]), batch_dims=1),
    row("GatherElements", samediff.take_along_axis, MATRIX, INTEGERS[:1, :3]),
    row("ScatterND", samediff.scatter_nd_update, MATRIX, np.array([[2], [0]]), floats(6)),
    row("OneHot", samediff.one_hot, INTEGERS, 3, on=2.0, off=-1.0),
    row("TopK", samediff.top_k, INTEGERS, 3, 0, largest=False),
    row("GatherElements", samediff.top_k, with_nan(CUBE), 2),
    row("NonZero", samediff.nonzero, EDGES),
    row("Resize", cnn.upsampling2d, NCHW, (3, 2)),
    row("Resize", image.image_resize, NHWC, (21, 12), method="nearest"),
    row("Resize", image.image_resize, NHWC, (4, 11)),
    row("Resize", image.image_resize, NHWC, (1, 11), coordinates="align_corners"),
    row("Resize", image.image_resize, NHWC, (9, 4), coordinates="asymmetric"),
    row(None, image.image_resize, NHWC, (3, 4), antialias=True),
    row("LSTM", rnn.lstm_layer, SEQUENCE, floats(2), floats(2), **LSTM, cell_activation="relu"),
    row("LSTM", rnn.lstm_layer, SEQUENCE, None, floats(3, 2), LENGTHS, **both_ways(LSTM)),
    row("LSTM", rnn.lstm_layer, SEQUENCE, **both_ways(LSTM), merge="sum", batch_first=True),
    row("Loop", rnn.lstm_layer, SEQUENCE, **LSTM, cell_clip=0.1),
    row("GRU", rnn.gru, SEQUENCE, floats(2), **GRU, lengths=LENGTHS, direction="reverse"),
    row(
        "GRU",
        rnn.gru,
        SEQUENCE,
        **both_ways(GRU),
        reset_after=True,
        merge="stack",
        batch_first=True,
    ),
    row("NonMaxSuppression", image.non_max_suppression, BOXES, np.float32([1, 2, 2, 0, 1])),
    row(None, image.non_max_suppression, BOXES, floats(5), 2, padded=True),
]


def built(function, x, shape):
    sd = SameDiff()
    fed = sd.placeholder("x", x.dtype, shape)
    results = function(fed)
    return sd, {fed: x}, list(results) if isinstance(results, tuple) else [results]


def operators_in(folder):
    return collections.Counter(x.op_type for x in onnx.load(folder / "m.onnx").graph.node)


def assert_right(sd, feeds, outputs, folder, tolerance, **options):
    with warnings.catch_warnings(action="ignore"):
        expected = sd.function(list(feeds), outputs, backend="reference")(*feeds.values())
    assert_same(exported(sd, outputs, folder, **options)(feeds), expected, tolerance)


@pytest.mark.parametrize(("operator", "function", "x"), ROWS)
def test_operator_is_used_and_right(operator, function, x, tmp_path):
    assert_right(*built(function, x, x.shape), tmp_path, 2e-6)
    assert operator is None or operator in operators_in(tmp_path)


@pytest.mark.parametrize("opset", [14, 24])
@pytest.mark.parametrize(("operator", "function", "x"), ROWS)
def test_other_opsets(operator, function, x, opset, tmp_path):
    assert_right(*built(function, x, x.shape), tmp_path, 2e-6, opset=opset)


@pytest.mark.parametrize(("operator", "function", "x"), ROWS)
def test_dynamic_sizes(operator, function, x, tmp_path):
    sd, feeds, outputs = built(function, x, [None] * x.ndim)
    assert_right_at_other_sizes(exported(sd, outputs, tmp_path), sd, feeds, outputs, 1e-5)


def test_a_product_that_is_read_again_is_computed_once(tmp_path):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("batch", 6))
    product = x @ MATRIX.T
    assert_right(sd, {x: MATRIX}, [product + floats(4), product], tmp_path, 1e-6)
    assert operators_in(tmp_path) == {"MatMul": 1, "Add": 1}


def test_the_number_of_kept_boxes_is_read_from_the_operator(tmp_path):
    def kept(boxes):
        return samediff.zeros_like(image.non_max_suppression(boxes, floats(5)))

    assert_right(*built(kept, BOXES, BOXES.shape), tmp_path, 0)
    assert "Loop" not in operators_in(tmp_path)
