"""Containers, custom layers, and files that are damaged or that point elsewhere."""

import json
import sys
import zipfile

import h5py
import numpy as np
import pytest

import samediff
from formats.keras.keras_files import functional, input_layer, layer, sequential, tensor, write

KERNEL = np.float32([[1, 2], [3, 4]])
X = {"x": np.float32([[1, 1]])}


def dense(name="dense", source="x", **settings):
    return layer(
        "Dense", name, tensor(source), units=2, use_bias=False, weights=[KERNEL], **settings
    )


def model_of(*layers):
    return functional({"x": (2,)}, *layers)


def loaded(path, **options):
    return samediff.load(path, backend="reference", **options)


def test_an_unpacked_archive_is_read_from_its_folder(tmp_path):
    zipfile.ZipFile(write(tmp_path / "m.keras", model_of(dense()))).extractall(tmp_path / "folder")
    assert loaded(tmp_path / "folder").output(X)["dense"].tolist() == [[4, 6]]


def test_a_weight_is_found_by_its_name_in_the_file_too(tmp_path):
    named = dense() | {"_weights": {"sequential/dense/kernel:0": KERNEL}}
    sd = loaded(write(tmp_path / "m.h5", model_of(named)))
    assert sd["sequential/dense/kernel"].name == "dense/kernel"


def test_a_sequential_models_weight_is_found_by_its_path_in_keras(tmp_path):
    sd = loaded(write(tmp_path / "m.keras", sequential(input_layer("x", (2,)), dense())))
    assert sd["model/dense/kernel"].name == "dense/kernel"


def with_code():
    # A marshalled function, as Keras writes a Lambda's. It is never decoded.
    code = {"class_name": "__lambda__", "config": {"code": "4wEAAAAAAAAA", "defaults": None}}
    return model_of(
        layer("Lambda", "double", tensor("x"), function=code),
        dense(source="double", activation="snake"),
        layer("Shift", "shift", tensor("dense"), weights=[[10, 20]], times=2),
    )


def test_all_that_is_custom_is_refused_in_one_message(tmp_path):
    listed = r"Lambda \(1, such as 'double'\), Shift \(1, such as 'shift'\), snake .*converters="
    with pytest.raises(samediff.UnsupportedError, match=listed):
        loaded(write(tmp_path / "m.h5", with_code()))


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_converters_build_what_is_custom(suffix, tmp_path):
    converters = {
        "double": lambda layer: layer.input(0) * 2,
        "snake": lambda layer: -layer.input(0),
        "Shift": lambda layer: layer.input(0) + layer.weight("offset") * layer.take("times"),
    }
    sd = loaded(write(tmp_path / f"m{suffix}", with_code()), converters=converters)
    assert sd.output(X)["shift"].tolist() == [[12, 28]]
    assert sd.calculate_gradients(X, ["shift/offset"])["shift/offset"].tolist() == [2, 2]


def test_a_custom_layer_within_a_nested_model_gets_its_own_weights(tmp_path):
    inner = sequential(
        input_layer("i", (2,)), layer("Shift", "shift"), layer("Dense", "d", units=2)
    )
    weights = {"shift/offset:0": [1, 0], "d/kernel:0": KERNEL, "d/bias:0": [5, 5]}
    nested = layer(
        "Sequential", "inner", tensor("x"), weights=weights, layers=inner["config"]["layers"]
    )
    converters = {"Shift": lambda layer: layer.input(0) + layer.weight("offset")}
    sd = loaded(write(tmp_path / "m.h5", model_of(nested)), converters=converters)
    assert sd.output(X)["inner"].tolist() == [[10, 13]]


def test_a_users_class_is_not_taken_for_the_layer_of_its_name(tmp_path):
    with pytest.raises(samediff.UnsupportedError, match=r"Dense \(1, such as 'dense'\)"):
        loaded(write(tmp_path / "m.keras", model_of(dense() | {"module": "my_layers"})))


def nested_deeply():
    model = layer("Identity", "core")
    for depth in range(70):
        model = layer("Sequential", f"level_{depth}", layers=[input_layer("i", (2,)), model])
    return model


def doubled_often():
    model = layer("Identity", "core")
    for depth in range(25):
        model = model | {"shared_object_id": depth}
        again = {"class_name": "Identity", "config": {"name": "again"}, "shared_object_id": depth}
        model = layer("Sequential", f"level_{depth}", layers=[input_layer("i", (2,)), model, again])
    return model


BAD_MODELS = {
    "unknown setting": (model_of(dense(sharpness=3)), "'sharpness' is not supported"),
    "quantised": (model_of(dense(dtype="int8_from_float32")), "quantised by Keras"),
    "wrong shape": (model_of(dense() | {"_weights": [np.ones((3, 2))]}), r"shape \(3, 2\)"),
    "spare weight": (model_of(dense() | {"_weights": [KERNEL] * 2}), "has 2 weights"),
    "missing weight": (model_of(dense() | {"_weights": []}), "lacks its weight 'kernel'"),
    "missing layer": (model_of(dense(source="nothing")), "no call 0 of a layer 'nothing'"),
    "cycle": (model_of(dense("a", "b"), dense("b", "a")), "depends on itself"),
    "subclass": ({"class_name": "MyModel", "config": {"layers": []}}, "MyModel.*model.export"),
    "unbuilt": (sequential(dense()), "shape of the input .* is not in the file"),
    "too deep": (nested_deeply(), "nested 65 deep"),
    "too large": (doubled_often(), "expands to"),
}


@pytest.mark.parametrize("name", BAD_MODELS)
@pytest.mark.sampled(2)
def test_a_model_that_cannot_be_read_is_refused_with_the_cause(name, tmp_path):
    model, cause = BAD_MODELS[name]
    with pytest.raises(samediff.SameDiffError, match=cause):
        loaded(write(tmp_path / "m.h5", model))


def link(group, other):
    group["weight_0:0"] = h5py.ExternalLink(other, "kernel")


def external(group, other):
    group.create_dataset("weight_0:0", (2, 2), "f4", external=[(other, 0, 16)])


def virtual(group, other):
    layout = h5py.VirtualLayout((2, 2), "f4")
    layout[:] = h5py.VirtualSource(other, "kernel", (2, 2))
    group.create_virtual_dataset("weight_0:0", layout)


def enormous(group, _):
    group.create_dataset("weight_0:0", (2**20, 2**15), "f4", chunks=True)


@pytest.mark.parametrize("replace", [link, external, virtual, enormous])
def test_a_weight_comes_only_from_the_files_own_bytes(replace, tmp_path):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["kernel"] = KERNEL
    with h5py.File(path := write(tmp_path / "m.h5", model_of(dense())), "r+") as file:
        del file["model_weights/dense/weight_0:0"]
        replace(file["model_weights/dense"], other)
    cause = "unpacked_bytes" if replace is enormous else "weight_0:0.* never followed"
    with pytest.raises(samediff.SameDiffError, match=cause):
        loaded(path)


def test_a_compressed_big_endian_weight_is_read(tmp_path):
    with h5py.File(path := write(tmp_path / "m.h5", model_of(dense())), "r+") as file:
        del file[name := "model_weights/dense/weight_0:0"]
        file.create_dataset(name, data=KERNEL.astype(">f4"), compression="gzip")
    assert loaded(path).output(X)["dense"].tolist() == [[4, 6]]


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_file_that_is_cut_short_is_named_so(suffix, tmp_path):
    path = write(tmp_path / f"m{suffix}", model_of(dense()))
    with pytest.raises(samediff.SameDiffError, match="cut short"):
        loaded(path.read_bytes()[:-200])


@pytest.mark.sampled(0)
@pytest.mark.skipif(sys.platform == "win32", reason="it cannot cap a process's time")
def test_a_file_on_which_the_hdf5_library_never_returns_is_refused(tmp_path):
    content = bytearray(write(tmp_path / "m.h5", model_of(dense())).read_bytes())
    # The first object of the heap of strings gets the size 0.
    start = content.index(b"GCOL") + 16
    content[start : start + 16] = bytes(16)
    with pytest.raises(samediff.FormatError, match="HDF5 file that is damaged"):
        loaded(bytes(content))


def test_weights_alone_are_named_so(tmp_path):
    with h5py.File(path := tmp_path / "m.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = KERNEL
    with pytest.raises(samediff.UnsupportedError, match=r"weights without its layers.*model\.save"):
        loaded(path)


def test_converters_are_only_for_formats_that_have_custom_layers():
    sd = samediff.SameDiff()
    sd.constant("c", 1.0)
    with pytest.raises(samediff.ArgumentError, match="takes no converters"):
        loaded(sd.to_bytes(), converters={"Dense": json.loads})
