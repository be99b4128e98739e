"""A step on a table that is only looked up touches only those rows."""

import re

import numpy as np
import pytest
from threaded_workers import ThreadedWorkers

import samediff
from samediff import SameDiff
from samediff.training import L2, Adam, LazyAdam, Sgd, TrainingConfig, program

START = np.random.default_rng(0).normal(size=(1200, 32))
IDS = np.array([[5, 9, 5], [-1, 5, 1199]])
BATCHES = [IDS, IDS[:, 1:2] // 2, IDS[:, :0], IDS]


def squares(x):
    return (x * x).sum()


LOSSES = {
    "one": lambda t, ids: squares(t[ids]),
    "several": lambda t, ids: squares(t[ids]) + squares(t[ids[0] + 4] * t[ids[1]]) + t[ids].sum(),
    "reshaped": lambda t, ids: squares(t.reshape(-1, 4, 8)[ids]) + t[ids].sum(),
    "widened": lambda t, ids: squares(samediff.gather(t.astype("float64"), ids, axis=0)),
}


def trained(loss, updater, dtype="float32", backend="cpu", **settings):
    sd = SameDiff(backend=backend)
    table, ids = sd.var("table", START, dtype), sd.placeholder("ids", "int64", (2, None))
    step = sd.train_step(loss=loss(table, ids), updater=updater, **settings)
    for batch in BATCHES:
        step({"ids": batch})
    return sd, step


@pytest.mark.parametrize(
    ("loss", "dtype", "settings"),
    [
        *((name, "float32", {}) for name in LOSSES),
        ("several", "float16", {}),
        ("one", "float32", {"clip_value": 1.0, "clip_global_norm": 2.0}),
    ],
)
def test_sgd_by_rows_has_the_bits_of_the_dense_step(loss, dtype, settings, monkeypatch):
    sd, step = trained(LOSSES[loss], Sgd(0.01), dtype, **settings)
    monkeypatch.setattr(program, "MIN_OVERWRITTEN_BYTES", 1 << 30)
    twin, dense_step = trained(LOSSES[loss], Sgd(0.01), dtype, **settings)
    assert "updated by rows: table" in step.explain()
    assert "by rows" not in dense_step.explain()
    assert sd["table"].value.tobytes() == twin["table"].value.tobytes()


def test_no_array_of_the_step_is_as_large_as_the_table():
    _, step = trained(LOSSES["several"], Sgd(0.01))
    arena = int(re.search(r"([\d,]+) bytes of arena", step.explain())[1].replace(",", ""))
    assert arena < START.size


@pytest.mark.parametrize(
    ("loss", "settings"),
    [
        (LOSSES["one"], {"regularization": L2(0.5)}),
        (lambda t, ids: squares(t[ids]) + squares(t) / 4, {}),
    ],
)
def test_rows_that_were_not_looked_up_get_what_else_changes_them(loss, settings):
    sd, _ = trained(loss, Sgd(1.0), "float64", **settings)
    assert (sd["table"].value[100] == START[100] / 16).all()


def lazy_adam(rate):
    """PyTorch's SparseAdam, on the sum of the squares of the rows."""
    w, m, v = START.copy(), np.zeros_like(START), np.zeros_like(START)
    for t, batch in enumerate(BATCHES, 1):
        rows, counts = np.unique(batch % len(w), return_counts=True)
        g = 2 * w[rows] * counts[:, None]
        m[rows], v[rows] = 0.9 * m[rows] + 0.1 * g, 0.999 * v[rows] + 0.001 * g * g
        w[rows] -= rate * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) * m[rows] / (v[rows] ** 0.5 + 1e-8)
    return w, m, v


def test_lazy_adam_leaves_other_rows_and_their_moments(backend):
    sd, _ = trained(LOSSES["one"], LazyAdam(0.1), "float64", backend)
    found = sd["table"].value, *sd.updater_state("table").values()
    np.testing.assert_allclose(found, lazy_adam(0.1), rtol=1e-12)


def test_lazy_adam_is_lazy_on_workers_too():
    sd = SameDiff()
    rows = sd.var("table", START)[sd.placeholder("ids", "int64", (None, None))]
    config = TrainingConfig(LazyAdam(0.1))
    workers = ThreadedWorkers(sd, 2, [squares(rows).name], config, backend="reference")
    for batch in BATCHES:
        report, _ = workers.run({"ids": batch})
    assert not report.unsharded_ops
    np.testing.assert_allclose(workers.arrays(["table"])["table"], lazy_adam(0.1)[0], rtol=1e-12)


def test_lazy_adam_is_adam_for_a_dense_gradient():
    lazy, plain = (
        trained(lambda t, ids: squares(t[ids]) + t[0, 0] * t.sum(), x, backend="reference")[0]
        for x in (LazyAdam(), Adam())
    )
    assert (lazy["table"].value == plain["table"].value).all()


def test_lazy_adam_resumes_from_a_samediff_file_and_an_fb_file_refuses_it(tmp_path):
    sd, step = trained(LOSSES["one"], LazyAdam(0.1))
    sd.save(tmp_path / "m.samediff")
    twin = samediff.load(tmp_path / "m.samediff")
    assert twin.training_config.updater == LazyAdam(0.1)
    step({"ids": IDS // 2}), twin.train_step()({"ids": IDS // 2})
    assert (sd["table"].value == twin["table"].value).all()
    with pytest.raises(samediff.UnsupportedError, match="LazyAdam"):
        sd.save(tmp_path / "m.fb")
