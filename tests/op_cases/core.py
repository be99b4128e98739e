"""Arithmetic, shapes, reductions and the transformer's ops."""

import numpy as np
import scipy.special as special

from op_cases.case import Case, positive, uniform


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def attention(q, k, v, mask=True):
    scores = np.where(mask, q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]), -np.inf)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(special.softmax(scores, -1)) @ v


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def backprop(op, dx, dy):
    """x is (3, 1) and y is (5,), so each gradient is summed along the other's axis."""

    def expected(x, y, eps):
        return (eps * dx(x, y)).sum(1, keepdims=True), (eps * dy(x, y)).sum(0)

    return Case(op, (uniform(3, 1, low=-9, high=9), positive(5), uniform(3, 5)), expected)


X, POSITIVE = (uniform(3, 5),), (positive(3, 5),)
PAIR, RATIO = (uniform(2, 1, 5), uniform(3, 1)), (uniform(3, 5, low=-9, high=9), positive(5))
BLOCK = (uniform(2, 3, 5),)
WHOLE = (np.array([[0, 1, -2], [6, 0, 3]], np.int32), np.array([0, 5, 3], np.int32))
SPECIAL = (np.array([0.0, -1.5, np.inf, -np.inf, np.nan]),)
MASK = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool)
QKV = (uniform(2, 3, 5), uniform(2, 4, 5), uniform(2, 4, 2))

CASES = [
    Case("add", PAIR, np.add),
    Case("subtract", PAIR, np.subtract),
    Case("reversesubtract", PAIR, lambda x, y: y - x),
    Case("multiply", PAIR, np.multiply),
    Case("divide", RATIO, np.divide),
    Case("reversedivide", RATIO[::-1], lambda x, y: y / x),
    Case("divide_no_nan", RATIO, np.divide),
    Case("floordiv", RATIO, np.floor_divide),
    Case("truncatediv", RATIO, lambda x, y: np.trunc(x / y)),
    Case("floormod", RATIO, np.mod),
    Case("mod", RATIO, np.fmod),
    Case("pow", (positive(3, 1), uniform(5)), np.power),
    Case("pow", (*X, 3), np.power),
    Case("squaredsubtract", PAIR, lambda x, y: (x - y) ** 2),
    Case("maximum", PAIR, np.maximum),
    Case("minimum", PAIR, np.minimum),
    Case("clip_by_value", (*X, uniform(5, high=-0.5), 1.0), np.clip),
    Case("mergeadd", ([*PAIR, *X],), lambda parts: parts[0] + parts[1] + parts[2]),
    Case("neg", X, np.negative),
    Case("abs", X, np.abs),
    Case("sign", X, np.sign),
    Case("square", X, np.square),
    Case("reciprocal", POSITIVE, np.reciprocal),
    Case("sqrt", POSITIVE, np.sqrt),
    Case("rsqrt", POSITIVE, lambda x: x**-0.5),
    Case("floor", X, np.floor),
    Case("ceil", X, np.ceil),
    Case("round", X, np.rint),
    backprop("add_bp", lambda x, y: 1, lambda x, y: 1),
    backprop("subtract_bp", lambda x, y: 1, lambda x, y: -1),
    backprop("reversesubtract_bp", lambda x, y: -1, lambda x, y: 1),
    backprop("multiply_bp", lambda x, y: y, lambda x, y: x),
    backprop("divide_bp", lambda x, y: 1 / y, lambda x, y: -x / y**2),
    backprop("reversedivide_bp", lambda x, y: -y / x**2, lambda x, y: 1 / x),
    backprop("floordiv_bp", lambda x, y: 0, lambda x, y: 0),
    backprop("floormod_bp", lambda x, y: 1, lambda x, y: -np.floor(x / y)),
    backprop("mod_bp", lambda x, y: 1, lambda x, y: -np.trunc(x / y)),
    backprop("squaredsubtract_bp", lambda x, y: 2 * (x - y), lambda x, y: 2 * (y - x)),
    Case("mergeadd_bp", ([*X, uniform(5)], *POSITIVE), lambda _, eps: (eps, eps.sum(0))),
    Case("exp", X, np.exp),
    Case("expm1", X, np.expm1),
    Case("log", POSITIVE, np.log),
    Case("log", (*POSITIVE, 2), lambda x, _: np.log2(x)),
    Case("log1p", POSITIVE, np.log1p),
    Case("tanh", X, np.tanh),
    Case("erf", X, special.erf),
    Case("erfc", X, special.erfc),
    Case("zeta", (positive(3, 1) + 1.5, positive(5) + 0.5), special.zeta),
    Case("equals", WHOLE, np.equal),
    Case("not_equals", WHOLE, np.not_equal),
    Case("less", WHOLE, np.less),
    Case("less_equal", WHOLE, np.less_equal),
    Case("greater", WHOLE, np.greater),
    Case("greater_equal", WHOLE, np.greater_equal),
    Case("isnan", SPECIAL, np.isnan),
    Case("isinf", SPECIAL, np.isinf),
    Case("isfinite", SPECIAL, np.isfinite),
    Case("and", WHOLE, np.logical_and),
    Case("or", WHOLE, np.logical_or),
    Case("xor", WHOLE, np.logical_xor),
    Case("not", WHOLE[:1], np.logical_not),
    Case("bitwise_and", WHOLE, np.bitwise_and),
    Case("bitwise_or", WHOLE, np.bitwise_or),
    Case("bitwise_xor", WHOLE, np.bitwise_xor),
    Case("toggle_bits", WHOLE[:1], np.invert),
    Case("select", (MASK, uniform(4), uniform(3, 1)), np.where),
    Case("reduce_sum", (*BLOCK, (0, 2)), np.sum),
    Case("reduce_sum", (np.full((3, 5), 200, np.uint8), 0), np.sum),
    Case("reduce_mean", (*BLOCK, 1), lambda x, _: x.mean(1, keepdims=True), {"keepdims": True}),
    Case("reduce_mean", WHOLE[:1], np.mean),
    Case("reduce_max", (*BLOCK, -1), np.max),
    Case("reduce_min", (*BLOCK, 0), np.min),
    Case("all", (MASK, 1), np.all),
    Case("any", (MASK.T.copy(), 0), np.any),
    Case("var", (*BLOCK, 1), lambda x, _: x.var(1, ddof=1), {"ddof": 1}),
    Case("std", BLOCK, np.std),
    Case("reduce_logsumexp", (*BLOCK, -1), special.logsumexp),
    Case("argmax", (*BLOCK, 1), np.argmax),
    Case("argmax", SPECIAL, np.argmax),
    Case("argmin", BLOCK, np.argmin),
    Case("identity", X, np.array),
    Case("checked", (*X, np.array([True, True])), lambda x, condition: x),
    Case("cast", (*X, "int16"), np.ndarray.astype),
    Case("cast", (*X, "float32"), np.ndarray.astype),
    Case("shape_of", BLOCK, lambda x: np.array(x.shape)),
    Case("size", BLOCK, np.size),
    Case("size_at", (*BLOCK, -1), np.size),
    Case("rank", BLOCK, np.ndim),
    Case(
        "broadcast_dynamic_shape",
        (np.array([4, 1, 0], np.int32), np.array([7, 1], np.int32)),
        lambda x, y: np.array(np.broadcast_shapes(x, y), np.int32),
    ),
    Case("reshape", (*BLOCK, (5, -1)), np.reshape),
    Case("flatten_2d", (*BLOCK, 2), lambda x, _: x.reshape(6, 5)),
    Case("transpose", (*BLOCK, (2, 0, 1)), np.transpose),
    Case("expand_dims", (*X, (0, -1)), np.expand_dims),
    Case("squeeze", (uniform(1, 3, 1), 2), np.squeeze),
    Case("broadcast_to", (uniform(3, 1), (2, 3, 4)), np.broadcast_to),
    Case("concat", ([uniform(3, 2), *X], 1), np.concatenate),
    Case("stack", ([*X, *POSITIVE], -1), np.stack),
    Case("split", (*BLOCK, 3, 1), lambda *args: tuple(np.split(*args))),
    Case("split", (*BLOCK, (1, 4, 9), 2), lambda *args: tuple(np.split(*args))),
    Case("fill", ((2, 3), uniform()), np.full),
    Case("zeroslike", X, np.zeros_like),
    Case("ones_as", (*X, "int8"), np.ones_like),
    Case("range", (np.array(9), -2, -3), np.arange, sized_by_data=True),
    Case("strided_slice", (*X, (2, 1), (0, 99), (-1, 2)), lambda x, *_: x[2:0:-1, 1::2]),
    Case("gather", (*BLOCK, np.array([[2, -1], [0, 2]]), 1), np.take),
    Case("get_item", (*BLOCK, ("...", -2, "newaxis")), lambda x, _: x[..., -2, None]),
    Case(
        "update_item",
        (*BLOCK, np.linspace(-1.0, 1.0, 5), ("...", -2, ("slice", None, None, -1))),
        lambda x, y, _: x + (np.arange(3) == 1)[:, None] * y[::-1],
        {"mode": "add"},
    ),
    Case("matmul", (uniform(2, 1, 3, 4), uniform(3, 4, 2)), np.matmul),
    Case("matmul", (*BLOCK, uniform(4, 5)), lambda a, b: a @ b.T, {"transpose_b": True}),
    Case("matmul", (uniform(3), *BLOCK), np.matmul),
    Case("matmul", (*BLOCK, uniform(5)), np.matmul),
    Case("matmul", (WHOLE[0], WHOLE[0].T.copy()), np.matmul),
    Case("relu", X, lambda x: np.maximum(x, 0)),
    Case("sigmoid", X, special.expit),
    Case("swish", X, lambda x: x * special.expit(x)),
    Case("gelu", X, lambda x: x * special.ndtr(x)),
    Case("gelu", X, tanh_gelu, {"approximate": "tanh"}),
    Case("gelu", X, lambda x: x * special.expit(1.702 * x), {"approximate": "sigmoid"}),
    Case("softmax", (*BLOCK, 1), special.softmax),
    Case("log_softmax", (*BLOCK, -1), special.log_softmax),
    Case("xw_plus_b", (*X, uniform(5, 2), uniform(2)), lambda x, w, b: x @ w + b),
    Case("layer_norm", (*X, uniform(5), uniform(5)), layer_norm),
    Case("dot_product_attention", QKV, attention),
    Case("dot_product_attention", (*QKV, MASK), attention),
    Case(
        "sparse_softmax_cross_entropy_loss_with_logits",
        (*X, np.array([4, 0, 2])),
        lambda x, labels: -special.log_softmax(x, -1)[np.arange(3), labels],
    ),
    Case("stop_gradient", X, np.array, zero_gradient=True),
]
