"""Losses. The reduction modes are spread over the rows."""

import numpy as np
import scipy.special as special

from op_cases.case import Case, positive, uniform


def mean(losses):
    return losses.sum() / max(losses.size, 1)


def pairwise(y, x):
    errors, n = x - y, x.shape[1]
    return mean(((errors[:, :, None] - errors[:, None, :]) ** 2).sum((1, 2)) / (n * (n - 1) / 2))


def binary(y, q, scale=1, epsilon=0):
    return -scale * y * np.log(q + epsilon) - (1 - y) * np.log(1 - q + epsilon)


def poisson(y, x):
    stirling = y * np.log(y) - y + np.log(2 * np.pi * y) / 2
    return mean(np.exp(x) - y * x + np.where(y > 1, stirling, 0))


def smoothed_softmax(y, x, w):
    return mean(-((0.8 * y + 0.05) * special.log_softmax(x, -1)).sum(-1) * w)


X, PROBABILITY = uniform(3, 4), uniform(3, 4, low=0.1, high=0.9)
PAIR, SOFT = (uniform(3, 4), X), uniform(3, 4, low=0, high=1)

CASES = [
    Case("absolute_difference_loss", PAIR, lambda y, x: mean(abs(x - y))),
    Case(
        "mean_sqerr_loss",
        (*PAIR, positive(3, 1)),
        lambda y, x, w: (w * (x - y) ** 2).sum() / (4 * w.sum() or 1),
        {"reduction": "mean_by_weight"},
    ),
    Case("mean_pairwssqerr_loss", PAIR, pairwise),
    Case(
        "huber_loss",
        (*PAIR, positive(4)),
        lambda y, x, w: w * special.huber(0.8, x - y),
        {"delta": 0.8, "reduction": "none"},
    ),
    Case(
        "hinge_loss",
        (SOFT > 0.5, X),
        lambda y, x: np.maximum(0, np.where(y, 1 - x, 1 + x)).sum(),
        {"reduction": "sum"},
    ),
    Case("cosine_distance_loss", PAIR, lambda y, x: mean(1 - np.vecdot(y, x))),
    Case("l2_loss", (X,), lambda x: (x**2).sum() / 2),
    Case("log_loss", (SOFT, PROBABILITY), lambda y, q: mean(binary(y, q, epsilon=1e-7))),
    Case("log_poisson_loss", (positive(3, 4), X), poisson, {"full": True}),
    Case(
        "sigm_cross_entropy_loss",
        (SOFT, X),
        lambda y, x: mean(binary(0.8 * y + 0.1, special.expit(x))),
        {"label_smoothing": 0.2},
    ),
    Case(
        "weighted_cross_entropy_with_logits",
        (SOFT, X, positive(4)),
        lambda y, x, scale: binary(y, special.expit(x), scale),
    ),
    Case(
        "softmax_cross_entropy_loss",
        (SOFT, X, positive(3)),
        smoothed_softmax,
        {"label_smoothing": 0.2},
    ),
]
