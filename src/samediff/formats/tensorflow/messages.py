"""The parts of TensorFlow's protocol buffers that we read, with its own field numbers."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The `DataType` enum, from 0. A reference to a type has that type's number plus `REFERENCE`.
TYPE_NAMES = """
    INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32
    BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2
    FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2
    FLOAT4_E2M1FN
""".split()  # noqa: SIM905
REFERENCE = 100

# A field is "number name type". The type's prefix is * for a list, % for a map from strings, and
# | for a member of the message's one `oneof`.
_MESSAGES = {
    "Dim": "1 size int64",
    "Shape": "2 dim *Dim, 3 unknown_rank bool",
    "Tensor": """1 dtype DataType, 2 tensor_shape Shape, 4 tensor_content bytes, 5 float_val *float,
        6 double_val *double, 7 int_val *int32, 8 string_val *bytes, 9 scomplex_val *float,
        10 int64_val *int64, 11 bool_val *bool, 12 dcomplex_val *double, 13 half_val *int32,
        16 uint32_val *uint32, 17 uint64_val *uint64""",
    "AttrList": """2 s *bytes, 3 i *int64, 4 f *float, 5 b *bool, 6 type *DataType, 7 shape *Shape,
        8 tensor *Tensor, 9 func *FunctionName""",
    "AttrValue": """1 list |AttrList, 2 s |bytes, 3 i |int64, 4 f |float, 5 b |bool,
        6 type |DataType, 7 shape |Shape, 8 tensor |Tensor, 9 placeholder |string,
        10 func |FunctionName""",
    "FunctionName": "1 name string, 2 attr %AttrValue",
    "NodeDef": "1 name string, 2 op string, 3 input *string, 5 attr %AttrValue",
    "ArgDef": "1 name string, 3 type DataType, 5 number_attr string, 6 type_list_attr string",
    "OpDef": "1 name string, 2 input_arg *ArgDef, 3 output_arg *ArgDef",
    "FunctionDef": "1 signature OpDef, 3 node_def *NodeDef, 4 ret %string, 6 control_ret %string",
    "GradientDef": "1 function_name string, 2 gradient_func string",
    "RegisteredGradient": "1 gradient_func string, 2 registered_op_type string",
    "Library": """1 function *FunctionDef, 2 gradient *GradientDef,
        3 registered_gradients *RegisteredGradient""",
    "Versions": "1 producer int32",
    "GraphDef": "1 node *NodeDef, 2 library Library, 4 versions Versions",
    "TensorInfo": "1 name string, 2 dtype DataType, 3 tensor_shape Shape",
    "SignatureDef": "1 inputs %TensorInfo, 2 outputs %TensorInfo",
    "MetaInfo": "4 tags *string",
    "SaverDef": "3 restore_op_name string",
    "BytesList": "1 value *bytes",
    "Collection": "2 bytes_list BytesList",
    "VariableDef": "1 variable_name string",
    "Child": "1 node_id int32, 2 local_name string",
    "SavedVariable": "3 trainable bool",
    "SavedConstant": "1 operation string",
    "CapturedTensor": "1 name string, 2 concrete_function string",
    "SavedObject": """1 children *Child, 7 variable SavedVariable, 9 constant SavedConstant,
        12 captured_tensor CapturedTensor""",
    "TensorSpec": "1 name string",
    "NoneValue": "",
    "Values": "1 values *StructuredValue",
    "StructuredValue": """1 none_value |NoneValue, 33 tensor_spec_value |TensorSpec,
        51 list_value |Values, 52 tuple_value |Values""",
    "ConcreteFunction": "2 bound_inputs *int32, 4 output_signature StructuredValue",
    "ObjectGraph": "1 nodes *SavedObject, 2 concrete_functions %ConcreteFunction",
    "MetaGraphDef": """1 meta_info_def MetaInfo, 2 graph_def GraphDef, 3 saver_def SaverDef,
        4 collection_def %Collection, 5 signature_def %SignatureDef,
        7 object_graph_def ObjectGraph""",
    "SavedModel": "1 saved_model_schema_version int64, 2 meta_graphs *MetaGraphDef",
    "BundleHeader": "1 num_shards int32, 2 endianness int32",
    "Extent": "1 start int64, 2 length |int64",
    "Slice": "1 extent *Extent",
    "BundleEntry": """1 dtype DataType, 2 shape Shape, 3 shard_id int32, 4 offset int64,
        5 size int64, 6 crc32c fixed32, 7 slices *Slice""",
}

_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: descriptor_pb2.DescriptorProto, number: int, name: str, kind: str) -> None:
    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if kind[0] in "*%" else _Field.LABEL_OPTIONAL
    bare = kind.lstrip("*%|")
    if kind[0] == "|":
        field.oneof_index = 0
        if not message.oneof_decl:
            message.oneof_decl.add(name="value")
    if kind[0] == "%":
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "key", "string")
        _add_field(entry, 2, "value", bare)
        field.type, field.type_name = _Field.TYPE_MESSAGE, entry.name
    elif bare.islower():
        field.type = _Field.Type.Value(f"TYPE_{bare.upper()}")
    else:
        field.type = _Field.TYPE_ENUM if bare == "DataType" else _Field.TYPE_MESSAGE
        field.type_name = bare


def _declared() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="tensorflow.proto", syntax="proto3")
    types = file.enum_type.add(name="DataType")
    for number, name in enumerate(TYPE_NAMES):
        types.value.add(name=f"DT_{name}", number=number)
        types.value.add(name=f"DT_{name}_REF", number=number + REFERENCE)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number_text, field, kind in map(str.split, fields.split(",") if fields else ()):
            _add_field(message, int(number_text), field, kind)
    # A pool of our own cannot clash with TensorFlow's, should that be imported too.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _declared()


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


GraphDef, NodeDef, SavedModel, VariableDef, BundleHeader, BundleEntry = map(
    _message, ("GraphDef", "NodeDef", "SavedModel", "VariableDef", "BundleHeader", "BundleEntry")
)
