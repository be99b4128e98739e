"""A save leaves the external data of other models alone."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from samediff import SameDiff
from samediff.formats import atomic
from samediff.formats.onnx.export import files


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Saves m.onnx with this weight, as a model that is too large for one file."""
    monkeypatch.setattr(files, "LARGEST_FILE", 1000)
    monkeypatch.chdir(tmp_path)

    def saved(value):
        sd = SameDiff()
        sd.placeholder("x", "float32", (999,)) * sd.var("w", np.full(999, value, "float32"))
        sd.save("m.onnx")

    return saved


def weight(name):
    return numpy_helper.to_array(onnx.load(name).graph.initializer[0])[-1]


def test_a_copy_of_the_old_model_keeps_its_data(save):
    save(1)
    shutil.copy("m.onnx", "m.bak")
    save(2)
    save(3)
    assert (weight("m.bak"), weight("m.onnx")) == (1, 3)


def test_data_that_another_program_wrote_is_never_deleted(save, tmp_path):
    save(1)
    model = onnx.load("m.onnx")
    (tmp_path / "m.onnx.data").unlink()
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.onnx.data")
    theirs = (tmp_path / "m.onnx.data").read_bytes()
    save(2)
    assert ((tmp_path / "m.onnx.data").read_bytes(), weight("m.onnx")) == (theirs, 2)


def test_a_name_that_another_model_refers_to_is_not_taken(save, tmp_path):
    save(1)
    shutil.move("m.onnx", "other.onnx")
    shutil.move("m.onnx.data", "away")
    save(2)
    assert not (tmp_path / "m.onnx.data").exists()


@pytest.mark.parametrize(("stops_after", "expected"), [(1, 1), (2, 2)])
def test_an_interrupted_save_leaves_one_whole_model(
    stops_after, expected, save, tmp_path, monkeypatch
):
    save(1)
    renamed = []

    def interrupt(folder):
        renamed.append(folder)
        if len(renamed) == stops_after:
            raise KeyboardInterrupt

    monkeypatch.setattr(atomic, "_sync_folder", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(2)
    assert (weight("m.onnx"), len(list(tmp_path.iterdir()))) == (expected, 2)
