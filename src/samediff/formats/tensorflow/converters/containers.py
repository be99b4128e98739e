"""TensorArray and TensorList.

A TensorArray op takes the array's handle first and its "flow" last. Every write gives a new flow,
so here the flow is the list itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.dataflow import Opaque, TensorList
from samediff.formats.tensorflow.node import CONVERTERS, TensorFlowNode, converts
from samediff.ops import shapes
from samediff.ops.checks import checked


@dataclass(frozen=True, eq=False)
class _Handle(Opaque):
    grows: bool


def _list(node: TensorFlowNode, position: int) -> TensorList:
    # These repeat what the list knows.
    node.ignore("dtype", "element_dtype", "element_shape", "element_shape_except0", "num_elements")
    found = node.value(position)
    if not isinstance(found, TensorList):
        raise UnsupportedError(f"input {position} is not a list that the graph itself makes")
    return found


def _grows(node: TensorFlowNode) -> bool:
    handle = node.value(0)
    return isinstance(handle, _Handle) and handle.grows


def _if_full(shape: Any) -> Any:
    return None if shape is None or None in shape else shape


CONVERTERS.update(
    TensorArrayCloseV3=lambda node: (),
    TensorArrayConcatV3=lambda node: _list(node, 1).concat(),
    TensorArrayGatherV3=lambda node: _declared(node, 2).gather(node.input(1)),
    TensorArrayReadV3=lambda node: _declared(node, 2).read(node.input(1)),
    TensorArraySizeV3=lambda node: shapes.identity(_list(node, -1).size),
    TensorListGather=lambda node: _shaped(node, 2).gather(node.input(1)),
    TensorListGetItem=lambda node: _shaped(node, 2).read(node.input(1)),
    TensorListLength=lambda node: shapes.identity(_list(node, -1).size),
    TensorListResize=lambda node: _list(node, 0).resized(node.input(1)),
    TensorListStack=lambda node: _shaped(node, 1).stack(),
)


@converts("TensorArrayV3")
def _array(node: TensorFlowNode) -> tuple[Any, ...]:
    node.ignore("clear_after_read", "identical_element_shapes", "tensor_array_name")
    shape = _if_full(node.take("element_shape", None))
    handle = _Handle("a tensor array", node.take("dynamic_size", False))
    return handle, TensorList.empty(node.input(0), node.take("dtype"), shape)


@converts("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")
def _array_write(node: TensorFlowNode) -> TensorList:
    array = _list(node, 3)
    writers = {"Write": array.write, "Scatter": array.scatter, "Split": array.split}
    write: Any = writers[node.op_type.removeprefix("TensorArray").removesuffix("V3")]
    return write(node.input(1), node.input(2), grow=_grows(node))


def _declared(node: TensorFlowNode, position: int) -> TensorList:
    return _list(node, position).shaped(_if_full(node.take("element_shape", None)))


def _element_shape(node: TensorFlowNode, position: int) -> Any:
    """An input that has -1 for an unknown size, and is a scalar if the rank is unknown."""
    node.ignore("shape_type")
    shape, known = node.input(position), node.known(position)
    contents = shape.tensor.type.known_value if known is None else known.ravel().tolist()
    return None if shape.ndim != 1 or -1 in (contents or ()) else shape


def _shaped(node: TensorFlowNode, position: int) -> TensorList:
    return _list(node, 0).shaped(_element_shape(node, position))


@converts("TensorListReserve", "EmptyTensorList")
def _reserve(node: TensorFlowNode) -> TensorList:
    size = node.input(1) if node.op_type == "TensorListReserve" else node.constant(0, "int32")
    return TensorList.empty(size, node.take("element_dtype"), _element_shape(node, 0))


@converts("TensorListFromTensor")
def _from_tensor(node: TensorFlowNode) -> TensorList:
    node.ignore("element_dtype", "shape_type")
    return TensorList.of_rows(node.input(0))


@converts("TensorListScatter", "TensorListScatterV2")
def _from_scatter(node: TensorFlowNode) -> TensorList:
    values = node.input(0)
    size = node.input(3).clip(0, None) if len(node.values) > 3 else node.constant(0, "int32")
    empty = TensorList.empty(size, node.take("element_dtype"), _element_shape(node, 2))
    places = node.input(1)
    if len(node.values) > 3:
        # Only a count of -1 lets the positions decide the size.
        fits = (node.input(3) < 0) | (places < size)
        values = checked(values, fits, "a position is beyond the number of elements")
    return empty.scatter(places, values, grow=True)


@converts("TensorListScatterIntoExistingList")
def _scatter(node: TensorFlowNode) -> TensorList:
    return _list(node, 0).scatter(node.input(2), node.input(1), grow=True)


@converts("TensorListSplit")
def _split(node: TensorFlowNode) -> TensorList:
    node.ignore("shape_type")
    empty = TensorList.empty(node.constant(0, "int32"), node.take("element_dtype"))
    return empty.split(node.input(0), node.input(2), grow=True)


@converts("TensorListSetItem")
def _set_item(node: TensorFlowNode) -> TensorList:
    grow = node.take("resize_if_index_out_of_bounds", False)
    return _list(node, 0).write(node.input(1), node.input(2), grow=grow)


@converts("TensorListPushBack")
def _push(node: TensorFlowNode) -> TensorList:
    return _list(node, 0).appended(node.input(1))


@converts("TensorListPopBack")
def _pop(node: TensorFlowNode) -> tuple[Any, ...]:
    items = _shaped(node, 1)
    return items.popped(), items.read(items.size - 1)


@converts("TensorListConcat", "TensorListConcatV2")
def _concat(node: TensorFlowNode) -> tuple[Any, ...]:
    node.ignore("shape_type")
    return _list(node, 0).concat()
