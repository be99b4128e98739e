"""Products of bytes, half floats and blocks. NumPy and the `gguf` package give the expected values.

Every buffer lies against a guard page.
"""

import gguf
import ml_dtypes
import numpy as np
import pytest
from guard_pages import SIDES, guard_pages
from numpy.testing import assert_array_equal

import samediff
from samediff import SameDiff, nn

WITH_KERNELS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "q4_k", "q5_k", "q6_k"]
WITH_KERNELS += ["q2_k", "q3_k", "iq4_xs"]
# One row, the most that go one by one, a low tile, and more than a block.
ROWS = 1, 3, 4, 11, 150


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(dtype, *shape, kind="any"):
    limits, random = np.iinfo(dtype), np.random.default_rng(shape)
    if kind == "extreme":
        return random.choice([limits.min, limits.max], shape).astype(dtype)
    # Along the first axis it goes from small weights to large ones, which need other kernels.
    spread = np.linspace(5, 70, shape[0])[:, None] if kind == "bell" else 999
    middle = (limits.min + limits.max + 1) // 2
    return random.normal(middle, spread, shape).astype(int).astype(dtype)


def guarded(function, *feeds):
    results = []
    for side in SIDES:
        with guard_pages(side):
            results.append(function(*feeds))
    assert all(map(np.array_equal, *results))
    return results[0]


def assert_product(found, a, b, sizes=None):
    """Within the rounding of a float32 sum of these terms."""
    a, b = a.astype(float), b.astype(float)
    assert found.shape == (a @ b).shape
    assert (
        abs(found - a @ b) <= 2e-6 * (abs(a) @ abs(b if sizes is None else sizes)) + 1e-30
    ).all()


@pytest.mark.parametrize(
    ("depth", "columns", "a_type", "b_type", "kind"),
    [
        (64, 16, "uint8", "int8", "extreme"),
        (2052, 37, "uint8", "int8", "bell"),
        (1027, 5, "int8", "int8", "extreme"),
        (27, 300, "int8", "uint8", "any"),
        (1, 70, "uint8", "uint8", "extreme"),
    ],
)
def test_integer_sums_are_exact(depth, columns, a_type, b_type, kind):
    b, zeros = integers(b_type, depth, columns, kind=kind), integers(b_type, columns)
    sd = SameDiff()
    a, zero = sd.placeholder("a", a_type, (None, depth)), sd.placeholder("zero", a_type, ())
    left, right = a.astype("int32"), sd.constant("b", b).astype("int32")
    centred = right - sd.constant("zeros", zeros).astype("int32")
    function = sd.function([a, zero], [left @ right, (left - zero.astype("int32")) @ centred])
    for rows in ROWS:
        x = integers(a_type, rows, depth, kind="any" if kind == "any" else "extreme")
        x[-1] = np.iinfo(a_type).max
        plain, shifted = guarded(function, x, x[0, 0])
        assert_array_equal(plain, x.astype(int) @ b)
        assert_array_equal(shifted, (x.astype(int) - x[0, 0]) @ (b.astype(int) - zeros))
    assert "in integers" in function.explain()
    assert_array_equal(sd["b"].value, b, strict=True)


def test_fed_integer_operands_of_any_size_and_layout():
    sd = SameDiff()
    a = sd.placeholder("a", "uint8", ("batch", "k", "m"))
    b = sd.placeholder("b", "int8", ("batch", "n", "k"))
    product = a.astype("int32").transpose(0, 2, 1) @ b.astype("int32").transpose(0, 2, 1)
    function = sd.function([a, b], [product])
    for batch, m, k, n in (2, 7, 33, 19), (1, 1, 1030, 2), (3, 2, 0, 5), (2, 0, 4, 3), (1, 3, 4, 0):
        x, y = integers("uint8", batch, k, m), integers("int8", batch, n, k)
        assert_array_equal(guarded(function, x, y)[0], np.einsum("bkm,bnk->bmn", x, y, dtype=int))
    assert "in integers" in function.explain(integers("uint8", 2, 3, 4), integers("int8", 2, 5, 3))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "size", "stride", "zero"),
    [
        (3, 20, 1, 3, 2, 9),
        (8, 33, 1, 3, 1, 0),
        (12, 8, 1, 1, 1, 5),
        (12, 6, 3, 3, 1, 7),
        (19, 19, 19, 3, 1, 0),
        (16, 16, 16, 5, 2, 100),
    ],
)
def test_convolutions(dtype, channels, outputs, groups, size, stride, zero):
    w = integers("int8", outputs, channels // groups, size, size)
    scales, bias = abs(normal(outputs)) / 99, integers("int16", outputs).astype("int32")
    x, pad = integers(dtype, 2, 9, 7, channels), size // 2
    sd = SameDiff()
    image = nn.dequantize_linear(sd.placeholder("x", dtype, (None, 9, 7, channels)), 0.5, zero)
    weights = nn.dequantize_linear(sd.constant("w", w), scales, axis=0)
    settings = {"data_format": "NHWC", "weights_format": "OIHW", "padding": [(pad, pad)] * 2}
    offsets = nn.dequantize_linear(sd.constant("bias", bias), scales / 2)
    y = sd.cnn.conv2d(image, weights, offsets, stride=stride, groups=groups, **settings)
    function = sd.function(["x"], [nn.quantize_linear(y, 3.0, 11, dtype=dtype)])

    padded = np.pad(x.astype(int) - zero, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    windows = windows[:, ::stride, ::stride]
    windows = windows.reshape(*windows.shape[:3], groups, -1)
    sums = np.einsum("bhwgk,gok->bhwgo", windows, w.reshape(groups, outputs // groups, -1))
    totals = (sums.reshape(*sums.shape[:3], -1) + bias).astype("float32")
    limits = np.iinfo(dtype)
    expected = np.clip(np.rint(totals * (scales / 2 / 3)) + 11, limits.min, limits.max)
    assert_array_equal(guarded(function, x)[0], expected.astype(dtype), strict=True)
    assert ("window" if groups == channels else "in integers") in function.explain()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, np.uint8])
@pytest.mark.parametrize("columns", [131, 128])
def test_narrow_weights_are_widened_in_the_kernel(dtype, columns):
    is_float = np.dtype(dtype).kind not in "iu"
    w = normal(515, columns).astype(dtype) if is_float else integers(dtype, 515, columns)
    if is_float:
        limits = ml_dtypes.finfo(np.float16)
        w[0, :3] = limits.max, limits.smallest_subnormal, -0.0
    sd = SameDiff()
    x, stored = sd.placeholder("x", "float32", (None, 515)), sd.constant("w", w)
    scales = np.ones(columns, "float32") if is_float else 2 ** np.rint(normal(columns))
    y = x @ (stored.astype("float32") if is_float else nn.dequantize_linear(stored, scales))
    seed = sd.placeholder("seed", "float32", (None, columns))
    function, matrix = sd.function([x, seed], [y, sd.grad((y * seed).sum(), x)]), w * scales
    for rows in ROWS:
        result, gradient = guarded(function, normal(rows, 515), normal(rows, columns))
        assert_product(result, normal(rows, 515), matrix)
        assert_product(gradient, normal(rows, columns), matrix.T)
    assert function.explain().count(f"by {np.dtype(dtype).name}") == 2
    assert stored.value.tobytes() == w.tobytes()


def random_blocks(name, rows, blocks):
    """Any bytes, but with scales that are finite. The first rows have the extreme codes."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    data = integers("uint8", rows, blocks, gguf.GGML_QUANT_SIZES[kind][1])
    data[0], data[1] = 0, 255
    fields = {"q6_k": [208], "q4_1": [0, 2], "q5_1": [0, 2], "q4_k": [0, 2], "q5_k": [0, 2]}
    for at in (fields | {"q2_k": [80, 82], "q3_k": [108]}).get(name, [0]):
        scales = (normal(rows, blocks + at)[:, :blocks] / 50).astype("float16")
        scales[2, 0], scales[3, 0], scales[4, 0] = 65504, 6e-8, 0
        data[:, :, at : at + 2] = scales[..., None].view("uint8")
    data = data.reshape(rows, -1)
    return data, gguf.quants.dequantize(data, kind)


def check_block_matrix(sd, matrix, expected, name):
    rows, columns = expected.shape
    x, seed = (sd.placeholder(n, "float32", (None, k)) for n, k in (("x", columns), ("g", rows)))
    y, ids = x @ matrix.T, sd.placeholder("ids", "int64", (None,))
    function = sd.function([x, seed, ids], [y, sd.grad((y * seed).sum(), x), matrix[ids]])
    for count in ROWS:
        a, g = normal(count, columns), normal(count, rows)
        result, gradient, looked_up = guarded(function, a, g, np.arange(rows)[::-1])
        assert_array_equal(looked_up, expected[::-1], strict=True)
        assert_product(gradient, g, expected)
        # For a few rows the zero point is taken from the sum, so every term counts as the largest.
        largest = np.broadcast_to(abs(expected).max(1), (columns, rows))
        assert_product(result, a, expected.T, largest if count <= 3 else None)
    assert function.explain().count(f"by {name}") == 2
    # The kernels' decoding is exact.
    identity = np.eye(columns, dtype="float32")[:300]
    assert_array_equal(function(identity, normal(len(identity), rows), [0])[0], expected.T[:300])


def check_rounded_products(sd, matrix, expected):
    """No run is longer than 256 values."""
    x, seed = sd["x"], sd["g"]
    y = x @ matrix.T
    function, backward = (
        sd.function([x], [y]),
        sd.function([x, seed], [sd.grad((y * seed).sum(), x)]),
    )
    for count in ROWS:
        # Both operands are rounded, to steps of at most 1 / 4096 of their largest values.
        g = normal(count, len(expected))
        g[0] = 1
        (gradient,) = guarded(backward, normal(count, expected.shape[1]), g)
        of_g, of_w = (
            abs(g).max(1)[:, None] * abs(expected).sum(0),
            abs(g).sum(1)[:, None] * abs(expected).max(0),
        )
        assert (abs(gradient - g.astype(float) @ expected) <= (of_g + of_w) / 2**13).all()
    columns = expected.shape[1]
    for count in ROWS:
        # Each run of a row has its own step, so the small ones at the end keep their digits.
        sizes = np.where(np.arange(columns) < 256, 1, 1e-6) * (1 if count > 1 else 1e30 / 65504)
        a = (np.clip(normal(count, columns), -2, 2) * sizes).astype("float32")
        a[0, : 256 * (columns > 256)] = 0
        a[-1] = -2 * sizes
        (result,) = guarded(function, a)
        steps = np.where(a == 0, 0, 2 * sizes / 0x7F00)
        rounded = steps / 2 @ abs(expected.T) + 2e-6 * abs(a).sum(1)[:, None] * abs(expected).max(1)
        assert (abs(result - a.astype(float) @ expected.T) <= rounded).all()
        for stray in np.nan, np.inf:
            a[-1, 5] = stray
            spoilt = function(a)[0]
            assert not np.isfinite(spoilt[-1]).any()
            assert_array_equal(spoilt[:-1], result[:-1])


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_ggml_formats(name):
    data, expected = random_blocks(name, 37, 2 if name.endswith(("k", "xs")) else 9)
    sd = SameDiff()
    check_block_matrix(sd, nn.dequantize_blocks(sd.constant("w", data), name), expected, name)
    check_rounded_products(sd, nn.dequantize_blocks(sd["w"], name, rounds=True), expected)
    assert_array_equal(sd["w"].value, data, strict=True)
    decoded = sd.output({}, nn.dequantize_blocks(sd["w"], name, name="all"), backend="reference")
    assert_array_equal(decoded["all"], expected, strict=True)


@pytest.mark.parametrize(
    ("bits", "block", "rows", "columns", "scale_type", "zero_type"),
    [
        (4, 32, 150, 4200, "float32", None),
        (4, 16, 21, 41, "float16", "uint8"),
        (8, 128, 16, 300, "float32", "uint8"),
        (2, 64, 7, 64, "float32", "float32"),
    ],
)
def test_n_bit_formats(bits, block, rows, columns, scale_type, zero_type):
    blocks = -(-columns // block)
    codes, zeros = (
        integers("uint8", rows, blocks, n) % 2**bits
        if bits < 8
        else integers("uint8", rows, blocks, n)
        for n in (block, 1)
    )
    codes[0], codes[1] = 0, 2**bits - 1
    scales = normal(rows, blocks, 1).astype(scale_type)

    def packed(numbers):
        places = np.unpackbits(numbers[..., None], -1, bits, "little").reshape(rows, -1)
        return np.packbits(places, -1, "little")

    given = {None: None, "uint8": packed(zeros), "float32": zeros.astype("float32")}[zero_type]
    middle = np.float32(2 ** (bits - 1)) if given is None else zeros.astype("float32")
    expected = ((codes - middle) * scales).reshape(rows, -1)[:, :columns]
    sd = SameDiff()
    planes = sd.constant("w", packed(codes)), sd.constant("scales", scales.ravel())
    settings = {"columns": columns, "bits": bits, "block_size": block}
    check_block_matrix(
        sd, nn.dequantize_n_bits(*planes, given, **settings), expected, f"{bits}-bit"
    )
    check_rounded_products(
        sd, nn.dequantize_n_bits(*planes, given, **settings, rounds=True), expected
    )
    assert_array_equal(sd["w"].value, packed(codes), strict=True)


def test_results_do_not_depend_on_the_threads():
    data, _ = random_blocks("q4_0", 301, 20)
    sd = SameDiff()
    y = (
        sd.placeholder("x", "float32", (None, 640))
        @ nn.dequantize_blocks(sd.constant("w", data), "q4_0").T
    )
    for rows in 1, 40:
        results = []
        for threads in 1, 3:
            samediff.set_num_threads(threads)
            results.append(y.eval({"x": normal(rows, 640)}))
        assert_array_equal(*results)
