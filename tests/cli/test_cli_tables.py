"""The commands on tables: names of columns and classes, hints, and models with a fixed batch."""

import csv
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax

import samediff
from samediff import SameDiff, loss, nn
from samediff.cli import main

W = np.float32([[2, 0, -1], [0, 2, -1]])
X = np.float32([[1, 0], [0, 1], [-1, -1], [2, 0.5], [0.5, 3], [-2, -0.5]])
# By W, the rows of X are of these classes, whose numbers follow the alphabet.
KINDS = ["ant", "bee", "cow"] * 2
# A rate of 0 keeps the weights, so NumPy can say what the trained model must give.
STILL = "--updater sgd --learning-rate 0 --epochs 1"


def write(path, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def save(path, compute=lambda z: nn.softmax(z), batch="n", weights=W):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (batch, 2))
    sd.outputs = [compute(x @ sd.var("w", weights)).rename("p")]
    sd.save(path)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")
    save("m.samediff")
    write("d.csv", a=X[:, 0], b=X[:, 1], kind=KINDS)


@pytest.fixture
def report(capsys):
    def report(line):
        status = main([*shlex.split(line), "--json"])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return report


@pytest.fixture
def error(capsys):
    def error(line):
        assert main(shlex.split(line)) == 1
        last = capsys.readouterr().err.splitlines()[-1]
        assert "TRACEBACK" not in last
        return last

    return error


@pytest.fixture
def train(report):
    def train(data="d.csv --labels d.csv:kind", model="m.samediff", by="cross-entropy", how=STILL):
        return report(f"train {model} {data} --loss {by} {how} -o t.samediff")

    return train


def assert_scores(found, expected=None):
    expected = softmax(X @ W, axis=1) if expected is None else expected
    np.testing.assert_allclose(found["p"]["values"], expected, atol=1e-6)


@pytest.mark.parametrize("model", ["t.samediff", "t.onnx"])
def test_columns_are_matched_by_name(train, report, model):
    train()
    report("convert t.samediff t.onnx")
    write("e.csv", **{"id": list("uvwxyz"), " B ": X[:, 1], "Kind": KINDS, "A": X[:, 0]})
    for data in "e.csv", "x=e.csv", "e.csv:2,4", "e.csv:b,a":
        found = report(f"run {model} {data}")
        assert_scores(found)
        assert found["p.class"]["values"] == KINDS
    assert report(f"evaluate {model} e.csv")["accuracy"] == 1
    assert report(f"inspect {model}")["columns"] == {"x": ["a", "b"]}


def test_training_and_validation_match_names_too(train, report):
    write("e.csv", kind=KINDS, b=X[:, 1], a=X[:, 0])
    expected = -np.log(softmax(X @ W, axis=1)[range(6), [0, 1, 2] * 2]).mean()
    (epoch,) = train("d.csv --labels d.csv:kind --validation e.csv")["epochs"]
    assert epoch["validation_loss"] == pytest.approx(expected, rel=1e-5)
    (epoch,) = report("train t.samediff e.csv --epochs 1 -o u.samediff")["epochs"]
    assert epoch["loss"] == pytest.approx(expected, rel=1e-5)


def test_columns_of_labels_are_matched_by_name(train, report):
    save("r.samediff", lambda z: z)
    y = X @ W
    write("r.csv", a=X[:, 0], b=X[:, 1], u=y[:, 0], v=y[:, 1], w=y[:, 2])
    write("y.csv", w=y[:, 2], u=y[:, 0] + 3, v=y[:, 1])
    train("r.csv --labels r.csv:3-5", "r.samediff", "mse")
    assert report("evaluate t.samediff r.csv --labels y.csv")["mse"] == pytest.approx(3)


def test_one_table_feeds_several_placeholders(train, report):
    sd = SameDiff()
    u, v = (sd.placeholder(name, "float32", ("n", 1)) for name in "uv")
    sd.outputs = [(u * sd.var("w", W[0]) + v * W[1]).rename("p")]
    sd.save("two.samediff")
    train("u=d.csv:a v=d.csv:b --labels d.csv:kind", "two.samediff")
    assert_scores(report("run t.samediff d.csv"), X @ W)


def test_a_name_that_is_missing_or_fits_two_columns(train, error):
    train()
    write("e.csv", a=X[:, 0], kind=KINDS)
    assert error("run t.samediff e.csv").endswith("no column 'b', which the model was trained on")
    Path("e.csv").write_text("a,B,B\n1,2,3\n")
    assert "columns 2, 3 may each be 'b'" in error("run t.samediff e.csv")


def test_names_that_differ_only_in_case(train, report, error):
    write("e.csv", t=X[:, 0], T=X[:, 1], kind=KINDS)
    train("e.csv --labels e.csv:kind")
    write("e.csv", T=X[:, 1], t=X[:, 0])
    assert_scores(report("run t.samediff e.csv"))
    write("e.csv", T=X[:, 1], other=KINDS)
    assert "no column 't'" in error("run t.samediff e.csv")


def test_a_header_of_numbers_is_not_taken_for_data(train, report, error):
    write("e.csv", **{"400": X[:, 0], "410": X[:, 1], "kind": KINDS})
    line = "train m.samediff e.csv --labels e.csv:3 --loss cross-entropy -o t.samediff"
    assert "pass --header or --no-header" in error(line)
    train("e.csv --labels e.csv:3 --header")
    assert_scores(report("run t.samediff e.csv"))
    write("e.csv", **{"410": X[:, 1], "400": X[:, 0]})
    assert "pass --header or --no-header" in error("run t.samediff e.csv")
    assert_scores(report("run t.samediff e.csv --header"))


def test_a_format_without_names_is_refused(train, report, error):
    train()
    assert "--drop-names" in error("convert t.samediff t.fb")
    assert not Path("t.fb").exists()
    report("convert t.samediff t.fb --output p --drop-names")
    assert_scores(report("run t.fb d.csv:a,b"))


@pytest.mark.parametrize(
    "entry", ["{", "[]", '{"columns": {"x": [1]}, "labels": [], "classes": {}}']
)
def test_damaged_names_are_refused(report, error, entry):
    sd = samediff.load("m.samediff")
    sd.metadata["samediff.names"] = entry
    sd.save("m.samediff")
    assert "--drop-names" in error("run m.samediff d.csv:a,b")
    report("convert m.samediff n.samediff --drop-names")
    assert_scores(report("run n.samediff d.csv:a,b"))


@pytest.mark.parametrize(
    "labels",
    ["d.csv:kind", "d.csv:3", "named.csv", "bare.csv", "titled.csv", "ids.csv:kind", "y.npy"],
)
def test_class_names_train_as_their_numbers_do(train, labels):
    write("named.csv", kind=["ant", "bee", "cow", " Ant", "bee", "cow"])
    write("ids.csv", id=list("uvwxyz"), kind=KINDS)
    Path("bare.csv").write_text("\n".join(KINDS))
    Path("titled.csv").write_text("\n".join(["Survey", "", "kind", *KINDS]))
    np.save("y.npy", KINDS)
    train(f"d.csv:a,b --labels {labels}", how="--updater sgd --learning-rate 1 --epochs 1")
    step = X.T @ (softmax(X @ W, axis=1) - np.eye(3)[[0, 1, 2] * 2]) / 6
    np.testing.assert_allclose(samediff.load("t.samediff")["w"].value, W - step, atol=1e-6)


@pytest.mark.parametrize("squash", [True, False])
def test_two_names_for_one_score(train, report, squash):
    save("b.samediff", nn.sigmoid if squash else lambda z: z, weights=W[:, :1] / 8)
    answers = ["yes" if a > 0 else "no" for a in X[:, 0]]
    write("e.csv", a=X[:, 0], b=X[:, 1], sick=answers)
    train("e.csv --labels e.csv:sick", "b.samediff", "binary-cross-entropy")
    found = report("run t.samediff e.csv")
    assert_scores(found, expit(X[:, :1] / 4) if squash else X[:, :1] / 4)
    assert found["p.class"]["values"] == answers
    assert report("evaluate t.samediff e.csv")["accuracy"] == 1


def test_names_for_a_stored_loss_with_one_hot_labels(report):
    sd = SameDiff()
    x, y = sd.placeholder("x", "float32", ("n", 2)), sd.placeholder("labels", "float32", ("n", 3))
    logits = x @ sd.var("w", W)
    sd.outputs = [nn.softmax(logits).rename("p")]
    loss.softmax_cross_entropy(y, logits).rename("own")
    sd.save("o.samediff")
    report(f"train o.samediff d.csv --labels d.csv:kind --loss own {STILL} -o t.samediff")
    assert report("run t.samediff d.csv")["p.class"]["values"] == KINDS


def test_evaluate_keeps_the_numbers_of_the_classes(train, report, error):
    assert "not trained on class names" in error(
        "evaluate m.samediff d.csv --labels d.csv:kind --loss cross-entropy"
    )
    train()
    write("e.csv", a=X[1:5, 0], b=X[1:5, 1], kind=["BEE", "cow", "cow", "bee"])
    assert report("evaluate t.samediff e.csv")["accuracy"] == 0.75


@pytest.mark.parametrize("command", ["evaluate", "train -o u.samediff"])
@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        (["ant", "ant", "elk"], r"row 4, column 3: 'elk' is an unknown class.*'ant', 'bee', 'cow'"),
        (["ant", "", "cow"], "row 3, column 3: the cell is empty"),
        (["ant", "NA", "cow"], "row 3, column 3: 'NA' marks a missing label"),
        ([0, 1, "l"], "row 4, column 3: 'l' is not a number"),
        ([1, 2, 3], "run from 1 to 3, but the model's classes from 0 to 2"),
    ],
)
def test_a_faulty_label_is_named(train, error, command, kinds, message):
    train()
    write("e.csv", a=X[:3, 0], b=X[:3, 1], kind=kinds)
    assert re.search(message, error(f"{command} t.samediff e.csv"))


def test_predictions_in_a_csv_file_stay_text(train, report):
    kinds = ["=1+1", "@a;=b", 'é, "q"']
    write("e.csv", a=X[:, 0], b=X[:, 1], kind=kinds * 2)
    train("e.csv --labels e.csv:kind")
    report("run t.samediff e.csv -o p.csv")
    assert Path("p.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with open("p.csv", encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    shown = ["'=1+1", "'@a;=b", 'é, "q"']
    assert (header, [row[0] for row in rows]) == (["class", *shown], shown * 2)
    scores = np.float32([row[1:] for row in rows])
    np.testing.assert_allclose(scores, softmax(X @ W, axis=1), atol=1e-6)
    report("run t.samediff e.csv -o p.npz")
    assert np.load("p.npz")["p.class"].tolist() == kinds * 2


def test_a_row_without_scores_has_no_class(train, report):
    train()
    write("e.csv", a=[1, "nan"], b=[0, 0])
    assert report("run t.samediff e.csv")["p.class"]["values"] == ["ant", ""]


@pytest.mark.parametrize(
    ("model", "data", "content"),
    [
        ("m", "'my data.csv'", "id,a,when,b\nu,1,2024-01-01,0\nv,0,2024-01-02,1\n"),
        ("m", "'x=my data.csv'", "a,b,y\n1,0,7\n0,1,7\n"),
        ("m", "'my data.csv:1-3' --header", "2,1,0\n1,0,7\n0,1,7\n"),
        ("t", "'my data.csv'", "id,width,a\nu,0,1\nv,1,0\n"),
        ("m", "x=two.npz", ""),
    ],
)
def test_a_hint_works_when_pasted(train, report, error, model, data, content):
    train()
    Path("my data.csv").write_text(content)
    np.savez("two.npz", first=X[:2], second=X)
    hint = re.split("as in |write ", error(f"run {model}.samediff {data}"))[-1]
    options = "--header" * ("--header" in data)
    assert_scores(report(f"run {model}.samediff {hint} {options}"), softmax(W, axis=1))


def test_a_hint_for_labels_names_the_option(train, error):
    write("y.csv", id=list("uvwxyz"), kind=KINDS, state=["checked"] * 6)
    found = error("train m.samediff d.csv:a,b --labels y.csv --loss cross-entropy -o t.samediff")
    train(f"d.csv:a,b {found.partition('as in ')[2]}")


def test_no_hint_is_given_that_cannot_work(error):
    write("e.csv", a=X[:, 0], kind=KINDS)
    assert error("run m.samediff e.csv").endswith("but 'x' (float32[n, 2]) takes numbers")
    assert error("run m.samediff e.csv:a").endswith("do not fit 'x' (float32[n, 2])")


@pytest.mark.parametrize("batch", [1, 2, 4, 8])
def test_a_fixed_batch_runs_on_any_number_of_rows(report, batch):
    save("f.onnx", batch=batch)
    assert_scores(report("run f.onnx d.csv:a,b"))
    write("y.csv", y=[0, 1, 2, 0, 0, 0])
    found = report("evaluate f.onnx d.csv:a,b --labels y.csv --loss cross-entropy")
    assert found["accuracy"] == pytest.approx(4 / 6)
    p = softmax(X @ W, axis=1)
    found = report("grad f.onnx d.csv:a,b --index 0")["x"]["values"]
    np.testing.assert_allclose(found, p[:, :1] * (W[:, 0] - p @ W.T), atol=1e-6)


def test_a_batch_of_one_may_be_squeezed_out(report, error):
    save("f.samediff", lambda z: z[0], batch=1)
    found = report("run f.samediff d.csv:a,b --output p --output w")
    assert_scores(found, X @ W)
    assert found["w"]["values"] == W.tolist()
    assert "fixed batch of 1" in error("grad f.samediff d.csv:a,b --wrt w")


@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize(
    "mix",
    [
        lambda z: z - z.mean(0),
        lambda z: nn.softmax(z, axis=0),
        lambda z: z + np.float32([[0], [1], [2], [3]]),
        lambda z: z.sum(0),
    ],
)
def test_a_batch_whose_rows_interact_is_not_cut_or_padded(error, mix, rows):
    save("f.samediff", mix, batch=4)
    np.save("x.npy", np.random.default_rng(0).normal(size=(rows, 2)).astype("float32"))
    assert "fixed batch of 4" in error("run f.samediff x.npy")


def test_a_fixed_batch_is_the_batch_size_for_training(train, error):
    save("f.onnx", batch=1)
    write("e.csv", a=[1, 1], b=[2, 2], y=[0, 0])
    train("e.csv --labels e.csv:y", "f.onnx", how="--updater sgd --learning-rate 1 --epochs 1")
    x, w = np.float32([[1, 2]]), W
    for _ in range(2):
        w = w - x.T @ (softmax(x @ w) - [1, 0, 0])
    np.testing.assert_allclose(samediff.load("t.samediff")["w"].value, w, atol=1e-6)
    line = "train f.onnx d.csv --labels d.csv:kind --loss cross-entropy -o u.samediff"
    assert "leave out --batch-size" in error(f"{line} --batch-size 2")
    save("f.onnx", batch=4)
    assert "has 6 rows; give it a multiple of 4" in error(line)
