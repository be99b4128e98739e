"""Activations, layers and padding."""

import numpy as np
import scipy.special as special

from op_cases.case import Case, positive, uniform
from op_cases.core import attention, tanh_gelu


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x))


def softmax_derivative(x, eps):
    y = special.softmax(x, -1)
    jacobian = y[:, :, None] * (np.eye(x.shape[-1]) - y[:, None, :])
    return np.einsum("bi,bij->bj", eps, jacobian)


def rotated(x, cos, sin, interleaved=False):
    """Each pair is a complex number."""
    n, result = cos.shape[-1], x.copy()
    a, b = (
        (np.s_[0 : 2 * n : 2], np.s_[1 : 2 * n : 2])
        if interleaved
        else (np.s_[:n], np.s_[n : 2 * n])
    )
    z = (x[..., a] + 1j * x[..., b]) * (cos + 1j * sin)
    result[..., a], result[..., b] = z.real, z.imag
    return result


def causal(q, k, v, scale=None, window=None, cap=None):
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    scores = cap * np.tanh(scores / cap) if cap else scores
    n, m = scores.shape[-2:]
    visible = np.tri(n, m, m - n, bool) & ~np.tri(n, m, m - n - (window or m), bool)
    return special.softmax(np.where(visible, scores, -np.inf), -1) @ v


def batch_norm(x, mean, variance, gamma, beta):
    return (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta


def fused_batch_norm(x, scale, offset):
    return batch_norm(x, x.mean(0), x.var(0), scale, offset), x.mean(0), x.var(0, ddof=1)


def masked_batch_norm(x, scale, offset):
    mean, variance = x[[0, 2, 3]].mean(0), x[[0, 2, 3]].var(0)
    return batch_norm(x, mean, variance, scale, offset), mean, variance


def multi_head(q, k, v, wq, wk, wv, wo, mask):
    heads = zip(wq, wk, wv, wo, strict=True)
    return sum(attention(q @ a, k @ b, v @ c, mask) @ d for a, b, c, d in heads)


def small(*shape):
    return uniform(*shape, low=-1, high=1)


X = (uniform(3, 5),)
HEADS = (small(3, 2, 3), small(3, 4, 2), small(3, 4, 1))
HEADS += (small(2, 3, 2), small(2, 2, 2), small(2, 1, 3), small(2, 3, 2), uniform(3, 1, 4) > -1)


def dynamically_quantized(x):
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32((high - low) / 255 or 1)
    zero = np.rint(-low / scale)
    return np.uint8(np.rint(x / scale) + zero), scale, np.uint8(zero)


def symmetrically_quantized(x, axis):
    scale = abs(x).max(axis, keepdims=True) / np.float32(127)
    return np.uint8(np.rint(x / scale) + 128), scale, np.uint8(128)


CASES = [
    Case("relu6", (X[0] * 5, -1), lambda x, _: np.clip(x, -1, 6)),
    Case("crelu", X, lambda x: np.maximum(np.hstack([x, -x]), 0)),
    Case("leakyrelu", (*X, 0.2), lambda x, alpha: np.maximum(x, alpha * x)),
    Case("leakyreluderivative", (*X, 0.2), lambda x, alpha: np.where(x > 0, 1, alpha)),
    Case("prelu", (*X, uniform(5)), lambda x, alpha: np.where(x > 0, x, alpha * x)),
    Case("elu", (*X, 0.7), elu),
    Case("selu", X, lambda x: 1.05070098735548049342 * elu(x, 1.67326324235437728482)),
    Case("hard_sigmoid", (X[0] * 2,), lambda x: np.clip(x / 5 + 0.5, 0, 1)),
    Case("hardtanh", X, lambda x: np.clip(x, -1, 1)),
    Case("hardtanhderivative", X, lambda x: np.where(abs(x) <= 1, 1.0, 0.0)),
    Case("softsign", X, lambda x: x / (1 + abs(x))),
    Case("softsignderivative", X, lambda x: (1 + abs(x)) ** -2),
    Case("softplus", X, lambda x: np.logaddexp(x, 0)),
    Case("logsigmoid", X, special.log_expit),
    Case("precise_gelu", X, tanh_gelu),
    Case("sigmoid_bp", (*X, uniform(3, 5)), lambda x, eps: eps / (2 + 2 * np.cosh(x))),
    Case("softmax_bp", (*X, uniform(3, 5)), softmax_derivative),
    Case("relu_layer", (*X, uniform(5, 2), uniform(2)), lambda x, w, b: np.maximum(x @ w + b, 0)),
    Case("biasadd", (uniform(2, 3, 4), uniform(3), 1), lambda x, bias, _: x + bias[:, None]),
    Case(
        "rms_norm",
        (*X, uniform(5)),
        lambda x, gain: x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * gain,
    ),
    Case("batchnorm", (*X, uniform(5), positive(5), uniform(5), uniform(5)), batch_norm),
    Case("fused_batch_norm", (uniform(4, 3), uniform(3), uniform(3)), fused_batch_norm),
    Case(
        "fused_batch_norm",
        (uniform(4, 3), uniform(3), uniform(3)),
        masked_batch_norm,
        {"unbiased": False, "mask": np.array([[True], [False], [True], [True]])},
    ),
    Case("multi_head_dot_product_attention", HEADS, multi_head),
    Case("rotary_embedding", (uniform(2, 3, 4), uniform(3, 2), uniform(3, 2)), rotated),
    Case(
        "rotary_embedding",
        (uniform(2, 5), uniform(2), uniform(2)),
        lambda *args: rotated(*args, interleaved=True),
        {"interleaved": True},
    ),
    Case("causal_attention", (uniform(4, 3, 2), uniform(2, 3, 2), uniform(2, 3, 3)), causal),
    Case(
        "causal_attention",
        (uniform(2, 2, 2, 3), uniform(2, 1, 5, 3), uniform(2, 1, 5, 2)),
        lambda *args: causal(*args, scale=0.7, window=3, cap=0.5),
        {"scale": 0.7, "window": 3, "cap": 0.5},
    ),
    Case(
        "pad",
        (*X, ((1, 0), (2, 3)), "constant", uniform()),
        lambda x, padding, _, constant: np.pad(x, padding, constant_values=constant),
    ),
    Case("pad", (*X, ((0, 0), (2, 7)), "reflect"), np.pad),
    Case(
        "quantize_linear",
        (np.float32([[-9, 0.25], [0.75, 0.3], [99, 1]]), np.float32([0.5, 0.1]), np.uint8([3, 0])),
        lambda x, scale, zero: np.clip(np.rint(x / scale) + zero, 0, 255).astype("uint8"),
    ),
    Case(
        "dequantize_linear",
        (np.int8([[-128, 5], [127, 0], [3, 3]]), np.array([0.5, 0.1]), np.int8([3, -1])),
        lambda x, scale, zero: (x.astype(int) - zero) * scale,
    ),
    Case(
        "dynamic_quantize_linear",
        (np.float32([[-16, 111.5], [0.75, 3], [7, 2]]),),
        dynamically_quantized,
    ),
    Case(
        "dynamic_quantize_linear",
        (np.float32([[-16, 111.5], [0.75, 3], [7, 2]]), -1),
        symmetrically_quantized,
        {"symmetric": True},
    ),
    Case(
        "dequantize_blocks",
        (np.uint8([[0, 0x38, *range(k, k + 32)] for k in (0, 110, 220)]), "q8_0"),
        lambda x, _: x[:, 2:].view("int8") * np.float32(0.5),
    ),
    Case(
        "dequantize_n_bits",
        (np.uint8([[0x80, 0x1F], [0x77, 0x09], [0, 1]]), np.float32([[2], [-1], [3]])),
        lambda x, scales, **_: (
            (np.stack([x % 16, x // 16], -1).reshape(-1, 4)[:, :3] - np.float32(8)) * scales
        ),
        {"columns": 3, "block_size": 4},
    ),
    # In float32, as differences cannot check a straight-through gradient: test_nn.py does.
    Case(
        "fake_quant_with_min_max_vars_per_channel",
        (
            np.float32([[-9, -9], [0.3, 0.3], [0.4, -0.8], [9, 9]]),
            np.float32([0, -1.125]),
            np.float32([1.75, 2.375]),
        ),
        lambda x, *_: np.float32([[0, -1], [0.25, 0.5], [0.5, -1], [1.75, 2.5]])[: len(x)],
        {"num_bits": 3},
    ),
]
