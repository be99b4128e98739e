"""Attention in which a query sees no key, as after left padding, in each of its spellings."""

import numpy as np
import onnx
import pytest
import scipy.special

import samediff
from samediff import SameDiff, nn

NUMBERS = np.random.default_rng(0)
LENGTH, WIDTH = 4, 16
# Causal, and token 0 is padding.
VISIBLE = np.tril(np.ones((LENGTH, LENGTH), bool)) & (np.arange(LENGTH) > 0)
X, DIRECTION = (NUMBERS.integers(-4, 5, (2, 1, LENGTH, WIDTH)) / 8).astype(np.float32)


def attended(x, cap):
    """The rows after the padding, from the tokens after it."""
    x = x[0, 1:]
    scores = x @ x.T / 4
    scores = cap * np.tanh(scores / cap) if cap else scores
    return scipy.special.softmax(np.where(VISIBLE[1:, 1:], scores, -np.inf), -1) @ x


def differences(function, x, step=1e-4):
    moves = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([function(x + d) - function(x - d) for d in moves], x.shape) / (2 * step)


def check(sd, dtype, cap=None):
    """The result `y`, and the first two derivatives of its sum of squares for `x`."""
    x, y = sd["x"], sd["y"]
    first = sd.grad(y * y, x)
    feeds = X.astype(dtype), VISIBLE
    function = sd.function([x, "mask"], [y, first])
    second = sd.function(
        [x, "mask"], [sd.grad(first * DIRECTION.astype(dtype), x)], backend="reference"
    )

    def gradient(at):
        return differences(lambda x: (attended(x, cap) ** 2).sum(), at)

    wide, tolerance = X.astype(float), 1e-2 if dtype == "float16" else 1e-5
    curvature = (gradient(wide + 1e-3 * DIRECTION) - gradient(wide - 1e-3 * DIRECTION)) / 2e-3
    wanted = np.pad(attended(wide, cap), [(1, 0), (0, 0)])[None], gradient(wide), curvature
    for got, want in zip((*function(*feeds), *second(*feeds)), wanted, strict=True):
        np.testing.assert_allclose(got, want, 0, tolerance * abs(want).max())
    assert "attention" in function.explain()


def masked_scores(x, mask):
    return samediff.where(mask, samediff.matmul(x, x, transpose_b=True) / 4, -np.inf)


def with_multi_head(x, mask):
    identity = np.eye(WIDTH, dtype=x.dtype)[None]
    return nn.multi_head_dot_product_attention(x, x, x, *[identity] * 4, mask)


def with_softmax(x, mask):
    return samediff.where(mask.any(-1, keepdims=True), nn.softmax(masked_scores(x, mask)), 0) @ x


def with_log_softmax(x, mask):
    logs = samediff.where(mask, nn.log_softmax(masked_scores(x, mask)), -np.inf)
    return samediff.math.exp(logs) @ x


def with_dot_product(x, mask):
    return nn.dot_product_attention(x, x, x, mask)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "attend", [with_dot_product, with_multi_head, with_softmax, with_log_softmax]
)
def test_our_ops(attend, dtype):
    sd = SameDiff()
    x, mask = sd.placeholder("x", dtype, (1, "n", WIDTH)), sd.placeholder("mask", bool, ("n", "n"))
    attend(x, mask).rename("y")
    check(sd, dtype)


SCORES = """
    keys = Transpose<perm = [0, 2, 1]>(x)
    product = MatMul(x, keys)
    scores = Mul(product, quarter)"""
STANDARD = "Attention<q_num_heads = 1, kv_num_heads = 1"
SPELLINGS = {
    "bool mask": f"y = {STANDARD}>(x, x, x, mask)",
    "float mask": f"y = {STANDARD}, is_causal = 1>(x, x, x, bias)",
    "softcap": f"y = {STANDARD}, softcap = 2.0>(x, x, x, mask)",
    "bare Softmax": SCORES + " sum = Add(scores, bias) p = Softmax(sum) y = MatMul(p, x)",
    "IsNaN": SCORES
    + """ sum = Add(scores, bias)
        raw = Softmax(sum)
        lost = IsNaN(raw)
        p = Where(lost, zero, raw)
        y = MatMul(p, x)""",
    "two lowest masks": SCORES
    + """ low = Where(mask, zero, lowest)
        both = Add(low, low)
        sum = Add(scores, both)
        p = Softmax(sum)
        y = MatMul(p, x)""",
    "Attention": 'y = com.microsoft.Attention<num_heads = 1>(x, qkv, offsets, "", "", bias4)',
    "MultiHeadAttention": """
        y = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x, "", "", bias4)""",
    "GroupQueryAttention": """
        y = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            x, x, x, "", "", last, total, "", "", "", bias4)""",
}


def imported(folder, nodes, dtype="float32", opset=23):
    kind = "float" if dtype == "float32" else dtype
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        g ({kind}[1, n, {WIDTH}] x, bool[n, n] mask) => ({kind}[] y) {{
            bias = Where(mask, zero, hidden)
            bias4 = Unsqueeze(bias, leading)
            {nodes} }}""")
    numbers = {"zero": 0, "hidden": -np.inf, "lowest": np.finfo(dtype).min, "quarter": 0.25}
    numbers |= {"qkv": np.tile(np.eye(WIDTH), 3), "offsets": np.zeros(3 * WIDTH)}
    weights = {name: np.array(value, dtype) for name, value in numbers.items()}
    weights |= {"leading": np.int64([0, 1]), "last": np.int32([LENGTH - 1])}
    weights |= {"total": np.array(LENGTH, np.int32)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, folder / "model.onnx")
    return samediff.load(folder / "model.onnx")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_onnx_spellings(name, dtype, tmp_path):
    check(imported(tmp_path, SPELLINGS[name], dtype), dtype, 2 if name == "softcap" else None)


@pytest.mark.parametrize("opset", [24, 25])
def test_later_versions_of_attention(opset, tmp_path):
    check(imported(tmp_path, SPELLINGS["bool mask"], opset=opset), "float32")


def test_a_file_that_tests_for_nan_still_finds_it(tmp_path):
    nodes = " sum = Add(scores, bias) p = Softmax(sum) lost = IsNaN(p) y = Where(lost, quarter, p)"
    y = imported(tmp_path, SCORES + nodes).output({"x": X, "mask": VISIBLE})["y"]
    assert y[0, 0].tolist() == [0.25] * LENGTH


def test_nan_scores_still_spoil_the_gradient():
    sd = SameDiff()
    x = sd.var("x", [[np.nan, -np.inf], [-np.inf, -np.inf]])
    y = nn.softmax(x)
    values, gradient = sd.function([], [y, sd.grad(y[:, 0], x)])()
    assert np.isnan(values).all()
    np.testing.assert_array_equal(gradient, [[np.nan, np.nan], [0, 0]])
