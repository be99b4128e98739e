"""A run that is broken off and resumed ends as an unbroken one does.

Run as a script, this file trains and then waits in mid-epoch to be killed.
"""

import contextlib
import signal
import subprocess
import sys

import numpy as np
import pytest

import samediff
import samediff.formats
from samediff import ArgumentError, SameDiff
from samediff.training import (
    Adam,
    Checkpoints,
    EarlyStopping,
    ExponentialSchedule,
    Listener,
    Metric,
    NonFiniteError,
    TrainStep,
)
from samediff.training.evaluation import Evaluation

X = np.random.default_rng(0).normal(size=(22, 4)).astype("float32")
DATA = {"x": X, "labels": (X[:, 0] > 0).astype("int64"), "mask": np.arange(22) % 5 != 0}
# Five batches to an epoch, so that each ends with a sum of one gradient in place of two.
OPTIONS = {
    "updater": Adam(ExponentialSchedule(0.05, 0.9)),
    "accumulate": 2,
    "epochs": 3,
    "batch_size": 5,
    "seed": 7,
}


def classifier(backend="reference"):
    sd, numbers = SameDiff(backend=backend), np.random.default_rng(1)
    x, labels = sd.placeholder("x", "float32", ("n", 4)), sd.placeholder("labels", "int64", ("n",))
    hidden = sd.batch_norm(x @ sd.var("w", numbers.normal(size=(4, 8)), "float32"))
    logits = sd.nn.dropout(hidden, 0.3) @ sd.var("v", numbers.normal(size=(8, 2)), "float32")
    losses = sd.loss.sparse_softmax_cross_entropy(logits.rename("logits"), labels)
    (losses * sd.placeholder("mask", "bool", ("n",))).mean().rename("loss").mark_as_loss()
    return sd


def state(sd):
    stored = [*sd.variables(kind="variable"), *sd.variables(kind="constant")]
    arrays = {x.name: {"value": x.value, **sd.updater_state(x)} for x in stored}
    return {(name, key): x.tobytes() for name, each in arrays.items() for key, x in each.items()}


def unbroken(backend="reference"):
    sd = classifier(backend)
    return sd.fit(DATA, **OPTIONS).losses, state(sd)


class At(Listener):
    def __init__(self, iteration, action):
        self.iteration, self.action = iteration, action

    def on_iteration_end(self, run, loss, values):
        if run.iteration == self.iteration:
            self.action(run)


def wait_to_be_killed(run):
    print("waiting", flush=True)
    sys.stdin.read()
    sys.exit(1)


def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__, tmp_path], **pipes) as child:
        assert child.stdout.readline() == "waiting\n"
        child.kill()
    sd = samediff.load(Checkpoints.latest(tmp_path), backend="cpu")
    assert (sd.epoch, sd.iteration) == (1, 7)
    assert (sd.fit(DATA, resume=True).losses, state(sd)) == unbroken("cpu")


def test_every_checkpoint_resumes_and_validation_changes_nothing(tmp_path):
    checkpoints, want = Checkpoints(tmp_path, every_iterations=5, every_epochs=1), unbroken()
    classifier().fit(DATA, **OPTIONS, validation_data=DATA, listeners=checkpoints)
    paths = list(tmp_path.iterdir())
    assert len(paths) == 6
    for path in paths:
        sd = samediff.load(path, backend="reference")
        assert (sd.fit(DATA, **OPTIONS, resume=True).losses, state(sd)) == want


def test_ctrl_c_within_a_step_loses_nothing(monkeypatch):
    sd, run, handler = classifier(), TrainStep.run_with_progress, signal.getsignal(signal.SIGINT)

    def interrupted(step, *arguments):
        result = run(step, *arguments)
        if sd.iteration == 7:
            signal.raise_signal(signal.SIGINT)
        return result

    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "run_with_progress", interrupted)
        # A shell has its background jobs ignore Ctrl-C.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            sd.fit(DATA, **OPTIONS)
        assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
    assert sd.iteration == 7
    assert (sd.fit(DATA, resume=True).losses, state(sd)) == unbroken()


def test_iterable_batches_resume_after_a_bad_one():
    good = [{name: x[start : start + 8] for name, x in DATA.items()} for start in (0, 8, 16)]
    bad = [good[0], {**good[1], "x": X[:8] * np.nan}, good[2]]
    sd, whole, options = classifier(), classifier(), {"updater": Adam(0.1), "epochs": 2, "seed": 0}
    with pytest.raises(NonFiniteError):
        sd.fit(bad, **options)
    assert sd.fit(good, resume=True).losses == whole.fit(good, **options).losses
    assert state(sd) == state(whole)


def test_epochs_is_the_total_of_the_resumed_run():
    sd = classifier()
    sd.fit(DATA, **OPTIONS, resume=True)
    sd.fit(DATA, epochs=2, batch_size=5, listeners=At(17, lambda run: run.stop()))
    with pytest.raises(ArgumentError, match="batch_size was 5 and is 4"):
        sd.fit(DATA, batch_size=4, resume=True)
    for epochs, numbers in (None, [3, 4]), (2, [3, 4]), (3, [3, 4, 5]):
        assert [x.number for x in sd.fit(DATA, epochs=epochs, resume=True).epochs] == numbers
    assert sd.iteration == 30


def test_a_second_ctrl_c_just_after_a_step_does_not_repeat_its_batch(monkeypatch):
    sd, run = classifier(), TrainStep.run_with_progress

    def interrupted(step, *arguments):
        result = run(step, *arguments)
        if sd.iteration == 7:
            raise KeyboardInterrupt
        return result

    with monkeypatch.context() as patch:
        patch.setattr(TrainStep, "run_with_progress", interrupted)
        with pytest.raises(KeyboardInterrupt):
            sd.fit(DATA, **OPTIONS)
    assert (sd.fit(DATA, resume=True).losses, state(sd)) == unbroken()


def first_is_best():
    return EarlyStopping("loss", patience=3, min_delta=99, restore_best=True)


def weights(sd):
    return {key: x for key, x in state(sd).items() if key[1] == "value"}


def test_early_stopping_keeps_its_count_and_its_best_weights(tmp_path):
    best, options = classifier(), {**OPTIONS, "epochs": 9}
    best.fit(DATA, **{**OPTIONS, "epochs": 1})
    saver = Checkpoints(tmp_path, every_epochs=1, every_iterations=7)
    classifier().fit(DATA, **options, listeners=[saver, first_is_best()])
    for path in tmp_path.iterdir():
        sd = samediff.load(path, backend="reference")
        assert len(sd.fit(DATA, resume=True, listeners=first_is_best()).epochs) == 4
        assert weights(sd) == weights(best)


def test_best_weights_that_were_restored_are_not_saved_twice():
    sd, plain = classifier(), classifier()
    sd.fit(DATA, **OPTIONS, listeners=first_is_best())
    plain.fit(DATA, **OPTIONS)
    assert sd.to_bytes().count(b'"entry"') == plain.to_bytes().count(b'"entry"')


def test_best_weights_that_no_one_kept_are_refused_before_any_step():
    sd = classifier()
    sd.fit(DATA, **{**OPTIONS, "epochs": 2})
    with pytest.raises(ArgumentError, match="weights of epoch 0, which this run did not keep"):
        sd.fit(DATA, epochs=9, resume=True, listeners=first_is_best())
    assert sd.iteration == 10


def numbers_in(directory):
    return sorted(int(path.stem[-6:]) for path in directory.iterdir())


def test_a_resumed_run_deletes_its_own_checkpoints_and_no_others(tmp_path):
    classifier().fit(DATA, **OPTIONS, listeners=Checkpoints(tmp_path))
    classifier().fit(DATA, **OPTIONS, listeners=Checkpoints(tmp_path, keep_last=2))
    assert numbers_in(tmp_path) == [1, 2, 3, 5, 6]
    sd = samediff.load(Checkpoints.latest(tmp_path), backend="reference")
    sd.fit(DATA, epochs=5, resume=True, listeners=Checkpoints(tmp_path, keep_last=2))
    assert numbers_in(tmp_path) == [1, 2, 3, 7, 8]


def test_going_back_to_an_earlier_checkpoint_leaves_the_later_ones(tmp_path):
    classifier().fit(DATA, **OPTIONS, listeners=Checkpoints(tmp_path))
    sd = samediff.load(tmp_path / "checkpoint-000001.samediff", backend="reference")
    sd.fit(DATA, resume=True, listeners=Checkpoints(tmp_path, keep_last=1))
    assert numbers_in(tmp_path) == [2, 3, 5]


def test_one_listener_keeps_the_checkpoints_of_each_graph(tmp_path):
    saver, sd = Checkpoints(tmp_path, keep_last=1), classifier()
    for each in classifier(), sd, sd:
        each.fit(DATA, **OPTIONS, listeners=saver)
    assert numbers_in(tmp_path) == [3, 9]


def test_two_runs_that_save_at_once_take_different_numbers(tmp_path, monkeypatch):
    write, others = samediff.formats.write, [classifier()]

    def write_late(graph, path):
        if others:
            others.pop().fit(DATA, updater=Adam(), listeners=Checkpoints(tmp_path))
        write(graph, path)

    monkeypatch.setattr(samediff.formats, "write", write_late)
    classifier().fit(DATA, updater=Adam(), listeners=Checkpoints(tmp_path))
    assert numbers_in(tmp_path) == [1, 2]


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize("data", [{**DATA, "x": X[:, :3]}, {**DATA, "x": X * np.nan}, [], DATA])
def test_a_fit_that_makes_no_step_changes_nothing(data, is_trained):
    sd = classifier()
    other = sd["logits"].sum()
    if is_trained:
        sd.fit(DATA, **OPTIONS)
    before = sd.to_bytes()
    with contextlib.nullcontext() if data is DATA else pytest.raises(samediff.SameDiffError):
        sd.fit(
            data, loss=other, updater=Adam(1), maximize=True, seed=1, epochs=int(data is not DATA)
        )
    assert sd.to_bytes() == before


def test_validation_and_its_metrics_are_those_of_inference():
    sd, metric = classifier(), Metric(Evaluation(), "logits", "labels", mask="mask")
    epoch = sd.fit(DATA, **OPTIONS, validation_data=DATA, metrics=metric).epochs[-1]
    results = sd.output(DATA, ["loss", "logits"])
    right = (results["logits"].argmax(axis=1) == DATA["labels"])[DATA["mask"]]
    assert epoch.validation_loss == pytest.approx(results["loss"], rel=1e-5)
    assert epoch.scores["validation_accuracy"] == pytest.approx(right.mean())
    assert epoch.evaluations[0].metrics()["accuracy"] == epoch.scores["accuracy"]


if __name__ == "__main__":
    listeners = [Checkpoints(sys.argv[1], every_iterations=7), At(9, wait_to_be_killed)]
    classifier("cpu").fit(DATA, **OPTIONS, listeners=listeners)
