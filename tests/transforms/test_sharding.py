"""A data-parallel step gives what one process gives, however the loss combines the rows."""

import contextlib

import numpy as np
import pytest
from op_cases import CASES
from op_cases.running import build
from threaded_workers import ThreadedWorkers

import samediff
from samediff import SameDiff, cnn, loss, math, nn, rnn
from samediff.runtime.function import required_placeholders
from samediff.training import (
    L1,
    L2,
    Adam,
    AdamW,
    CosineSchedule,
    Nesterovs,
    Sgd,
    TrainingConfig,
    WeightDecay,
)

# Every fifth case of the op suite is enough, since most ops have several.
STRIDE = 5
SGD = TrainingConfig(Sgd(0.05))


class Model:
    """Sequences of 4 steps with 6 features, a label, and a weight that is 0 for some rows."""

    def __init__(self, dtype="float64"):
        self.sd, self._dtype, self._rng = SameDiff(), dtype, np.random.default_rng(0)
        self.sd.random.seed(7)
        self.x = self.sd.placeholder("x", dtype, ("n", 4, 6))
        self.dynamic = self.sd.placeholder("dynamic", dtype, (None, None, None))
        self.pairs = self.sd.placeholder("pairs", dtype, ("n", "n"))
        self.labels = self.sd.placeholder("labels", "int64", (None,))
        self.mask = self.sd.placeholder("mask", dtype, ("n",))
        self.w = self.weight(6, 3)
        self.logits = (self.x.mean(axis=1) @ self.w + self.weight(3)).rename("logits")
        self.losses = self.entropy(self.logits)

    def weight(self, *shape):
        return self.sd.var(f"w{len(list(self.sd))}", self._rng.normal(size=shape) / 2, self._dtype)

    def entropy(self, logits, **options):
        return loss.sparse_softmax_cross_entropy(logits, self.labels, **options)

    def head(self, features, width):
        return self.entropy(features @ self.weight(width, 3)).mean()


def batch(rows):
    rng = np.random.default_rng(rows)
    mask = rng.uniform(0.5, 2, rows) * (np.arange(rows) % 4 < 2)
    x = rng.normal(size=(rows, 4, 6))
    return {
        "x": x,
        "dynamic": x,
        "pairs": rng.normal(size=(rows, rows)),
        "labels": rng.integers(0, 3, rows),
        "mask": mask,
    }


def convolution(m):
    images = m.x.reshape(-1, 1, 4, 6)
    maps = nn.relu(cnn.conv2d(images, m.weight(3, 3, 1, 4), m.weight(4), padding="same"))
    return m.head(cnn.max_pooling2d(maps, 2).reshape(-1, 24), 24)


def dynamic_convolution(m):
    maps = cnn.conv2d(m.dynamic[:, None], m.weight(2, 2, 1, 4), stride=2, padding="same")
    return m.head(maps.mean(axis=(2, 3)), 4)


def attention(m):
    heads = (m.x @ m.weight(6, 6)).reshape(-1, 4, 2, 3).transpose(0, 2, 1, 3).reshape(-1, 4, 3)
    mixed = nn.softmax(heads @ heads.transpose(0, 2, 1)) @ heads
    return m.head(nn.layer_norm(mixed.reshape(-1, 24), m.weight(24)), 24)


def lstm(m):
    weights = {"wx": m.weight(6, 8), "wh": m.weight(2, 8), "bias": m.weight(8)}
    return m.head(rnn.lstm_layer(m.x, **weights, batch_first=True)[0][:, -1], 2)


def loss_in_a_loop(m):
    def body(total, step):
        return total + m.entropy(step @ m.w).mean(), step

    return samediff.scan(body, m.w.sum(), m.x.transpose(1, 0, 2))[0]


def repeated(m):
    transition = m.weight(3, 3)
    step = lambda i, h: (i + 1, nn.tanh(h @ transition))  # noqa: E731
    return m.head(samediff.while_loop(lambda i, h: i < 3, step, (0, m.logits))[1], 3)


def shrunk(m):
    step = lambda h: nn.tanh(h) * 0.5  # noqa: E731
    return m.head(samediff.while_loop(lambda h: abs(h).max() > 0.1, step, m.logits), 3)


def time_major(m):
    flat = nn.tanh(m.x.transpose(1, 0, 2).reshape(-1, 6) @ m.w + m.weight(3))
    return m.entropy(nn.dropout(flat, 0.3).reshape(4, -1, 3).sum(axis=0)).mean()


def over_the_batch(m):
    return samediff.scan(lambda h, row: (nn.tanh(h + row), h), m.weight(3), m.logits)[1].sum()


@samediff.op("unit_gradient", gradient=lambda grad, out, x: grad / np.sqrt((grad * grad).sum()))
def unit_gradient(x):
    return x + 0


# Each loss, and the all-reduce buckets that its step needs. The last holds the gradients.
LOSSES = {
    "mean": (lambda m: m.losses.mean(), 1),
    "sum": (lambda m: m.losses.sum(), 1),
    "unreduced": (lambda m: m.losses, 1),
    "penalised": (lambda m: m.losses.mean() + 0.1 * (m.w * m.w).sum(), 1),
    "penalty in each row": (lambda m: m.losses + (m.w * m.w).sum(), 1),
    "dropout": (lambda m: m.entropy(nn.dropout(m.logits, 0.4)).mean(), 1),
    "embedding": (lambda m: m.head(samediff.gather(m.weight(3, 5), m.labels), 5), 1),
    "convolution": (convolution, 1),
    "dynamic convolution": (dynamic_convolution, 1),
    "attention": (attention, 1),
    "time major": (time_major, 1),
    "lstm": (lstm, 1),
    "loss in a loop": (loss_in_a_loop, 1),
    "while": (repeated, 1),
    "while the batch is large": (shrunk, 2),
    "branch": (
        lambda m: samediff.cond(m.w[0, 0] > 0, lambda: m.losses * 2, lambda: m.mask).mean(),
        1,
    ),
    "masked mean": (lambda m: (m.losses * m.mask).sum() / m.mask.sum(), 2),
    "by weight": (lambda m: m.entropy(m.logits, weights=m.mask, reduction="mean_by_weight"), 2),
    "by count": (lambda m: loss.mean_squared_error(m.mask, m.logits[:, 0], m.mask), 2),
    "root": (lambda m: math.sqrt(m.losses.mean()), 2),
    "worst row": (lambda m: m.losses.max(), 3),
    "custom gradient": (lambda m: unit_gradient(m.losses).sum(), 1),
    "batch norm": (lambda m: m.head(m.sd.batch_norm(m.logits), 3), 4),
    "picked": (lambda m: samediff.take_along_axis(m.logits**2, m.labels[:, None]).mean(), 2),
    "contrastive": (lambda m: nn.log_softmax(m.logits @ m.logits.transpose()).mean(), 3),
    "neighbours": (lambda m: m.entropy(m.pairs @ m.logits).mean(), 3),
    "reversed": (lambda m: m.entropy(m.logits + m.logits[::-1] ** 2).mean(), 3),
    "first rows": (lambda m: m.losses[:4].mean(), 1),
    "branch on the batch": (
        lambda m: samediff.cond(m.mask.sum() > 2, lambda: m.losses, lambda: -m.losses).mean(),
        2,
    ),
    "over the batch": (over_the_batch, 2),
}


def compare(m, losses, config=SGD, sizes=(7, 2, 1, 8), outputs=("logits",), tolerance=1e-11):
    """Three workers get uneven shards, an empty one, and a single row."""
    sd, names = m.sd, [x.name for x in losses]
    workers = ThreadedWorkers(sd, 3, names, config, outputs, sd._graph.backend)
    step = sd.train_step(loss=names, config=config, outputs=outputs)
    stored = [x.name for kind in ("variable", "constant") for x in sd.variables(kind=kind)]
    for rows in sizes:
        feeds = {name: batch(rows)[name] for name in step.inputs}
        expected, (report, found) = step.run(feeds), workers.run(feeds)
        assert report.result.losses == pytest.approx(expected.losses, tolerance, tolerance)
        assert report.result.scores == pytest.approx(expected.scores, tolerance)
        wanted = expected.outputs | {name: sd[name].value for name in stored}
        for name, x in (found | workers.arrays(stored)).items():
            np.testing.assert_allclose(x, wanted[name], tolerance, tolerance, strict=True)
    return workers, report


@pytest.mark.parametrize("name", LOSSES)
def test_losses(name, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")
    m, (make, rounds) = Model(), LOSSES[name]
    workers, report = compare(m, [make(m)])
    assert len(workers.rounds) == rounds
    assert bool(report.unsharded_ops) == (name in ("over the batch", "while the batch is large"))


@pytest.mark.parametrize("name", ["attention", "lstm", "batch norm"])
def test_compiled(name):
    m = Model("float32")
    compare(m, [LOSSES[name][0](m)], sizes=(7, 2, 8), tolerance=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        TrainingConfig(Adam(CosineSchedule(0.1, 4)), regularization=[L1(0.01), L2(0.1)]),
        TrainingConfig(Nesterovs(0.1), clip_global_norm=0.1, regularization=WeightDecay(0.1)),
        TrainingConfig(AdamW(0.1), clip_norm=0.1, clip_value=0.08, accumulate=2, maximize=True),
    ],
)
def test_settings(config, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")
    m = Model()
    losses = [m.losses.mean(), m.head(m.logits, 3), (m.w * m.w).sum()]
    m.sd.convert_to_constants([m.w.name])
    compare(m, losses, config)


def check_outputs(sd, feeds, outputs, count=2):
    """Compares the workers' results with one process's. False if the op cannot be sharded."""
    names = list(dict.fromkeys(x.name for x in outputs))
    workers = ThreadedWorkers(sd, count, [], SGD, backend="reference")
    expected = sd.output(feeds, names, backend="reference")
    needed = {x.name for x in required_placeholders([x.tensor for x in outputs])}
    try:
        _, found = workers.run({x.name: y for x, y in feeds.items() if x.name in needed}, names)
    except samediff.UnsupportedError as error:
        if "share" not in str(error):
            raise
        return False
    for name, x in expected.items():
        np.testing.assert_allclose(found[name], x, 1e-10, 1e-12, strict=True)
    return True


def test_every_op_and_its_gradient_with_rows_along_the_first_axis():
    sharded = 0
    for case in CASES[::STRIDE]:
        sd, feeds, outputs = build(case, lambda x: (None,) * x.ndim)
        targets = [np.sin(x) for x in outputs if x.dtype == float]
        inputs = [x for x in feeds if x.dtype == float]
        with contextlib.suppress(samediff.GradientError):
            outputs += sd.grad(targets, inputs) if targets and inputs else ()
        try:
            sharded += check_outputs(sd, feeds, outputs)
        except Exception as error:
            error.add_note(case.op)
            raise
    assert sharded > 0.8 * len(CASES[::STRIDE])


def test_half_floats():
    m = Model("float16")
    compare(m, [m.losses.mean()], sizes=(7, 2), tolerance=2e-3)


def test_outputs_of_every_placement(monkeypatch):
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")
    m = Model()
    sideways = m.x.transpose(1, 0, 2)
    outputs = [m.w, m.labels, m.labels.sum(), m.labels.min(), sideways, sideways.reshape(-1) > 0]
    compare(m, [m.losses.mean()], outputs=[x.name for x in outputs])


@pytest.mark.parametrize("count", [2, 4, 8])
def test_a_worker_sends_less_than_two_copies_of_the_gradients(count):
    m = Model("float32")
    total = m.head(m.logits @ m.weight(3, 4000), 4000)
    workers = ThreadedWorkers(m.sd, count, [total.name], SGD, backend="reference")
    workers.run({name: batch(9)[name] for name in ("x", "labels")})
    size = 4 * (2 * 3 * 4000 + 6 * 3 + 3)
    assert workers.bytes_sent == pytest.approx(2 * size * (count - 1) / count, rel=0.01)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: m.losses[m.mask > 0].mean(), "contents decide a shape"),
        (lambda m: (m.losses.reshape(6) * m.mask).mean(), "only for batches of 6 rows"),
    ],
)
def test_unshardable_losses_are_rejected(make, message):
    m = Model()
    workers = ThreadedWorkers(m.sd, 2, [make(m).name], SGD, backend="reference")
    with pytest.raises(samediff.UnsupportedError, match=message):
        workers.run({name: batch(6)[name] for name in ("x", "labels", "mask")})
