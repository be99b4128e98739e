"""Small `.tflite` files, with results from NumPy. `make check-tflite` also gives them to LiteRT."""

import functools
import struct
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit
from tflite_files import LiteFile, options, quantised

from samediff.formats.tflite import schema

VALID, RELU, RELU6, TANH = 1, 1, 3, 4
CASES = {}


class Case(NamedTuple):
    content: bytes
    inputs: list
    expected: list


def case(*variants):
    """Registers a function of a new file and a source of arrays, which gives inputs and results."""

    def register(build):
        def make(*arguments):
            file, random = LiteFile(), np.random.default_rng(0)
            inputs, expected = build(file, Arrays(random), *arguments)
            return Case(file.content(), inputs, expected)

        for variant in variants or [None]:
            name = build.__name__ + (f"-{variant}" if variant else "")
            CASES[name] = functools.partial(make, *[variant] * bool(variant))
        return build

    return register


class Arrays(NamedTuple):
    random: np.random.Generator

    def floats(self, *shape):
        return self.random.normal(0, 0.5, shape).astype("float32")

    def integers(self, dtype, *shape, limit=None):
        low, high = (-limit, limit) if limit else (np.iinfo(dtype).min + 1, np.iinfo(dtype).max)
        return self.random.integers(low, high, shape, dtype, endpoint=True)

    def scales(self, *shape):
        return self.random.uniform(0.002, 0.004, shape).astype("float32")


def windows(x, size, stride=1):
    """(batch, rows, columns, channels, size, size)."""
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def codes(x, scale, zero, dtype):
    return np.clip(np.rint(x / scale) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(
        dtype
    )


def rounded_rows(x, *, asymmetric):
    if not asymmetric:
        step = abs(x).max(-1, keepdims=True) / 127
        return np.rint(x / step) * step
    low, high = x.min(-1, keepdims=True).clip(max=0), x.max(-1, keepdims=True).clip(0)
    step = (high - low) / 255
    zero = np.rint(-low / step)
    return (np.clip(np.rint(x / step) + zero, 0, 255) - zero) * step


def nibbles(array):
    flat = array.ravel().astype("uint8") & 15
    return flat[::2] | flat[1::2] << 4


@case()
def float_convolutions(f, a):
    x, w, b, d = a.floats(1, 7, 7, 3), a.floats(4, 3, 3, 3), a.floats(4), a.floats(1, 2, 2, 8)
    y = np.einsum("nhwcij,oijc->nhwo", windows(np.pad(x, [[0], [1], [1], [0]]), 3, 2), w) + b
    z = np.einsum("nhwcij,ijcm->nhwcm", windows(y.clip(0, 6), 2), d.reshape(2, 2, 4, 2))
    table = options("Conv2D", stride_w=2, stride_h=2, activation=RELU6)
    operands = [f.input(x), f.constant(w, name="kernel"), f.constant(b, name="bias")]
    hidden = f.add("CONV_2D", operands, f.tensor(y.shape, name="hidden"), table)
    table = options("DepthwiseConv2D", padding=VALID, stride_w=1, stride_h=1, multiplier=2)
    operands = [hidden, f.constant(d, name="depthwise"), None]
    f.returns(f.add("DEPTHWISE_CONV_2D", operands[:2], f.tensor((1, 3, 3, 8)), table))
    return [x], [z.reshape(1, 3, 3, 8)]


@case("int8", "uint8", "int16")
def integer_convolution(f, a, dtype):
    """int8 has a scale for each channel, and the older uint8 a zero point for its weights."""
    x, w = (
        a.integers(dtype, 1, 5, 5, 8),
        a.integers("uint8" if dtype == "uint8" else "int8", 4, 3, 3, 8),
    )
    b = a.integers("int64" if dtype == "int16" else "int32", 4, limit=999)
    zero, w_zero, scales = {"int8": (-9, 0, a.scales(4)), "uint8": (120, 131, a.scales(1))}.get(
        dtype, (0, 0, a.scales(4))
    )
    step = np.float32(0.05 / (256 if dtype == "int16" else 1))
    padded = np.pad(x.astype(int) - zero, [[0], [1], [1], [0]])
    sums = np.einsum("nhwcij,oijc->nhwo", windows(padded, 3), w.astype(int) - w_zero) + b
    expected = codes((sums * scales * step).clip(0), 3 * step, zero, dtype)
    operands = [
        f.input(x, quantised(step, zero)),
        f.constant(w, quantised(scales, w_zero), name="kernel"),
        f.constant(b, quantised(scales * step), name="bias"),
    ]
    result = f.tensor(expected.shape, dtype, quantised(3 * step, zero))
    table = options("Conv2D", stride_w=1, stride_h=1, activation=RELU)
    f.returns(f.add("CONV_2D", operands, result, table))
    return [x], [expected]


@case("int8", "uint8")
def integer_average_rounds_ties_away_from_zero(f, a, dtype):
    x, scale = a.integers(dtype, 1, 8, 8, 4), quantised(0.0371, 5)
    mean = windows(x, 2, 2).mean((4, 5))
    table = options("Pool2D", padding=VALID, stride_w=2, stride_h=2, filter_w=2, filter_h=2)
    f.returns(
        f.add("AVERAGE_POOL_2D", [f.input(x, scale)], f.tensor(mean.shape, dtype, scale), table)
    )
    return [x], [np.trunc(mean + np.copysign(0.5, mean)).astype(dtype)]


@case()
def casts_and_reshapes_ignore_scales(f, a):
    x = a.integers("uint8", 2, 3)
    fed = f.input(x, quantised(0.5, 7))
    flat = f.add(
        "RESHAPE", [fed], f.tensor([6], "uint8", quantised(3, 1)), options("Reshape", new_shape=[6])
    )
    f.returns(flat, f.add("CAST", [fed], f.tensor(x.shape)))
    return [x], [x.ravel(), x.astype("float32")]


@case()
def moved_integers_ignore_scales(f, a):
    x = a.integers("int8", 3)
    fed, other = f.input(x, quantised(0.5, 7)), quantised(0.25, -3)
    f.returns(
        f.add("REVERSE_V2", [fed, f.constant([0])], f.tensor([3], "int8", other)),
        f.add("MATRIX_DIAG", [fed], f.tensor((3, 3), "int8", quantised(0.5, 7))),
    )
    return [x], [x[::-1], np.diag(x)]


@case("symmetric", "asymmetric", "declared_unsigned", "int4", "blockwise")
def dynamic_range_product(f, a, kind):
    x, b = a.floats(3, 64), a.floats(4)
    w, scales = (
        a.integers("int8", 4, 64, limit=7 if kind in ("int4", "blockwise") else 127),
        a.scales(4, 1),
    )
    if kind == "blockwise":
        stored = a.scales(4, 2).astype("float16")
        blocks = schema.Quantization(details=schema.Blockwise(f.constant(stored), -1, 32))
        weights, scales = (
            f.constant(nibbles(w), blocks, shape=w.shape, dtype="int4"),
            stored.repeat(32, 1),
        )
    elif kind == "int4":
        weights = f.constant(nibbles(w), quantised(scales), shape=w.shape, dtype="int4")
    elif kind == "declared_unsigned":
        weights, scales = f.constant(w.view("uint8"), quantised(scales[0])), scales[0]
    else:
        weights = f.constant(w, quantised(scales), name="kernel")
    asymmetric = kind in ("asymmetric", "blockwise")
    table = options("FullyConnected", asymmetric=asymmetric)
    f.returns(
        f.add("FULLY_CONNECTED", [f.input(x), weights, f.constant(b)], f.tensor((3, 4)), table)
    )
    return [x], [rounded_rows(x, asymmetric=asymmetric) @ (w * scales.astype("float32")).T + b]


@case()
def dynamic_range_convolution(f, a):
    x, w, scales = a.floats(2, 5, 5, 4), a.integers("int8", 6, 3, 3, 4), a.scales(6)
    rounded = rounded_rows(x.reshape(2, -1), asymmetric=True).reshape(x.shape)
    y = (
        np.einsum("nhwcij,oijc->nhwo", windows(np.pad(rounded, [[0], [1], [1], [0]]), 3), w)
        * scales
    )
    operands = [f.input(x), f.constant(w, quantised(scales)), f.constant(np.zeros(6, "float32"))]
    f.returns(
        f.add("CONV_2D", operands, f.tensor(y.shape), options("Conv2D", stride_w=1, stride_h=1))
    )
    return [x], [y]


@case()
def float16_weights(f, a):
    x, w = a.floats(1, 2, 3), a.floats(4, 6).astype("float16")
    wide = f.add("DEQUANTIZE", [f.constant(w, name="kernel")], f.tensor(w.shape))
    f.returns(
        f.add(
            "FULLY_CONNECTED", [f.input(x), wide, None], f.tensor((1, 4)), options("FullyConnected")
        )
    )
    return [x], [x.reshape(1, 6) @ w.T]


@case()
def sparse_blocks(f, a):
    x, blocks, w = a.floats(2, 8), a.floats(3, 4), np.zeros((3, 8), "float32")
    w[0, 4:], w[2, :4], w[2, 4:] = blocks
    compressed = schema.Dimension(
        1, 0, schema.Uint8Vector([0, 1, 1, 3]), schema.Uint16Vector([1, 0, 1])
    )
    dimensions = [schema.Dimension(0, 3), compressed, schema.Dimension(0, 4)]
    sparse = f.constant(blocks, shape=w.shape, sparsity=schema.Sparsity([0, 1, 2], [1], dimensions))
    operands = [f.input(x), f.add("DENSIFY", [sparse], f.tensor(w.shape)), None]
    f.returns(f.add("FULLY_CONNECTED", operands, f.tensor((2, 3)), options("FullyConnected")))
    return [x], [x @ w.T]


@case()
def quantised_embedding(f, a):
    rows, table, scales = np.int32([4, 0, 4]), a.integers("int8", 5, 6), a.scales(5, 1)
    operands = [f.input(rows), f.constant(table, quantised(scales))]
    f.returns(f.add("EMBEDDING_LOOKUP", operands, f.tensor((3, 6))))
    return [rows], [(table * scales)[rows]]


@case()
def l2_pooling_and_softmax(f, a):
    x = a.floats(1, 4, 4, 3)
    y = np.sqrt((windows(x, 2, 2) ** 2).mean((4, 5)))
    table = options("Pool2D", padding=VALID, stride_w=2, stride_h=2, filter_w=2, filter_h=2)
    pooled = f.add("L2_POOL_2D", [f.input(x)], f.tensor(y.shape), table)
    f.returns(f.add("SOFTMAX", [pooled], f.tensor(y.shape), options("Softmax", beta=2)))
    return [x], [np.exp(2 * y) / np.exp(2 * y).sum(-1, keepdims=True)]


@case()
def operators_of_tensorflow(f, a):
    x = a.floats(2, 5, 3)
    fed, table = f.input(x), options("StridedSlice", offset=True, shrink_axis_mask=0)
    bounds = [f.constant(each) for each in ([0, 1, 1], [2, 3, 1], [1, 1, 1])]
    widths = f.constant([[0, 0], [2, 1], [0, 1]])
    f.returns(
        f.add("STRIDED_SLICE", [fed, *bounds], f.tensor((2, 3, 1)), table),
        f.add("MEAN", [fed, f.constant([1, -2])], f.tensor((2, 3)), options("Reducer")),
        f.add(
            "ARG_MAX",
            [fed, f.constant([1])],
            f.tensor((2, 3), "int32"),
            options("ArgMax", result_type=2),
        ),
        f.add("MIRROR_PAD", [fed, widths], f.tensor((2, 8, 4)), options("MirrorPad", mode=1)),
        f.add("GATHER", [fed, f.constant([2, 0])], f.tensor((2, 5, 2)), options("Gather", axis=-1)),
        f.add("SUB", [fed, f.constant(x[0])], f.tensor(x.shape), options("Sub", activation=RELU)),
    )
    mirrored = np.pad(x, [[0, 0], [2, 1], [0, 1]], "symmetric")
    positions = x.argmax(1).astype("int32")
    return [x], [x[:, 1:4, 1:2], x.mean(1), positions, mirrored, x[..., [2, 0]], (x - x[0]).clip(0)]


@case("builtin", "mediapipe")
def transposed_convolution(f, a, kind):
    x, w, b = a.floats(1, 3, 2, 4), a.floats(5, 2, 2, 4), a.floats(5)
    y = np.einsum("nhwc,oijc->nhiwjo", x, w).reshape(1, 6, 4, 5) + b
    fed, kernel, bias, result = f.input(x), f.constant(w), f.constant(b), f.tensor(y.shape)
    if kind == "builtin":
        table = options("TransposeConv", stride_w=2, stride_h=2)
        f.add("TRANSPOSE_CONV", [f.constant(y.shape), kernel, fed, bias], result, table)
    else:
        f.add(
            "Convolution2DTransposeBias",
            [fed, kernel, bias],
            result,
            custom=struct.pack("<3i", 1, 2, 2),
        )
    f.returns(result)
    return [x], [y]


@case()
def update_moves_into_bounds(f, a):
    x, update, starts = a.floats(2, 5), a.floats(2, 2), np.int32([1, 4])
    f.returns(
        f.add("DYNAMIC_UPDATE_SLICE", list(map(f.input, (x, update, starts))), f.tensor(x.shape))
    )
    return [x, update, starts], [np.hstack([x[:, :3], update])]


@case()
def stablehlo_pad_and_gather(f, a):
    x, starts = a.floats(3, 4), np.int32([[2, 3], [0, 1]])
    fed, padded = f.input(x), np.full((6, 5), 9, "float32")
    padded[1::2, :3] = x[:, 1:]
    pads = options("StablehloPad", low=[1, -1], high=[0, 2], interior=[1, 0])
    slices = options(
        "StablehloGather",
        offset_dims=[1],
        collapsed_dims=[0],
        start_index_map=[0, 1],
        index_vector_dim=1,
        slice_sizes=[1, 2],
    )
    f.returns(
        f.add("STABLEHLO_PAD", [fed, f.constant(np.float32(9))], f.tensor(padded.shape), pads),
        f.add("STABLEHLO_GATHER", [fed, f.input(starts)], f.tensor((2, 2)), slices),
    )
    return [x, starts], [padded, np.stack([x[2, 2:], x[0, 1:3]])]


class Lstm:
    """The weights of one direction. With `is_fancy` it has all the options of the operator."""

    def __init__(self, a, features, units, *, is_fancy):
        self.is_fancy, self.units, self.width = is_fancy, units, units - is_fancy
        self.w, self.r = a.floats(4, units, features), a.floats(4, units, self.width)
        self.b, self.peep, self.gain = a.floats(3, 4, units)
        self.projection, self.offset = a.floats(self.width, units), a.floats(self.width)

    def operands(self, f):
        def gates(arrays):
            return [
                None if self.is_fancy and not k else f.constant(x) for k, x in enumerate(arrays)
            ]

        extras = [self.projection, self.offset]
        peepholes = gates(self.peep[[0, 1, 3]]) if self.is_fancy else [None] * 3
        ends = [f.constant(x) if self.is_fancy else None for x in extras]
        self.gains = gates(self.gain) if self.is_fancy else []
        return [*gates(self.w), *gates(self.r), *peepholes, *gates(self.b), *ends]

    def states(self, f, batch):
        return [f.tensor((batch, n), is_variable=True) for n in (self.width, self.units)]

    def gate(self, k, x, h, c):
        total = x @ self.w[k].T + h @ self.r[k].T
        if self.is_fancy:
            total = total + c * self.peep[k] * (k != 2)
            total = (
                (total - total.mean(1, keepdims=True)) / total.std(1, keepdims=True) * self.gain[k]
            )
        return (np.tanh if k == 2 else expit)(total + self.b[k])

    def run(self, sequence):
        h, c = (np.zeros((sequence.shape[1], n)) for n in (self.width, self.units))
        outputs = []
        for x in sequence:
            i, forget, g = (self.gate(k, x, h, c) for k in range(3))
            c = (
                (forget * c + (1 - forget) * g).clip(-0.4, 0.4)
                if self.is_fancy
                else forget * c + i * g
            )
            h = self.gate(3, x, h, c) * np.tanh(c)
            outputs.append(
                h := (h @ self.projection.T + self.offset).clip(-0.5, 0.5) if self.is_fancy else h
            )
        return np.array(outputs, "float32")


@case("plain", "fancy")
def sequence_lstm(f, a, kind):
    x, lstm = a.floats(2, 4, 3), Lstm(a, 3, 5, is_fancy=kind == "fancy")
    y = lstm.run(x.swapaxes(0, 1)).swapaxes(0, 1)
    clips = {"cell_clip": 0.4, "projection_clip": 0.5} if lstm.is_fancy else {}
    operands = [f.input(x), *lstm.operands(f), *lstm.states(f, 2), *lstm.gains]
    table = options("SequenceLSTM", activation=TANH, **clips)
    f.returns(f.add("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, f.tensor(y.shape), table))
    return [x], [y]


@case()
def lstm_steps_that_share_their_state(f, a):
    x, lstm = a.floats(2, 1, 3), Lstm(a, 3, 5, is_fancy=False)
    shared, table = (
        [*lstm.operands(f), *lstm.states(f, 1), *[None] * 4],
        options("LSTM", activation=TANH),
    )
    f.returns(*(f.add("LSTM", [f.input(row), *shared], f.tensor((1, 5)), table) for row in x))
    return list(x), list(lstm.run(x))


@case()
def bidirectional_lstm(f, a):
    x, (forth, back) = a.floats(4, 2, 3), (Lstm(a, 3, 5, is_fancy=False) for _ in range(2))
    y = np.concatenate([forth.run(x), back.run(x[::-1])[::-1]], -1)
    weights, states = (
        [*forth.operands(f), *back.operands(f)],
        [*forth.states(f, 2), *back.states(f, 2)],
    )
    operands = [f.input(x), *weights, *states, *[None] * 9]
    table = options("BidirectionalLSTM", activation=TANH, merges=True)
    f.returns(f.add("BIDIRECTIONAL_SEQUENCE_LSTM", operands, f.tensor(y.shape), table))
    return [x], [y]


@case()
def bidirectional_rnn(f, a):
    x, expected = a.floats(2, 4, 3), []
    operands = [f.input(x)]
    for step in 1, -1:
        w, r, b, states = a.floats(5, 3), a.floats(5, 5), a.floats(5), [np.zeros((2, 5), "float32")]
        for row in x.swapaxes(0, 1)[::step]:
            states.append((row @ w.T + states[-1] @ r.T + b).clip(0))
        expected.append(np.stack(states[1:][::step], 1))
        operands += [*map(f.constant, (w, r, b)), f.tensor((2, 5), is_variable=True)]
    results, table = (
        [f.tensor(y.shape) for y in expected],
        options("BidirectionalRNN", activation=RELU),
    )
    f.returns(*f.add("BIDIRECTIONAL_SEQUENCE_RNN", [*operands, None, None, None], results, table))
    return [x], expected


@case()
def svdf_steps(f, a):
    x, features, times, b = a.floats(2, 1, 3), a.floats(4, 3), a.floats(4, 3), a.floats(2)
    shared = [*map(f.constant, (features, times, b)), f.tensor((1, 12), is_variable=True)]
    f.returns(
        *(
            f.add("SVDF", [f.input(row), *shared], f.tensor((1, 2)), options("SVDF", rank=2))
            for row in x
        )
    )
    first, second = x @ features.T
    filtered = first * times[:, 2], first * times[:, 1] + second * times[:, 2]
    return list(x), [y.reshape(1, 2, 2).sum(-1) + b for y in filtered]


@case("then", "else")
def branch(f, a, side):
    x, test = a.floats(3), np.array([side == "then"])
    table = options("If", then_subgraph=1, else_subgraph=2)
    f.returns(f.add("IF", [f.input(test), f.input(x)], f.tensor([3]), table))
    for op_type in "SIN", "EXP":
        f.start_subgraph()
        f.returns(f.add(op_type, [f.input(x)], f.tensor([3])))
    return [test, x], [np.sin(x) if test else np.exp(x)]


@case()
def loop(f, a):
    x, count = a.floats(3), np.array(3, "int32")
    results, table = (
        [f.tensor([], "int32"), f.tensor([3])],
        options("While", cond_subgraph=1, body_subgraph=2),
    )
    f.returns(f.add("WHILE", [f.input(count), f.input(x)], results, table)[1])
    f.start_subgraph()
    left, _ = f.input(count), f.input(x)
    f.returns(f.add("GREATER", [left, f.constant(0)], f.tensor([], "bool")))
    f.start_subgraph()
    fewer = f.add("SUB", [f.input(count), f.constant(1)], f.tensor([], "int32"), options("Sub"))
    f.returns(
        fewer,
        f.add("MUL", [f.input(x), f.constant(x, name="factor")], f.tensor([3]), options("Mul")),
    )
    return [count, x], [x**4]


@case()
def composite(f, a):
    x, attributes = a.floats(3), np.frombuffer(flexbuffers.Dumps({"power": 2}), "uint8")
    table = options("Composite", name="my.square", decomposition_subgraph=1, attributes=attributes)
    f.returns(f.add("STABLEHLO_COMPOSITE", [f.input(x)], f.tensor([3]), table))
    f.start_subgraph()
    f.returns(f.add("SQUARE", [f.input(x)], f.tensor([3])))
    return [x], [x * x]


def handle(f):
    return f.add("VAR_HANDLE", [], f.tensor([], "resource"), options("VarHandle", shared_name="v"))


@case()
def initialised_variable(f, a):
    x, value = a.floats(3), a.floats(3)
    f.add("CALL_ONCE", [], [], options("CallOnce", init_subgraph=1))
    read = f.add("READ_VARIABLE", [handle(f)], f.tensor([3]))
    f.returns(f.add("MUL", [f.input(x), read], f.tensor([3]), options("Mul")))
    f.start_subgraph()
    f.add("ASSIGN_VARIABLE", [handle(f), f.constant(value)], [])
    return [x], [x * value]


@case("fast", "regular")
def detections(f, a, kind):
    """The first two boxes overlap, and are best at different classes. The last scores too low."""
    anchors = np.float32([[0.5, 0.5, 1, 1], [0.5, 0.6, 1, 1], [5, 5, 2, 1], [9, 9, 1, 1]])
    offsets = np.float32([[[0, 0, 0, 0], [0, 0, 0, 0], [10, -10, 0, 5 * np.log(2)], [0, 0, 0, 0]]])
    scores = np.float32([[[1, 0.9, 0.1], [0, 0.5, 0.8], [0, 0.2, 0.25], [1, 0.1, 0.2]]])
    settings = {
        "max_detections": 4 if kind == "regular" else 2,
        "max_classes_per_detection": 1,
        "num_classes": 2,
    }
    settings |= {
        "nms_score_threshold": 0.25,
        "nms_iou_threshold": 0.5,
        "use_regular_nms": kind == "regular",
    }
    settings |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    rows = [[0, 0, 1, 1, 0, 0.9], [0, 0.1, 1, 1.1, 1, 0.8], [6, 3, 8, 5, 1, 0.25]]
    rows = np.float32([[*rows, [0] * 6] if kind == "regular" else rows[::2]])
    expected = [rows[..., :4], rows[..., 4], rows[..., 5], np.float32([2 + (kind == "regular")])]
    operands, results = (
        [f.input(offsets), f.input(scores), f.constant(anchors)],
        [f.tensor(y.shape) for y in expected],
    )
    f.returns(
        *f.add(
            "TFLite_Detection_PostProcess", operands, results, custom=flexbuffers.Dumps(settings)
        )
    )
    return [offsets, scores], expected
