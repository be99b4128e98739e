"""Recurrent cells and layers, and CTC, against plain loops."""

import itertools

import numpy as np
from scipy.special import expit, softmax

from op_cases.case import Case, uniform


def lstm_gates(i, f, g, o, c, peepholes, clip=np.inf):
    pi, pf, po = np.split(peepholes, 3)
    i, f, g = expit(i + pi * c), expit(f + pf * c), np.tanh(g)
    c = np.clip(f * c + i * g, -clip, clip)
    o = expit(o + po * c)
    return i, c, f, o, g, np.tanh(c), o * np.tanh(c)


def lstm_cell(x, c, h, weights, bias, peepholes, forget_bias=0, clip=np.inf):
    i, g, f, o = np.split(np.hstack([x, h]) @ weights + bias, 4, -1)
    return lstm_gates(i, f + forget_bias, g, o, c, peepholes, clip)


def lstm_block(length, x, c, h, *weights):
    cs, hs = np.zeros((2, len(x), *c.shape))
    for t in range(length):
        _, c, *_, h = lstm_cell(x[t], c, h, *weights)
        cs[t], hs[t] = c, h
    return cs, hs


def lstm_layer(x, c, h, lengths, wx, wh, bias, peepholes, reverse=False, clip=np.inf):
    output, c, h = np.zeros((len(x), *h.shape)), c.copy(), h.copy()
    for b, length in enumerate(lengths):
        for t in range(length)[:: -1 if reverse else 1]:
            sums = np.split(x[t, b] @ wx + h[b] @ wh + bias, 4)
            _, c[b], *_, h[b] = lstm_gates(*sums, c[b], peepholes, clip)
            output[t, b] = h[b]
    return output, h, c


def gru_cell(x, h, gate_weights, candidate_weights, gate_bias, candidate_bias):
    r, u = np.split(expit(np.hstack([x, h]) @ gate_weights + gate_bias), 2, -1)
    c = np.tanh(np.hstack([x, r * h]) @ candidate_weights + candidate_bias)
    return r, u, c, u * h + (1 - u) * c


def gru(x, h, wx, wh, bias, recurrent_bias, reset_after=False):
    output = np.zeros((len(x), *h.shape))
    for t in range(len(x)):
        a, b = np.split(x[t] @ wx + bias, 3, -1), np.split(h @ wh + recurrent_bias, 3, -1)
        r, u = expit(a[0] + b[0]), expit(a[1] + b[1])
        kept = r * b[2] if reset_after else np.split((r * h) @ wh + recurrent_bias, 3, -1)[2]
        output[t] = h = u * h + (1 - u) * np.tanh(a[2] + kept)
    return output, h


def sru_cell(x, c, weights, bias):
    g, f, r = np.split(x @ weights, 3, -1)
    f, r = np.split(expit(np.hstack([f, r]) + bias), 2, -1)
    c = f * c + (1 - f) * g
    return r * np.tanh(c) + (1 - r) * x, c


def sru(x, c, mask, weights, bias):
    hs, cs = np.zeros((2, *x.shape))
    for t in range(len(x)):
        hs[t], cs[t] = _, c = sru_cell(x[t] * mask, c, weights, bias)
    return hs, cs


def ctc(labels, logits, blank=0):
    """For one sequence, by listing every alignment."""
    time, classes = logits.shape
    probabilities = softmax(logits, -1)
    total = sum(
        probabilities[np.arange(time), list(alignment)].prod()
        for alignment in itertools.product(range(classes), repeat=time)
        if [label for label, _ in itertools.groupby(alignment) if label != blank] == list(labels)
    )
    return -np.log(total)


def padded_ctc(labels, logits, counts, lengths):
    rows = zip(labels, logits, counts, lengths, strict=True)
    return np.array([ctc(y[:count], x[:length]) for y, x, count, length in rows])


def small(*shape):
    return uniform(*shape, low=-1, high=1)


# Five steps of three sequences with four features, and two units.
X, C, H, LENGTHS = small(5, 3, 4), small(3, 2), small(3, 2), np.array([5, 0, 2])
BLOCK = (small(6, 8), small(8), small(6))
LAYER = (small(4, 8), small(2, 8), small(8), small(6))
GRU = (small(4, 6), small(2, 6), small(6), small(6))
SRU = (small(4, 12), small(8))

CASES = [
    Case(
        "lstmBlockCell",
        (X[0], C, H, *BLOCK),
        lambda *args: lstm_cell(*args, forget_bias=1, clip=0.4),
        {"forget_bias": 1, "cell_clip": 0.4, "return_gates": True},
    ),
    Case(
        "gruCell",
        (X[0], H, small(6, 4), small(6, 2), small(4), small(2)),
        gru_cell,
        {"return_gates": True},
    ),
    Case("sruCell", (X[0], small(3, 4), *SRU), sru_cell),
    Case("lstmBlock", (3, X, C, H, *BLOCK), lstm_block),
    Case("lstmLayer", (X, C, H, LENGTHS, *LAYER), lstm_layer),
    Case("gru", (X, H, *GRU), gru),
    Case("sru", (X, small(3, 4), small(3, 4), *SRU), sru),
    Case(
        "ctc_loss",
        (np.array([[1, 1, 2], [2, 1, -1]]), uniform(2, 5, 3), np.array([3, 2]), np.array([5, 3])),
        padded_ctc,
        {"batch_first": True, "reduction": "none"},
    ),
]
