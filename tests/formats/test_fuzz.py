"""A little of `make fuzz`, and the faults that it has found."""

import subprocess
import sys
from pathlib import Path

import hostile_files as files
import numpy as np
import onnx
import pytest
from flat_files import FlatFile
from fuzzing import corpus
from fuzzing.trial import Trials
from tensorflow_files import F32, Model

import samediff
from samediff.graph_api.derivatives import GRADIENT, add_derivative


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer forks, and caps its workers")
def test_a_damaged_file_gives_a_result_or_one_of_our_errors(tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-m", "fuzzing", "0:800", "--step=20", "--compiled=0.03"]
    done = subprocess.run(
        [*command, f"--log={log}"], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = log.read_text()
    assert outcomes.count('"result"') > 150
    assert outcomes.count('"refused"') > 300
    assert '"catch-all"' not in outcomes


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer needs SIGPROF")
@pytest.mark.parametrize(
    ("place", "kind"),
    [("formats.native.read_into", "catch-all"), ("runtime.function.Dispatcher", "exception")],
)
def test_the_fuzzer_sees_a_fault(place, kind, tmp_path, monkeypatch):
    sd = samediff.SameDiff()
    sd.constant("c", 1.0) + 1
    sample = corpus.Sample("samediff", {"m.samediff": sd.to_bytes()})
    trials = Trials([sample], tmp_path / "case", 0, ["samediff"])
    monkeypatch.setattr(f"samediff.{place}", lambda *_, **__: 1 / 0)
    assert kind in {trials.run(seed).kind for seed in range(40)}


def tensorflow_node(op, *inputs, **attributes):
    def write(folder):
        m = Model()
        m(op, *inputs, **attributes)
        return files.tensorflow_file(folder, m)

    return write


def own_argument(build, **arguments):
    def amend(document):
        document["nodes"][-1]["arguments"].update(arguments)

    return lambda folder: files.own_file(folder, amend, build)


def own_value(**fields):
    return lambda folder: files.own_file(folder, lambda x: x["values"][0].update(fields))


def flat_node(op):
    def write(folder):
        (f := FlatFile()).op(op, [])
        return f.save(folder)

    return write


def microsoft_node(folder):
    model = onnx.load(path := files.onnx_file(folder, 'y = my.Attention<num_heads="x">(x)'))
    model.graph.node[0].domain = "com.microsoft"
    onnx.save(model, path)
    return path


def name_that_is_not_utf8(folder):
    path = files.onnx_file(folder, "zzzz = Neg(x) y = Neg(zzzz)")
    path.write_bytes(path.read_bytes().replace(b"zzzz", b"\xff" * 4))
    return path


def pooled(x):
    return samediff.cnn.max_pooling2d(x.reshape(1, 1, 1, 2), 1)


def gradient(x):
    add_derivative(x.tensor.graph, GRADIENT, ["g"], targets=[x.tensor], wrt=[x.tensor])


FAULTS = {
    "it takes floats, got int32": tensorflow_node("HSVToRGB", np.int32([1, 1, 1])),
    "'shape' is of the wrong kind": tensorflow_node("Placeholder", dtype=F32, shape=np.ones(2)),
    "'strides' is of the wrong kind": tensorflow_node(
        "Conv2D", *[np.ones([1] * 4)] * 2, padding="SAME", strides=1
    ),
    "takes 3 inputs, not 4": tensorflow_node("TensorScatterAdd", 1, 1, 1, 1),
    "input -1 is missing": tensorflow_node("ConcatV2"),
    "'num_heads' must be of type INT": microsoft_node,
    "a name that is not UTF-8": name_that_is_not_utf8,
    "it has no condition": flat_node("Assert"),
    "is not the name of a dtype": own_value(dtype="9" * 5000),
    "shape cannot be 3": own_value(shape=3),
    "x cannot be 'x'": own_argument(lambda x: -x, x="x"),
    "is not an index": own_argument(lambda x: x[1:], key=[["slice", 1]]),
    "stride must be at most": own_argument(pooled, stride=2**63),
    "what it computes would take": own_argument(pooled, stride=2**62, padding=2**61),
    "1 seeds are needed, got 0": own_argument(gradient, seeds=[]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_that_was_found_is_refused_by_a_check(cause, tmp_path, caplog):
    caplog.set_level("DEBUG", "samediff")
    path = FAULTS[cause](tmp_path)
    with pytest.raises(samediff.SameDiffError, match=cause):
        samediff.load(path, backend="reference").output(
            {"x": [1, 2]} if path.suffix != ".pb" else {}
        )
    assert not caplog.records
