import re

import numpy as np
import pytest
from op_cases import recurrent as plain
from op_cases.recurrent import BLOCK, GRU, LAYER, LENGTHS, C, H, X

import samediff
from samediff import SameDiff, loss, rnn


def assert_all_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("merge", "join"),
    [("concat", np.concatenate), ("stack", np.stack), ("sum", lambda pair, _: sum(pair))],
)
def test_bidirectional_lstm_with_lengths_and_clipping(merge, join):
    forward = plain.lstm_layer(X, C, H, LENGTHS, *LAYER, clip=0.5)
    reverse = plain.lstm_layer(X, -C, -H, LENGTHS, *(-w for w in LAYER), reverse=True, clip=0.5)
    outputs, *states = zip(forward, reverse, strict=True)
    c, h, *weights = (np.stack([each, -each]) for each in (C, H, *LAYER))
    settings = {"direction": "bidirectional", "merge": merge, "batch_first": True, "cell_clip": 0.5}
    results = rnn.lstm_layer(X.swapaxes(0, 1), c, h, LENGTHS, *weights, **settings)
    assert_all_close(results, [join(outputs, 2).swapaxes(0, 1), *map(np.stack, states)])


def test_one_program_serves_any_batch_and_time_from_zero_states():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ("time", "batch", 4))
    outputs = rnn.lstm_layer(x, wx=LAYER[0], wh=LAYER[1], direction="reverse")
    assert [each.shape for each in outputs] == [("time", "batch", 2), ("batch", 2), ("batch", 2)]
    function = sd.function([x], outputs)
    for time, batch in [(5, 3), (1, 2), (0, 1), (2, 0)]:
        part, zeros = X[:time, :batch], np.zeros((batch, 2))
        inputs = (part, zeros, zeros, [time] * batch, *LAYER[:2], 0, np.zeros(6))
        assert_all_close(function(part), plain.lstm_layer(*inputs, reverse=True))
    assert "compilations: 1" in function.explain(X)


def test_lstm_activations():
    names = {
        "gate_activation": "relu",
        "cell_activation": "identity",
        "output_activation": "softsign",
    }
    _, h, c = rnn.lstm_layer([[[1.0]]], 5, wx=[[2, -1, -1.5, 4]], wh=np.zeros((1, 4)), **names)
    assert (c.item(), h.item()) == (-3, -3)


def test_lstm_activations_with_parameters():
    chosen = {
        "gate_activation": ("thresholded_relu", 1.5),
        "cell_activation": ("affine", 2, 1),
        "output_activation": ("scaled_tanh", 3, 0.25),
    }
    _, h, c = rnn.lstm_layer([[[1.0]]], 5, wx=[[2, 1, -1.5, 4]], wh=np.zeros((1, 4)), **chosen)
    assert (c.item(), h.item()) == (-4, pytest.approx(12 * np.tanh(-1)))


def test_gru_with_the_reset_gate_after_the_product():
    assert_all_close(rnn.gru(X, H, *GRU, reset_after=True), plain.gru(X, H, *GRU, reset_after=True))


def test_a_gru_and_its_gradient_take_two_kernels_a_turn(monkeypatch):
    # These tiny weights stand for those of a real layer, which take matmul kernels.
    monkeypatch.setattr("samediff.compiler.passes.small_products._MAX_TERMS", 0)
    sd = SameDiff(backend="cpu")
    h, *weights = (sd.var(f"w{i}", each) for i, each in enumerate((H, *GRU)))
    total = (rnn.gru(X, h, *weights, reset_after=True)[0] ** 2).sum()
    function = sd.function([], sd.grad(total, [h, *weights]))
    for number, found in enumerate(function()):
        direction = np.random.default_rng(number).normal(size=found.shape)
        ends = [[H, *GRU], [H, *GRU]]
        for end, step in zip(ends, (1e-6, -1e-6), strict=True):
            end[number] = end[number] + step * direction
        above, below = ((rnn.gru(X, *x, reset_after=True)[0] ** 2).sum() for x in ends)
        assert (found * direction).sum() == pytest.approx((above - below) / 2e-6, rel=1e-6)
    loops = re.findall(r"while: .*?repeat: ", function.explain(), re.DOTALL)
    assert [len(re.findall(r"\[\d", steps)) for steps in loops] == [2, 2]


def test_cells_return_their_states_alone_by_default():
    _, c, *_, h = plain.lstm_cell(X[0], C, H, *BLOCK)
    assert_all_close(rnn.lstm_cell(X[0], C, H, *BLOCK), [c, h])
    assert_all_close([rnn.gru_cell(X[0], H, np.zeros((6, 4)), np.zeros((6, 2)))], [H / 2])


def test_padding_does_not_reach_gradients():
    sd = SameDiff()
    x, wx = sd.placeholder("x", "float64", X.shape), sd.var("wx", GRU[0])
    output, last = rnn.gru(x, H, wx, GRU[1], lengths=LENGTHS)
    function = sd.function([x], sd.grad(output.sum() + last.sum(), [x, wx]))
    padding = np.arange(5)[:, None, None] >= LENGTHS[:, None]
    assert_all_close(function(np.where(padding, np.nan, X)), function(X))


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc_with_impossible_and_empty_labels(zero_infinity):
    """A repeated label needs a blank between, so the first row does not fit in two steps."""
    labels, logits = np.array([[1, 1], [0, 1], [7, 7], [7, 7]]), X[:2, :, :].swapaxes(1, 2)
    sd = SameDiff()
    x = sd.var("x", logits)
    settings = {"blank": -1, "zero_infinity": zero_infinity, "reduction": "none"}
    losses = loss.ctc_loss(labels, x, [2, 2, 0, 0], [2, 2, 2, 0], **settings)
    (first,) = sd.grad(losses, [x])
    values, *grads = sd.function([], [losses, first, *sd.grad(first * first, [x])])()
    possible = [plain.ctc([0, 1], logits[:, 1], blank=2), plain.ctc([], logits[:, 2], blank=2), 0]
    np.testing.assert_allclose(values, [0 if zero_infinity else np.inf, *possible], rtol=1e-13)
    assert np.isfinite(grads).all()
    assert grads[0].any((0, 2)).tolist() == [False, True, True, False]


def test_ctc_where_probabilities_underflow():
    logits = np.tile(np.float32([0, -200, -np.inf]), (300, 1, 1))
    assert loss.ctc_loss([[1]], logits) == pytest.approx(200 - np.log(300), rel=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rnn.lstm_layer(X, wh=LAYER[1]), "wx must be given"),
        (lambda: rnn.gru(X, H, *LAYER[:2]), r"wx must have the shape \(4, 6\), got \(4, 8\)"),
        (lambda: rnn.gru(X[0], H, *GRU), r"\(time, batch, features\)"),
        (lambda: rnn.gru(X, H.T, *GRU), r"h must broadcast to \(3, 2\)"),
        (lambda: rnn.gru(X, H, *GRU, lengths=[1, 6, 1]), "the length 6"),
        (lambda: rnn.gru(X, H, *GRU, lengths=[1.0, 1, 1]), "must be integers"),
        (lambda: rnn.gru(X, H, *GRU, direction="both"), "direction must be one of"),
        (lambda: rnn.lstm_cell(X[0], C, H, *BLOCK, cell_clip=0), "must be positive"),
        (lambda: loss.ctc_loss([[1], [0], [1]], X), "the label 0 is the blank"),
        (lambda: loss.ctc_loss([[1], [4], [1]], X), "the label 4"),
        (lambda: loss.ctc_loss([[1], [2], [1]], X, [1, 2, 1]), "the length 2"),
        (lambda: loss.ctc_loss([[1], [2], [1]], X, blank=4), "not one of 4 classes"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call()
