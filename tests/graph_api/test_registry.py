import inspect

import numpy as np
import onnx
import pytest
from op_cases.running import NAMESPACES

import samediff
from samediff import SameDiff, get_op, math


def test_an_op_is_found_by_any_of_its_names():
    assert get_op("divide") is get_op("div") is get_op(tensorflow="Div") is math.div
    assert get_op(onnx="Mul") is math.mul
    assert get_op(tensorflow="BroadcastArgs") is samediff.broadcast_dynamic_shape
    assert math.divide_no_nan.tensorflow_name() == "DivNoNan"
    assert math.add.onnx_name() == "Add"


def test_a_missing_name_is_said_clearly():
    with pytest.raises(samediff.UnknownNameError, match="'zeta' has no ONNX name"):
        math.zeta.onnx_name()
    with pytest.raises(samediff.UnknownNameError, match="'add_bp' has no TensorFlow name"):
        math.add_bp.tensorflow_name()
    with pytest.raises(KeyError, match="no op has the ONNX name 'Zeta'; that is the TensorFlow"):
        get_op(onnx="Zeta")
    with pytest.raises(KeyError, match="did you mean 'softmax'"):
        samediff.execute("softmx", 1.0)


def test_max_reduces_and_math_max_is_pairwise():
    x = np.array([1.0, 5.0])
    assert samediff.execute("max", x) == samediff.max(x) == 5
    assert math.max(x, 2).tolist() == samediff.execute("maximum", x, 2).tolist() == [2, 5]


@pytest.mark.parametrize("namespace", NAMESPACES, ids=lambda module: module.__name__)
def test_execute_takes_every_python_name(namespace):
    prefix = namespace.__name__.rpartition(".")[2]
    for name in namespace.__all__:
        op = getattr(namespace, name)
        if isinstance(op, samediff.Op):
            assert get_op(f"{prefix}.{name}" if f"{prefix}.{name}" in op.aliases else name) is op


def test_execute_takes_a_list_of_tensors_whole_or_one_by_one():
    a, b = np.ones((1, 2)), np.zeros((1, 2))
    for args in ([[a, b]], [a, b]):
        assert samediff.execute("concat", *args, axis=1).tolist() == [[1, 1, 0, 0]]


def test_every_op_is_public_and_documented():
    public = {id(getattr(module, name)) for module in NAMESPACES for name in module.__all__}
    assert [op.name for op in samediff.list_ops() if id(op) not in public] == [
        "get_item",
        "update_item",
    ]
    assert all(op.__doc__ != samediff.Op.__doc__ and op.__doc__ for op in samediff.list_ops())
    assert list(inspect.signature(math.zeta).parameters)[:2] == ["x", "q"]
    assert SameDiff().math is math


def test_onnx_names_exist_in_the_standard():
    assert all(onnx.defs.has(name) for op in samediff.list_ops() for name in op.onnx_names)
