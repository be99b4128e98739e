"""Loops whose lists grow or hold elements of different shapes, and whose variables change shape."""

import numpy as np
import pytest
from tensorflow_files import F64, I32, Model

import samediff

X = np.array([[1.0, -2, 3], [-4, -5, -6], [7, -8, -9]])


def loops_in(sd):
    nodes = {x.tensor.producer for x in sd.variables()} - {None}
    return sum(node.definition.name in ("while_loop", "scan") for node in nodes)


def positives(m, x, i):
    """As `tf.boolean_mask` writes it."""
    row = m("GatherV2", x, i, 0)
    return m("GatherV2", row, m("Squeeze", m("Where", m("Greater", row, 0.0)), squeeze_dims=[1]), 0)


def map_rows(m, function, start, write="TensorListSetItem"):
    x = m.input("x", (None, 3))
    count = m("GatherV2", m("Shape", x), 0, 0)
    items = m(start, -1, count, element_dtype=F64)

    def body(i, items, x, _):
        position = [i] * (write == "TensorListSetItem")
        return m("AddV2", i, 1), m(write, items, *position, function(m, x, i))

    return m.loop("f", [0, items], [x, count], lambda i, _, x, n: m("Less", i, n), body)[1]


def test_a_list_that_grows_decides_when_its_loop_ends(tmp_path, backend):
    m = Model()
    first = m(
        "TensorListPushBack", m("EmptyTensorList", -1, -1, element_dtype=F64), m.input("x", ())
    )

    def last(items):
        return m("TensorListGetItem", items, m("Sub", m("TensorListLength", items), 1), -1)

    (items,) = m.loop(
        "f",
        [first],
        [],
        lambda items: m("Less", last(items), 20.0),
        lambda items: [m("TensorListPushBack", items, m("Mul", last(items), 2.0))],
    )
    m("TensorListStack", items, -1, name="y")
    sd = m.load(tmp_path, backend)
    assert loops_in(sd) == 1
    function = sd.function(["x"], ["y", sd.grad("y", "x")])
    assert [each.tolist() for each in function(3)] == [[3, 6, 12, 24], 15]
    assert [each.tolist() for each in function(30)] == [[30], 1]
    assert function.compilations == 1


def test_a_map_with_a_mask(tmp_path):
    m = Model()
    items = map_rows(m, lambda m, x, i: m("Sum", positives(m, x, i), 0), "TensorListReserve")
    m("TensorListStack", items, -1, name="y")
    sd = m.load(tmp_path)
    y, slope = sd.function(["x"], ["y", sd.grad("y", "x")])(X)
    assert (y.tolist(), slope.tolist()) == ([4, 0, 7], (X > 0).tolist())


@pytest.mark.parametrize(
    "ops", [("TensorListReserve", "TensorListSetItem"), ("EmptyTensorList", "TensorListPushBack")]
)
def test_elements_of_different_shapes(tmp_path, ops):
    m = Model()
    items = map_rows(m, positives, *ops)
    m("Identity", m("TensorListConcat", items, name="y") + ":1", name="lengths")
    m("TensorListGetItem", items, m.input("i", (), I32), -1, name="item")
    m("TensorListStack", items, -1, name="stacked")
    sd = m.load(tmp_path)
    results = sd.function(["x", "i"], ["y", "lengths", "item", sd.grad("y", "x")])(X, 2)
    assert [each.tolist() for each in results] == [[1, 3, 7], [2, 0, 1], [7], (X > 0).tolist()]
    assert sd["stacked"].eval({"x": -X[:1].repeat(2, 0)}).tolist() == [[2], [2]]
    with pytest.raises(samediff.ExecutionError, match="differ in shape"):
        sd["stacked"].eval({"x": X})


def test_a_variable_grows_and_each_of_its_values_is_kept(tmp_path):
    m = Model()
    start = [0, m.input("x", (1,)), m("EmptyTensorList", -1, -1, element_dtype=F64)]

    def body(i, a, items, _):
        longer = m("ConcatV2", a, m("Neg", a), 0)
        return m("AddV2", i, 1), longer, m("TensorListPushBack", items, a)

    _, a, items = m.loop(
        "f", start, [m.input("n", (), I32)], lambda i, *x: m("Less", i, x[-1]), body
    )
    m("TensorListConcat", items, name="y")
    function = m.load(tmp_path).function(["x", "n"], [a, "y"])
    assert [each.tolist() for each in function([2], 2)] == [[2, -2, -2, 2], [2, 2, -2]]
    assert [each.tolist() for each in function([2], 0)] == [[2], []]
