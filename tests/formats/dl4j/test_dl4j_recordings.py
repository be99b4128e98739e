"""Networks that Deeplearning4j 1.0.0-M2.1 saved give its outputs, gradients and training steps."""

import json

import numpy as np
import onnxruntime
import pytest
from dl4j_pack import PACK, read_pack

import samediff
from samediff.formats.dl4j.network import read_network

RECORDINGS = read_pack()
VARIED = ["images/batch norm NCHW", "sequences/last step after padding", "vertices/two outputs"]


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", RECORDINGS)
def test_recording(name):
    RECORDINGS[name].replay("reference")


@pytest.mark.sampled(0)
@pytest.mark.parametrize("name", [*VARIED, "images/yolo", "vertices/encoder and decoder"])
def test_compiled(name):
    RECORDINGS[name].replay("cpu")


@pytest.mark.parametrize("name", [*VARIED, "updates/ClipL2PerLayer", "normalizers/hybrid"])
def test_training_goes_on_after_saving(name):
    recording = RECORDINGS[name]
    recording.check(samediff.SameDiff.from_bytes(recording.load().to_bytes(), backend="reference"))


@pytest.mark.parametrize("name", [*VARIED, "sequences/bidirectional CONCAT"])
def test_export_to_onnx(name, tmp_path):
    recording, path = RECORDINGS[name], tmp_path / "model.onnx"
    sd, batch = recording.load(), recording.batches[0]
    sd.save(path)
    feeds = dict(zip(sd.inputs, batch.inputs, strict=True))
    found = onnxruntime.InferenceSession(path).run(None, feeds)
    for x, expected in zip(found, batch.outputs, strict=True):
        recording.assert_close(x, expected, name)


def test_a_graph_without_a_stored_order_is_sorted_as_java_did():
    graphs = [x for name, x in RECORDINGS.items() if name.startswith("vertices/")]
    for recording in graphs:
        data = json.loads(recording.members["configuration.json"])
        order = [x for x in data.pop("topologicalOrderStr") if x not in data["networkInputs"]]
        assert [x.name for x in read_network(json.dumps(data).encode()).vertices] == order


@pytest.mark.parametrize(
    "name",
    ["Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "DropConnect", "WeightNoise"],
)
def test_noise_acts_in_training(name):
    recording = RECORDINGS[f"dense/{name}"]
    sd, batch = recording.load(), recording.batches[0]
    (noisy,) = sd.output(batch.feeds(sd), training=True).values()
    assert np.isfinite(noisy).all()
    assert np.abs(noisy - batch.outputs[0]).max() > 1e-3


def test_the_pack_stays_small():
    assert PACK.stat().st_size < 400_000
