"""Indices for which TensorFlow 2.22 raises on a CPU, where NumPy would count from the end."""

import numpy as np
import pytest
from tensorflow_files import F64, I32, Model

import samediff

ROWS, VECTOR, SIZE = np.arange(6.0).reshape(3, 2), np.arange(3.0), np.int32([3])
WIDTH, ONE = np.int32([2]), np.ones(1)


def vector(m, i):
    return m("Reshape", i, np.int32([1]))


def matrix(m, i):
    return m("Reshape", i, np.int32([1, 1]))


def pair(m, i):
    return m("Reshape", m("Pack", 0, i), np.int32([1, 2]))


def listed(m):
    return m("TensorListFromTensor", ROWS, WIDTH)


def stacked(m, rows):
    return m("TensorListStack", rows, WIDTH)


def scattered(m, i):
    return stacked(m, m("TensorListScatterV2", ROWS[:1], vector(m, i), WIDTH, 3, element_dtype=F64))


CASES = {
    "Gather": lambda m, i: m("Gather", ROWS, i),
    "GatherV2": lambda m, i: m("GatherV2", ROWS, i, 0),
    "in batches": lambda m, i: m("GatherV2", VECTOR[None], matrix(m, i), 1, batch_dims=1),
    "ResourceGather": lambda m, i: m("ResourceGather", ROWS, i),
    "ResourceGatherNd": lambda m, i: m("ResourceGatherNd", ROWS, matrix(m, i)),
    "GatherNd": lambda m, i: m("GatherNd", ROWS, matrix(m, i)),
    "ScatterNd": lambda m, i: m("ScatterNd", matrix(m, i), ONE, SIZE),
    "TensorScatterUpdate": lambda m, i: m("TensorScatterUpdate", VECTOR, matrix(m, i), ONE),
    "SparseTensorDenseAdd": lambda m, i: m("SparseTensorDenseAdd", matrix(m, i), ONE, SIZE, VECTOR),
    "SparseToDense": lambda m, i: m("SparseToDense", matrix(m, i), SIZE, ONE, np.float64(0)),
    "MatMul": lambda m, i: m("SparseTensorDenseMatMul", pair(m, i), ONE, np.int32([1, 3]), ROWS),
    "SparseSegmentSum": lambda m, i: m("SparseSegmentSum", ROWS, vector(m, i), np.int32([0])),
    "UnravelIndex": lambda m, i: m("UnravelIndex", vector(m, i), np.int32([3, 1])),
    "Slice": lambda m, i: m("Slice", VECTOR, vector(m, i), np.int32([1])),
    "Pad": lambda m, i: m("Pad", VECTOR, pair(m, i)),
    "CropAndResize": lambda m, i: m(
        "CropAndResize",
        ROWS[..., None, None],
        np.float32([[0, 0, 1, 1]]),
        vector(m, i),
        SIZE[[0, 0]],
    ),
    "TensorListGetItem": lambda m, i: m("TensorListGetItem", listed(m), i, WIDTH),
    "TensorListGather": lambda m, i: m("TensorListGather", listed(m), vector(m, i), WIDTH),
    "TensorListSetItem": lambda m, i: stacked(m, m("TensorListSetItem", listed(m), i, ROWS[0])),
    "TensorListScatterV2": scattered,
}


@pytest.mark.parametrize("name", CASES)
def test_a_fed_index_outside_the_axis_raises(tmp_path, backend, name):
    m = Model()
    m("Identity", CASES[name](m, m.input("i", (), I32)), name="y")
    y = m.load(tmp_path, backend)["y"]
    y.eval({"i": 2})
    for index in [-1] if name == "Pad" else [-1, 3]:
        with pytest.raises(samediff.SameDiffError, match=r"out of range|beyond the number"):
            y.eval({"i": index})


def test_a_constant_negative_index_raises_only_from_what_reads_it(tmp_path):
    m = Model()
    m("GatherV2", ROWS, -1, 0, name="bad")
    m("GatherV2", ROWS, 1, -1, name="good")
    sd = m.load(tmp_path)
    assert sd["good"].eval().tolist() == [1, 3, 5]
    with pytest.raises(samediff.SameDiffError, match="index -1 is out of range"):
        sd["bad"].eval()


@pytest.mark.parametrize("file", ["m.samediff", "m.fb"])
def test_the_check_is_saved_for_indices_of_any_rank(tmp_path, file):
    m = Model()
    m("Gather", VECTOR, m("Placeholder", name="i", dtype=I32), name="y")
    m.load(tmp_path).save(tmp_path / file)
    y = samediff.load(tmp_path / file)["y"]
    assert y.eval({"i": [[2, 0]]}).tolist() == [[2, 0]]
    with pytest.raises(samediff.ExecutionError if file == "m.fb" else IndexError):
        y.eval({"i": [[2, -1]]})
