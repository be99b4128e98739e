"""SavedModel folders: signatures, variables and checkpoints."""

import numpy as np
import pytest
import tensorflow_files as files
from exporting import exported
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from tensorflow_files import BIAS, F32, KERNEL, Model, X, dense, normal, write_lstm

import samediff
from samediff.cli import main
from samediff.core.errors import ArgumentError, FormatError, UnknownNameError, UnsupportedError
from samediff.formats.tensorflow.checksums import masked_crc
from samediff.formats.tensorflow.messages import VariableDef
from samediff.training import Adam


@pytest.mark.parametrize("size", [0, 1, 3, 4, 9, 64, 1001, 2**18 + 2**10 + 7])
def test_checksums(size):
    content = np.random.default_rng(size).bytes(size)
    assert masked_crc(content) == files.masked_crc(content)


def test_the_checksum_is_crc32c():
    crc = 0xE3069283  # the check value in the catalogue of CRCs
    assert masked_crc(b"123456789") == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


@pytest.mark.parametrize("inner", ["", "saved_model.pb"])
def test_keys_are_names_and_variables_are_weights(tmp_path, backend, inner):
    sd = samediff.load(dense(tmp_path) / inner, backend=backend)
    assert (sd.inputs, sd.outputs, sd["x"].shape) == (["x"], ["y"], (None, 3))
    assert [sd[name].kind for name in ("dense/kernel", "bias")] == ["variable", "constant"]
    got = sd.output({"x": X}, ["y", "call", "fed"])
    assert_allclose(got["y"], X @ KERNEL + BIAS, atol=1e-5)
    assert_array_equal(got["call"], got["y"])


def test_choosing_a_signature(tmp_path):
    sd = samediff.load(dense(tmp_path, names="ab"), signature="b")
    assert (sd.inputs, sd.outputs) == (["row"], ["row_output"])
    assert_array_equal(sd.output()["row_output"], KERNEL[:, 70])
    for signature in (None, "c"):
        with pytest.raises(UnknownNameError, match=r"one of \['a', 'b'\]"):
            samediff.load(tmp_path, signature=signature)
    sd.save(tmp_path / "m.samediff")
    with pytest.raises(ArgumentError, match="not a SavedModel"):
        samediff.load(tmp_path / "m.samediff", signature="a")


def test_a_command_chooses_a_signature(tmp_path, capsys):
    folder = str(dense(tmp_path, names="ab"))
    for command in (["inspect", folder], ["draw", folder]):
        assert main(command) != 0
        assert "one of ['a', 'b']" in capsys.readouterr().err
        assert main([*command, "--signature", "b"]) == 0
        assert "row_output" in capsys.readouterr().out


def test_an_assignment_that_no_output_can_see_is_left_out(tmp_path):
    got = samediff.load(dense(tmp_path, "seed")).output({"x": X})
    assert_allclose(got["y"], X @ KERNEL + BIAS, atol=1e-5)


def test_any_other_assignment_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match=r"AssignAddVariableOp \(1, such as 'assign'"):
        samediff.load(dense(tmp_path, "bias")).output({"x": X})


@pytest.mark.parametrize("name", ["index", "data-00001-of-00002"])
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda content: content[:30], "cut short"),
        (lambda content: content[:30] + bytes([content[30] ^ 1]) + content[31:], "checksum"),
        (None, "there is no file"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, name, harm, message):
    file = dense(tmp_path) / f"variables/variables.{name}"
    file.write_bytes(harm(file.read_bytes())) if harm else file.unlink()
    with pytest.raises(FormatError, match=f"variables.{name}: .*{message}"):
        samediff.load(tmp_path)


def test_a_folder_must_hold_a_saved_model(tmp_path):
    with pytest.raises(FormatError, match="not a SavedModel"):
        samediff.load(tmp_path)
    file = dense(tmp_path) / "saved_model.pb"
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(FormatError, match="cut short"):
        samediff.load(tmp_path)


def test_tensorflow_1_with_reference_variables_and_partitions(tmp_path):
    m = Model()
    names = ["w/part_0", "w/part_1", "b"]
    variables = [m("VariableV2", name=name) for name in names]
    parts = np.array([b"3 100 -:0,40", b"3 100 -:40,60", b""])
    read = m("RestoreV2", np.array(b"model"), np.array([b"w", b"w", b"b"]), parts)
    restore = m("NoOp", *("^" + m("Assign", x, f"{read}:{i}") for i, x in enumerate(variables)))
    product = m("MatMul", m.input("x", (None, 3), F32), m("ConcatV2", *variables[:2], 1))
    m("ApplyAdam", m("Add", product, m("Identity", "b", name="b/read"), name="sum"))
    saved = files.write_saved_model(tmp_path, m, {"predict": ({"x": "x"}, {"y": "sum:0"})}, restore)
    files.write_checkpoint(tmp_path, {"w": KERNEL, "b": BIAS}, {"w": 1})
    assert [samediff.load(tmp_path)[x].tensor.is_parameter for x in names] == [None] * 3
    listed = saved.meta_graphs[0].collection_def["trainable_variables"].bytes_list.value
    listed.extend(VariableDef(variable_name=f"{x}:0").SerializeToString() for x in names[:2])
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    sd = samediff.load(tmp_path)
    assert [sd[x].tensor.is_parameter for x in names] == [True, True, False]
    assert [x.name for x in sd.variables(kind="variable")] == names[:2]
    assert_allclose(sd.output({"x": X})["y"], X @ KERNEL + BIAS, atol=1e-5)


def test_the_commands_take_a_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    dense(tmp_path / "model")
    np.save("x.npy", X)
    for line in ("inspect model", "convert model m.onnx", "convert model m.samediff"):
        assert main(line.split()) == 0
    assert "300 trainable" in capsys.readouterr().out
    for model in ("model", "m.onnx", "m.samediff"):
        assert main(["run", model, "x.npy", "-o", "y.npy"]) == 0
        assert_allclose(np.load("y.npy"), X @ KERNEL + BIAS, atol=1e-5)


def lstm(x, kernel, bias):
    h = c = np.zeros((x.shape[1], 3))
    for row in x:
        i, keep, new, o = np.split(np.hstack([row, h]) @ kernel + bias, 4, 1)
        c = expit(keep) * c + expit(i) * np.tanh(new)
        h = expit(o) * np.tanh(c)
        yield h


def test_an_lstm_fine_tunes_and_exports(tmp_path):
    weights, x = {"kernel": normal(5, 12), "bias": normal(12)}, normal(6, 8, 2)
    write_lstm(tmp_path, weights)
    sd = samediff.load(tmp_path)
    assert_allclose(sd.output({"x": x})["y"], list(lstm(x, **weights)), atol=1e-5)
    targets = np.float32(list(lstm(x, weights["kernel"] / 2, -weights["bias"])))
    step = sd.train_step(loss=((sd["y"] - targets) ** 2).mean(), updater=Adam(0.05))
    losses = [step({"x": x}) for _ in range(100)]
    assert losses[-1] < losses[0] / 20
    run = exported(sd, [sd["y"]], tmp_path)
    for other in (x, normal(9, 1, 2)):
        expected = list(lstm(other, sd["kernel"].value, sd["bias"].value))
        assert_allclose(run({"x": other})[0], expected, atol=1e-5)


def two_layers(folder, lists):
    """`lists` has, for each owner, its lists of variables: 1 is `base`, and 2 is `head`."""

    def add_lists(graph):
        for owner in lists:
            children = graph.nodes.add().children
            for name, members in owner.items():
                children.add(node_id=len(graph.nodes), local_name=name)
                listed = graph.nodes.add().children
                for i, member in enumerate(members):
                    listed.add(node_id=member, local_name=str(i))

    m, arrays = Model(), {"base": normal(3, 4), "head": normal(4, 2)}
    y = x = m.input("x", (None, 3), F32)
    for name in arrays:
        y = m("MatMul", y, m("ReadVariableOp", m("VarHandleOp", name=name)))
    y = m("MatMul", y, m.const(normal(2, 2), name="table"))
    files.write_tensorflow_2(folder, m, {"f": ({"x": x}, {"y": y})}, arrays, amend=add_lists)
    return samediff.load(folder)


# As Keras 2 and 3 list the variables. All are marked trainable, whether or not their layer is.
@pytest.mark.parametrize(
    ("lists", "trained"),
    [
        ([], ["base", "head"]),
        ([{"variables": [1, 2], "trainable_variables": [2]}], ["head"]),
        ([{"variables": [1, 2], "trainable_variables": []}], []),
        ([{"non_trainable_variables": [1]}], ["head"]),
        ([{"variables": [1], "trainable_variables": [1]}], ["base", "head"]),
        ([{"variables": [1], "trainable_variables": x} for x in ([], [1])], ["head"]),
    ],
)
def test_a_frozen_layer_stays_frozen(tmp_path, lists, trained):
    sd = two_layers(tmp_path, lists)
    assert [x.name for x in sd.variables(kind="variable")] == trained
    for name in ("base", "head", "table"):
        assert sd[name].tensor.is_parameter is (name in trained)


def test_only_the_const_nodes_of_a_frozen_graph_may_be_parameters(tmp_path):
    m = Model()
    scale = m("PlaceholderWithDefault", m.const(normal(100), name="default"), name="scale")
    y = m("Mul", m("MatMul", m.input("x", (None, 3), F32), m.const(KERNEL, name="w")), scale)
    m("Bucketize", y, boundaries=[0.0, 1.0])
    flags = {x.name: x.tensor.is_parameter for x in m.load(tmp_path).variables(kind="constant")}
    assert (flags.pop("w"), flags.pop("default")) == (None, None)
    assert len(flags) > 1
    assert set(flags.values()) == {False}
