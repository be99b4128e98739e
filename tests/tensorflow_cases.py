"""Single TensorFlow nodes, with results from NumPy, SciPy or TensorFlow's documentation.

An array is fed. A list or a number is a constant: int32, or float32 if it holds a float.
"""

import itertools

import numpy as np
from op_cases.case import positive, uniform
from scipy import special
from tensorflow_files import F32, F64, I32, Model

NAN, INF, I64 = np.nan, np.inf, np.dtype("int64")
f, i, wide = np.float32, np.int32, np.int64
X, Y = uniform(2, 3, 4), uniform(2, 3, 4)
COUNTS = np.arange(12, dtype=I32).reshape(3, 4)
SQUARE = uniform(3, 3) + 5 * np.eye(3)
IMAGES, KERNEL = uniform(2, 5, 6, 4), uniform(3, 2, 4, 2)
CASES = []


def case(op, *inputs, gives, **attributes):
    """`gives` is the first result, or a tuple of the leading ones."""
    CASES.append((op, inputs, attributes, gives if isinstance(gives, tuple) else (gives,)))


def windows(x, kernel, strides, pads, fill=0.0):
    """(batch, rows, columns, channels, *kernel) of NHWC images."""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, kernel, (1, 2))[
        :, :: strides[0], :: strides[1]
    ]


def first(x):
    return np.moveaxis(x, -1, 1)


# Elementwise
case("Div", i([-7, 7]), i([2, -2]), gives=i([-3, -3]))
case("FloorDiv", i([-7, 7]), i([2, 2]), gives=i([-4, 3]))
case("FloorDiv", f([1, -1]), f([0.1, 0.3]), gives=f([10, -4]))
case("TruncateDiv", f([1, -1]), f([0.1, 0.3]), gives=f([10, -3]))
case("Reciprocal", i([1, -1, 2]), gives=i([1, -1, 0]))
case("MulNoNan", f([INF, NAN, 2]), f([0, 0, 3]), gives=f([0, 0, 6]))
case("Maximum", f([1, NAN, 3]), f([2, 0, NAN]), gives=f([2, NAN, NAN]))
case("Igamma", f([0, 0, 1]), f([0, 1, 1]), gives=f([0, NAN, 1 - np.exp(-1)]))
case("LeftShift", i([1, 1]), i([40, -3]), gives=i([-(2**31), 1]))
case("NotEqual", [1.0] * 3, [1.0, 2.0], incompatible_shape_error=False, gives=np.array(True))
case("Select", np.array([True, False]), X, Y, gives=np.stack([X[0], Y[1]]))
case("Select", X > 0, X, Y, gives=np.where(X > 0, X, Y))
case("Cast", np.array([1 + 0.9 * 2**-23]), DstT=F32, Truncate=True, gives=f([1]))
case("LeakyRelu", f([-1, 2]), gives=f([-0.2, 2]))
case("Bucketize", f([-5, 10, 150]), boundaries=[0.0, 10.0, 100.0], gives=i([0, 2, 3]))

# Reductions
case("Sum", COUNTS, [-1], keep_dims=True, gives=i([[6], [22], [38]]))
case("Mean", -COUNTS, i([1]), gives=i([-1, -5, -9]))
case("Max", X, np.zeros(0, I32), gives=X)
case("ArgMin", X, i(1), output_type=I32, gives=i(X.argmin(1)))
case("Cumsum", i([1, 2, 3]), 0, exclusive=True, reverse=True, gives=i([5, 3, 0]))
case("SegmentMean", i([1, 2, 9]), i([0, 0, 2]), gives=i([1, 0, 9]))
case("UnsortedSegmentSum", f([1, 2, 4]), i([2, -1, 2]), 3, gives=f([0, 0, 5]))
case("SparseSegmentMean", f([1, 2, 4]), i([2, 0, 1]), i([0, 0, 1]), gives=f([2.5, 2]))
case("Bincount", i([1, 1, 7, 0]), 3, f([]), gives=f([1, 2, 0]))
case("DenseBincount", i([[1, 1], [0, 5]]), 2, f([[1, 2], [3, 4]]), gives=f([[0, 3], [3, 0]]))
case("HistogramFixedWidth", f([-1, 0, 1.5, 2, 5, 15]), [0.0, 5.0], 5, gives=i([2, 1, 1, 0, 2]))

# Creation and movement
case("Range", 0.0, 0.3, 0.1, gives=f([0, 0.1, 0.2]))
case("Range", i(9), i(1), i(-3), gives=i([9, 6, 3]))
case("RaggedRange", i([2, 5, 8]), i([3, 5, 11]), 1, gives=(wide([0, 1, 1, 4]), i([2, 8, 9, 10])))
case("OneHot", i([1, -1]), 2, 5.0, 0.0, axis=0, gives=f([[0, 0], [5, 0]]))
case("Shape", X, gives=i([2, 3, 4]))
case("ShapeN", X, COUNTS, out_type=I64, gives=(wide([2, 3, 4]), wide([3, 4])))
case("Reshape", X[:0], [0, -1], gives=np.zeros((0, 12)))
case("EnsureShape", X, shape=(2, None, 4), gives=X)
case("Transpose", X, i([2, 0, 1]), gives=X.transpose(2, 0, 1))
case("BroadcastTo", X[0], i([2, 3, 4]), gives=X[[0, 0]])
case("Concat", 1, X, Y, gives=np.hstack([X, Y]))
case("SplitV", X, i([1, -1, 1]), -1, num_split=3, gives=tuple(np.split(X, [1, 3], -1)))
case("MirrorPad", i([1, 2, 3]), [[2, 1]], mode="SYMMETRIC", gives=i([2, 1, 1, 2, 3, 3]))
case("ReverseSequence", COUNTS[:2, :2], i([2, 1]), seq_dim=1, gives=i([[1, 0], [4, 5]]))
case("Slice", X, i([1, 0, 2]), [1, -1, 2], gives=X[1:, :, 2:])
for bounds in ([0, -1, 0, 1], i([0, -1, 0, 1])):
    masks = {"new_axis_mask": 1, "shrink_axis_mask": 2, "ellipsis_mask": 4, "end_mask": 8}
    case("StridedSlice", X, bounds, [0] * 4, [1, 1, 1, 2], **masks, gives=X[None, -1, ..., 1::2])

# Selection
PICKS = i([[3, 0], [1, 1]])
PICKED = np.stack([X[0][:, [3, 0]], X[1][:, [1, 1]]])
case("GatherV2", X, PICKS, -1, batch_dims=1, gives=PICKED)
case("TensorScatterMax", f([1, 5, 1]), i([[0], [1]]), f([3, 3]), gives=f([3, 5, 1]))
case("SparseToDense", i([1, 2]), [4], f(7), f(-1), gives=f([-1, 7, 7, -1]))
case(
    "SparseTensorDenseMatMul",
    i([[0, 1]]),
    f([2]),
    [1, 2],
    f([[3]]),
    adjoint_a=True,
    gives=f([[0], [6]]),
)
case("Where", X > 1, gives=np.argwhere(X > 1))
case("TopKV2", f([1, 3, 3, 2]), 2, gives=(f([3, 3]), i([1, 2])))
case(
    "InTopKV2",
    f([[1, 2, 2], [3, NAN, 1], [1, 2, 3]]),
    i([2, 0, 0]),
    1,
    gives=np.array([1, 0, 0], bool),
)
case("NthElement", X, 1, reverse=True, gives=np.sort(X)[..., -2])
case("UpperBound", f([[0, 3, 9, 9]]), f([[2, 9]]), gives=i([[1, 4]]))
case(
    "UniqueWithCounts",
    f([4, NAN, 1, NAN, 4]),
    gives=(f([4, NAN, 1, NAN]), i([0, 1, 2, 3, 0]), i([2, 1, 1, 1])),
)
case("UnravelIndex", i([2, 5, 7]), [3, 3], gives=i([[0, 1, 2], [2, 2, 1]]))

# Linear algebra
case("BatchMatMulV2", X, Y[0], adj_y=True, gives=X @ Y[0].T)
case("MatrixInverse", SQUARE, adjoint=True, gives=np.linalg.inv(SQUARE.T))
case("Cholesky", SQUARE, gives=np.linalg.cholesky(np.tril(SQUARE) + np.tril(SQUARE, -1).T))
case(
    "MatrixTriangularSolve", SQUARE, X[0], lower=False, gives=np.linalg.solve(np.triu(SQUARE), X[0])
)
case("Svd", f([[0, 2], [3, 0]]), gives=(f([3, 2]), f([[0, 1], [1, 0]]), f(np.eye(2))))
case("MatrixDiag", i([1, 2]), gives=i([[1, 0], [0, 2]]))
case("MatrixDiagPart", X, gives=np.diagonal(X, 0, 1, 2))
BAND = i([[-1, 2, 7], [1, 6, 11], [0, 5, 10], [4, 9, -1]])
IN_BAND = np.triu(np.tril(COUNTS, 2), -1)
case("MatrixDiagPartV3", COUNTS, [-1, 2], -1, gives=BAND)
case("MatrixDiagV3", BAND, [-1, 2], 3, 4, 0, gives=IN_BAND)
case("MatrixDiagV3", i([1, 2]), 1, -1, -1, 0, gives=i(np.diag([1, 2], 1)))
case("MatrixSetDiagV3", COUNTS * 0, BAND, [-1, 2], gives=IN_BAND)

# Windows. "SAME" with these strides pads (1, 1) and (0, 0).
for padding, pads in (
    ("SAME", [(1, 1), (0, 0)]),
    ("VALID", [(0, 0)] * 2),
    ("EXPLICIT", [(0, 2), (1, 0)]),
):
    taps = windows(IMAGES, (3, 2), (2, 4), pads)
    result = np.einsum("nyxchw,hwco->nyxo", taps, KERNEL)
    amounts = {"explicit_paddings": [0, 0, *pads[0], *pads[1], 0, 0]} if padding[0] == "E" else {}
    last = {"strides": [1, 2, 4, 1], "padding": padding, **amounts}
    case("Conv2D", IMAGES, KERNEL, **last, gives=result)
    spread = np.zeros((2, 5 + sum(pads[0]), 6 + sum(pads[1]), 4))
    for y, x in itertools.product(*map(range, result.shape[1:3])):
        block = spread[:, 2 * y : 2 * y + 3, 4 * x : 4 * x + 2]
        block += np.einsum("no,hwco->nhwc", result[:, y, x], KERNEL)
    spread = spread[:, pads[0][0] :, pads[1][0] :][:, :5, :6]
    case("Conv2DBackpropInput", i(IMAGES.shape), KERNEL, result, **last, gives=spread)
    by_weights = np.einsum("nyxchw,nyxo->hwco", taps, result)
    case("Conv2DBackpropFilter", IMAGES, [*KERNEL.shape], result, **last, gives=by_weights)

TAPS = windows(IMAGES, (3, 2), (2, 2), [(1, 1), (0, 0)], NAN)
FIRST = {"strides": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"}
EACH = np.einsum("nyxchw,hwco->ncoyx", np.nan_to_num(TAPS), KERNEL)
case("DepthwiseConv2dNative", first(IMAGES), KERNEL, **FIRST, gives=EACH.reshape(2, 8, 3, 3))
case("Conv2D", first(IMAGES), KERNEL.reshape(3, 2, 1, 8), **FIRST, gives=EACH.reshape(2, 8, 3, 3))
case("AvgPool", first(IMAGES), ksize=[1, 1, 3, 2], **FIRST, gives=first(np.nanmean(TAPS, (4, 5))))
PAIRS = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}
case("MaxPool", IMAGES, **PAIRS, gives=np.maximum(IMAGES[..., ::2], IMAGES[..., 1::2]))
ROW, HALVES = f([1, 4, 3, 3]).reshape(1, 1, 4, 1), f([4, 3]).reshape(1, 1, 2, 1)
ALONG = {"ksize": [1, 1, 2, 1], "strides": [1, 1, 2, 1], "padding": "VALID"}
case("MaxPoolWithArgmax", ROW, **ALONG, gives=(HALVES, wide([[[[1], [2]]]])))
case("MaxPoolGrad", ROW, HALVES, HALVES, **ALONG, gives=f([[[[0], [4], [3], [0]]]]))

# Layers
SCALE, OFFSET = positive(4), uniform(4)
MEAN, VARIANCE = IMAGES.mean((0, 1, 2)), IMAGES.var((0, 1, 2))
NORMALISED = (IMAGES - MEAN) / np.sqrt(VARIANCE + 1e-4) * SCALE + OFFSET
UNBIASED = IMAGES.var((0, 1, 2), ddof=1)
case(
    "FusedBatchNorm",
    IMAGES,
    SCALE,
    OFFSET,
    MEAN[:0],
    MEAN[:0],
    gives=(NORMALISED, MEAN, UNBIASED, MEAN, VARIANCE),
)
case(
    "FusedBatchNormV3",
    first(IMAGES),
    SCALE,
    OFFSET,
    MEAN,
    VARIANCE,
    is_training=False,
    data_format="NCHW",
    gives=first(NORMALISED),
)
case(
    "FusedBatchNormV3",
    IMAGES,
    SCALE,
    OFFSET,
    OFFSET,
    SCALE,
    exponential_avg_factor=0.25,
    gives=(NORMALISED, (3 * OFFSET + MEAN) / 4, (3 * SCALE + UNBIASED) / 4),
)
case("BiasAddGrad", first(IMAGES), data_format="NCHW", gives=IMAGES.sum((0, 1, 2)))
CHANCES, HOT = special.softmax(X[0], 1), np.eye(4)[[3, 0, 1]]
LOSS = -np.log((CHANCES * HOT).sum(1)), CHANCES - HOT
case("SoftmaxCrossEntropyWithLogits", X[0], HOT, gives=LOSS)
case("SparseSoftmaxCrossEntropyWithLogits", X[0], i([3, 0, 1]), gives=LOSS)
# 2 is halfway between two levels, where these ops round differently in TensorFlow 2.22.
case("FakeQuantWithMinMaxArgs", f([2, 9]), gives=f([43, 127]) * f(12 / 255))
case("FakeQuantWithMinMaxVars", f([2, 9]), f(-6), f(6), gives=f([42, 127]) * f(12 / 255))
CELL, WEIGHTS, BIAS = uniform(3, 1), uniform(5, 4), uniform(4)
SUMS = np.split(np.hstack([X[0], CELL]) @ WEIGHTS + BIAS, 4, 1)
GATES, PARAMETERS = special.expit(SUMS), (CELL, CELL, WEIGHTS, *[BIAS[:1]] * 3, BIAS)
FOLLOWING = GATES[0] * np.tanh(SUMS[1]) + special.expit(SUMS[2] + 1) * CELL
case("LSTMBlockCell", X[0], *PARAMETERS, gives=(GATES[0], FOLLOWING))
FOLLOWING = GATES[0] * np.tanh(SUMS[2]) + GATES[1] * CELL
case("BlockLSTMV2", wide(1), X[:1], *PARAMETERS, gives=(GATES[:1], FOLLOWING[None]))


def strip(*pixels):
    return f(pixels).reshape(1, 1, -1, 1)


# Images
case("HSVToRGB", f([[1.3, 1, 1], [1 / 3, 1, 0.5]]), gives=f([[1, 0, 0], [0, 0.5, 0]]))
case("AdjustContrastv2", strip(1, 2, 6), 2.0, gives=strip(-1, 1, 9))
case("ResizeBilinear", i(strip(0, 4)), [1, 4], gives=strip(0, 2, 4, 4))
case("ResizeBilinear", strip(0, 4), [1, 4], half_pixel_centers=True, gives=strip(0, 1, 3, 4))
case("ResizeNearestNeighbor", strip(0, 4), [1, 3], align_corners=True, gives=strip(0, 4, 4))
case("ResizeBicubic", strip(0, 32), [1, 4], gives=strip(0, 16, 32, 35))
case("ResizeArea", strip(0, 3, 9), i([1, 2]), gives=strip(1, 7))
case(
    "ScaleAndTranslate",
    strip(0, 4),
    [1, 5],
    [1.0, 2.0],
    [0.0, 1.0],
    kernel_type="triangle",
    gives=strip(0, 0, 1, 3, 4),
)
# In float32, 21 steps of 3 / 21 end beyond the last pixel.
CROP = strip(*np.arange(21) / 7, -1)
case(
    "CropAndResize",
    strip(0, 1, 2, 3),
    f([[0, 0, 1, 1]]),
    [0],
    [1, 22],
    extrapolation_value=-1.0,
    gives=CROP,
)
BOXES, SCORES = f([[0, 0, 1, 1], [0, 0, 1, 0.5], [2, 2, 3, 3]]), f([0.9, 0.8, 0.7])
case(
    "NonMaxSuppressionV4",
    BOXES,
    SCORES,
    4,
    0.4,
    0.0,
    pad_to_max_output_size=True,
    gives=(i([0, 2, 0, 0]), i(2)),
)
case(
    "NonMaxSuppressionV5",
    BOXES,
    SCORES,
    4,
    0.4,
    0.0,
    0.5,
    gives=(i([0, 2, 1]), f([0.9, 0.7, 0.8 * np.exp(-0.25)]), i(3)),
)

# Philox's known answer for a key and a counter of 0 (Random123), and what follows from it.
WORDS, ZERO = np.uint32([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]), np.zeros(2, "uint64")
UNITS, STATE = f(WORDS % 2**23 / 2**23), (ZERO[:1], ZERO, 1)
case("StatelessRandomUniformFullIntV2", [4], *STATE, dtype=WORDS.dtype, gives=WORDS)
case("StatelessRandomUniformIntV2", [3], *STATE, -5, 5, dtype=I32, gives=i(WORDS[:3] % 10) - 5)
case("StatelessRandomUniformV2", [2, 2], *STATE, gives=UNITS.reshape(2, 2))
case("StatelessRandomUniformV2", [1], *STATE, dtype=F64, gives=np.array([0x7E8D5E169C58D / 2**52]))
NORMALS = np.sqrt(-2 * np.log(UNITS[::2])) * np.sin(2 * np.pi * UNITS[1::2])
case("StatelessRandomNormalV2", [1], *STATE, gives=f(NORMALS[:1]))
# From TensorFlow's guide to random number generation.
case(
    "StatelessRandomNormal",
    [2, 3],
    i([1, 2]),
    gives=f([[0.5441101, 0.20738031, 0.07356433], [0.04643455, -1.3015898, -0.95385665]]),
)

# Gradient ops
case("SeluGrad", f([1, 1]), f([-1, 2]), gives=f([0.7580993, 1.050701]))
case("TanhGrad", f([0.5]), f([2]), gives=f([1.5]))
case("StridedSliceGrad", [4], [1], [4], [2], f([5, 6]), gives=f([0, 5, 0, 6]))
case("ResizeNearestNeighborGrad", strip(1, 2, 3, 4), [1, 2], gives=strip(3, 7))
case("BroadcastGradientArgs", i([2, 1, 3]), i([4, 1]), gives=(i([1]), i([0, 2])))
case("ConcatOffset", 1, i([2, 3]), i([2, 5]), gives=(i([0, 0]), i([0, 3])))

# Complex numbers
Z, W = X + 1j * Y, Y[::-1] + 1j * X
HERMITIAN = SQUARE + SQUARE.T + 1j * (SQUARE - SQUARE.T)
GENERAL = SQUARE + 1j * SQUARE.T[::-1]
case("Complex", f(X), f(Y), Tout=np.dtype("complex64"), gives=np.complex64(Z))
case("Real", Z, gives=X)
case("Imag", Z, gives=Y)
case("Conj", Z, gives=Z.conj())
case("Angle", Z, gives=np.angle(Z))
case("ComplexAbs", np.complex64(Z), gives=f(abs(Z)))
case("ConjugateTranspose", Z, [2, 0, 1], gives=Z.transpose(2, 0, 1).conj())
case("Cast", Z, DstT=F32, gives=f(X))
case("Cast", f(X), DstT=np.dtype("complex128"), gives=f(X).astype(complex))
case("RealDiv", Z, W, gives=Z / W)
case("Pow", Z, W, gives=Z**W)
case("SquaredDifference", Z, W, gives=abs(Z - W) ** 2 + 0j)
case("TanhGrad", Z, W, gives=W * (1 - Z * Z).conj())
case("Mean", Z, [1], gives=Z.mean(1))
case("MatMul", Z[0], W[0], transpose_a=True, gives=Z[0].T @ W[0])
case("BatchMatMulV2", Z, W, adj_x=True, gives=Z.conj().swapaxes(1, 2) @ W)
case("BatchMatMulV2", Z, W, adj_y=True, gives=Z @ W.conj().swapaxes(1, 2))
case("MatrixInverse", GENERAL, adjoint=True, gives=np.linalg.inv(GENERAL.conj().T))
case("MatrixSolve", GENERAL, Z[0], adjoint=True, gives=np.linalg.solve(GENERAL.conj().T, Z[0]))
case("LogMatrixDeterminant", GENERAL, gives=tuple(x + 0j for x in np.linalg.slogdet(GENERAL)))
case("SelfAdjointEigV2", HERMITIAN, gives=np.linalg.eigvalsh(HERMITIAN) + 0j)
case("Svd", GENERAL, gives=np.linalg.svd(GENERAL)[1] + 0j)
case("Eig", SQUARE, compute_v=False, gives=np.linalg.eigvals(SQUARE) + 0j)
case("FFT", Z, gives=np.fft.fft(Z))
case("IFFT2D", Z, gives=np.fft.ifft2(Z))
case("FFT3D", Z, gives=np.fft.fftn(Z))
case("RFFT", f(X), i([6]), gives=np.fft.rfft(f(X), 6))
case("RFFT2D", X, [2, 3], gives=np.fft.rfft2(X, (2, 3)))
case("IRFFT", Z, [5], gives=np.fft.irfft(Z, 5))
case("IRFFT3D", Z, [2, 3, 6], gives=np.fft.irfftn(Z))
case("FFTND", Z, [3, 4], [0, 2], gives=np.fft.fftn(Z, (3, 4), (0, 2)))
case("IRFFTND", Z, [4], [1], gives=np.fft.irfft(Z, 4, 1))


def single_node(folder, op, inputs, attributes, *, open_sizes=False, backend="reference"):
    model, feeds = Model(), {}

    def operand(value):
        if not isinstance(value, np.ndarray | np.generic):
            array = np.array(value)
            return model.const(array.astype(F32 if array.dtype == F64 else I32))
        name, shape = f"input{len(feeds)}", (None,) * value.ndim if open_sizes else value.shape
        feeds[name] = value
        return model.input(name, shape, value.dtype)

    model(op, *map(operand, inputs), name="y", **attributes)
    return model.load(folder, backend), feeds
