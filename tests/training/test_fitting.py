"""`fit`: its batches, its means, validation and listeners."""

import sys
import tracemalloc

import numpy as np
import pytest

from samediff import ArgumentError, FeedError, SameDiff, SameDiffError, ShapeError, UnsupportedError
from samediff.training import Checkpoints, EarlyStopping, Listener, ScoreListener, Sgd, TensorBoard

NUMBERS = np.random.default_rng(0)
X = NUMBERS.normal(size=(10, 3))
Y = X @ [1.0, -2.0, 0.5]
DATA = {"x": X, "y": Y}
RATE = 0.05


def regression():
    sd = SameDiff(backend="reference")
    x, y = sd.placeholder("x", "float64", ("n", 3)), sd.placeholder("y", "float64", ("n",))
    error = (x * sd.var("w", np.zeros(3)) * sd.constant("c", np.ones(3))).sum(axis=1) - y
    (error.rename("error") * error).mean().rename("loss").mark_as_loss()
    return sd


def fit(sd=None, data=DATA, **options):
    return (sd or regression()).fit(data, updater=Sgd(RATE), **options)


def descend(batches, w):
    """An epoch of plain gradient descent: the weights, and the mean loss of an example."""
    errors = []
    for rows in batches:
        errors.append(X[rows] @ w - Y[rows])
        w = w - RATE * 2 * errors[-1] @ X[rows] / len(errors[-1])
    return w, np.mean(np.concatenate(errors) ** 2)


class Rows(Listener):
    def __init__(self):
        self.seen = []

    def on_iteration_start(self, run, feeds):
        self.seen.append([list(Y).index(y) for y in feeds["y"]])


@pytest.mark.parametrize("shuffle", [False, True])
def test_epochs_match_gradient_descent(shuffle):
    sd, rows, held_out = regression(), Rows(), {"x": X[:7] + 1, "y": Y[:7]}
    options = {"shuffle": shuffle, "seed": 1, "validation_data": held_out, "listeners": [rows]}
    history = fit(sd, epochs=2, batch_size=4, **options)
    assert list(map(len, rows.seen)) == [4, 4, 2] * 2
    w, orders = np.zeros(3), []
    for epoch, batches in zip(history.epochs, [rows.seen[:3], rows.seen[3:]], strict=True):
        w, loss = descend(batches, w)
        assert epoch.loss == pytest.approx(loss, rel=1e-12)
        assert epoch.validation_loss == pytest.approx(np.mean(((X[:7] + 1) @ w - Y[:7]) ** 2))
        orders.append(tuple(np.concatenate(batches)))
        assert sorted(orders[-1]) == list(range(10))
    assert len({*orders, tuple(range(10))}) == (3 if shuffle else 1)
    np.testing.assert_allclose(sd["w"].value, w, rtol=1e-12)
    assert (history.trained_parameters, history.frozen_parameters) == (3, 3)


def test_every_kind_of_data_gives_the_same():
    listed = [{"x": X[rows], "y": Y[rows]} for rows in (slice(0, 6), slice(6, 10))]
    want = fit(epochs=2, batch_size=6, shuffle=False).losses
    assert fit(data=listed, epochs=2).losses == want
    assert fit(data=lambda epoch: iter(listed), epochs=2).losses == want
    assert fit(data=iter(listed)).losses == want[:1]


def test_a_mapped_array_is_read_by_the_batch(tmp_path):
    class Stop(Listener):
        def on_iteration_end(self, run, loss, values):
            run.stop()

    sd = SameDiff(backend="reference")
    (sd.placeholder("x", "float64", (None, 4000)) * sd.var("w", 1.0)).mean().mark_as_loss()
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "float32", (5000, 4000))
    tracemalloc.start()
    history = fit(sd, {"x": mapped}, batch_size=4, listeners=[Stop()])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert history.stopped_early
    assert peak < mapped.nbytes / 10


def test_a_second_call_continues_with_the_stored_configuration():
    sd, whole = regression(), fit(epochs=3, batch_size=4, seed=5)
    fit(sd, epochs=1, batch_size=4, seed=5)
    rest = sd.fit(DATA, epochs=2, batch_size=4, seed=5)
    assert [epoch.number for epoch in rest.epochs] == [1, 2]
    assert rest.losses == whole.losses[1:]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"data": iter([DATA]), "epochs": 2}, ArgumentError, "only once"),
        ({"validation_data": iter([DATA]), "epochs": 2}, ArgumentError, "only once"),
        ({"data": {"x": X, "y": Y[:9]}}, ShapeError, "number of rows"),
        ({"data": {"x": X[:0], "y": Y[:0]}}, FeedError, "no examples"),
        ({"data": []}, FeedError, "no batches"),
        ({"data": {"x": X}}, FeedError, "'y'"),
        ({"validation_data": {"x": X}}, FeedError, "'y'"),
        ({"data": X}, ArgumentError, "dict of arrays"),
        ({"data": [(X, Y)]}, ArgumentError, "got tuple"),
        ({"data": [DATA], "batch_size": 2}, ArgumentError, "batch_size"),
        ({"data": [DATA], "shuffle": True}, ArgumentError, "shuffle"),
        ({"batch_size": 0}, ArgumentError, "batch_size"),
        ({"epochs": 1.5}, ArgumentError, "epochs"),
        ({"listeners": [print]}, ArgumentError, "Listener"),
        ({"listeners": [EarlyStopping()]}, ArgumentError, "validation_data"),
        ({"epoch": 2}, ArgumentError, "epoch"),
    ],
)
def test_bad_input_is_refused_before_any_step(options, error, message):
    sd = regression()
    with pytest.raises(error, match=message):
        fit(sd, **options)
    assert not sd["w"].value.any()


def test_nothing_to_train_is_refused():
    sd = regression()
    sd.convert_to_constants()
    with pytest.raises(SameDiffError, match="convert_to_variables"):
        fit(sd)


def test_hooks_come_in_order_with_their_values():
    heard = []

    class Recorder(Listener):
        variables = ("error",)

    for hook in filter(lambda name: name.startswith("on_"), dir(Listener)):
        setattr(Recorder, hook, lambda _, run, *rest, hook=hook: heard.append((hook[3:], rest)))
    options = {"validation_data": DATA, "validation_frequency": 2, "shuffle": False}
    fit(epochs=2, listeners=[Recorder()], **options)
    step = ["epoch_start", "iteration_start", "update", "iteration_end"]
    validation = ["validation_batch", "validation_end"]
    order = ["fit_start", *step, "epoch_end", *step, *validation, "epoch_end", "fit_end"]
    assert [hook for hook, _ in heard] == order
    np.testing.assert_allclose(heard[3][1][0]["w"], descend([slice(None)], np.zeros(3))[0])
    np.testing.assert_array_equal(heard[4][1][1]["error"], -Y)


def test_early_stopping_restores_the_best_weights():
    # The validation data is fitted exactly by the weights after two epochs.
    best = descend([slice(None)], descend([slice(None)], np.zeros(3))[0])[0]
    sd, stopper = regression(), EarlyStopping(patience=2, restore_best=True)
    history = fit(sd, epochs=9, validation_data={"x": X, "y": X @ best}, listeners=[stopper])
    assert (len(history.epochs), history.stopped_early, stopper.best_epoch) == (4, True, 1)
    np.testing.assert_allclose(sd["w"].value, best, rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 2, 3, 4]),
        ({"every_epochs": 2}, [1, 2]),
        ({"every_iterations": 2, "keep_last": 2}, [5, 6]),
        ({"every_iterations": 1, "keep_last": 1, "keep_every": 5}, [5, 10, 12]),
        ({"every_seconds": 1e-9, "keep_last": 1}, [12]),
        ({"every_seconds": 1e9}, []),
    ],
)
def test_which_checkpoints_are_kept(tmp_path, options, kept):
    fit(epochs=4, batch_size=4, listeners=[Checkpoints(tmp_path, **options)])
    paths = [tmp_path / f"checkpoint-{number:06}.samediff" for number in kept]
    assert sorted(tmp_path.iterdir()) == paths
    assert Checkpoints.latest(tmp_path) == max(paths, default=None)


def test_a_new_run_leaves_older_checkpoints_alone(tmp_path):
    for _ in range(2):
        fit(epochs=2, listeners=[Checkpoints(tmp_path, keep_last=1)])
    assert sorted(path.stem[-1] for path in tmp_path.iterdir()) == ["2", "4"]


def test_it_is_quiet_except_on_a_terminal(capsys, monkeypatch):
    fit()
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    fit(batch_size=4)
    printed = capsys.readouterr().err
    assert all(text in printed for text in ("3 parameters trained, 3 frozen", "3/3", "epoch 0: "))


def test_scores_are_written():
    lines = []
    fit(batch_size=2, listeners=[ScoreListener(2, write=lines.append)])
    assert [line.split(":")[0] for line in lines[1:]] == ["iteration 2", "iteration 4", "epoch 0"]


def test_the_plot_holds_the_curves(tmp_path, monkeypatch):
    history = fit(epochs=4, validation_data=DATA, validation_frequency=2)
    training, validation = history.plot(tmp_path / "loss.png").axes[0].lines
    assert list(training.get_ydata()) == history.losses
    assert list(validation.get_xdata()) == [1, 3]
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(UnsupportedError, match=r"samediff\[plot\]"):
        history.plot()


def test_tensorboard_gets_the_losses(tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    history = fit(epochs=2, listeners=[TensorBoard(tmp_path, variables=["w", "loss"])])
    records, logged = next(tmp_path.iterdir()).read_bytes(), {}
    while records:  # each is a length, its checksum, an event and its checksum
        end = 12 + int.from_bytes(records[:8], "little")
        for value in Event.FromString(records[12:end]).summary.value:
            logged.setdefault(value.tag, []).append(value.simple_value)
        records = records[end + 4 :]
    for tag in "batch/loss", "epoch/loss", "variables/loss":
        assert logged[tag] == pytest.approx(history.losses)
    assert len(logged["variables/w"]) == 2
