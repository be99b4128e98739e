"""Writes small `.tflite` files, without TensorFlow."""

import numpy as np

from samediff.formats.flat_tables import encode
from samediff.formats.tflite import IDENTIFIER, schema
from samediff.formats.tflite.builtins import BUILTINS
from samediff.formats.tflite.options import LATER_OPTIONS, OPTIONS

_TABLES = {
    x.__name__.removesuffix("Options"): x for x in (*OPTIONS.values(), *LATER_OPTIONS.values())
}


def options(table, /, **fields):
    return _TABLES[table](**fields)


def quantised(scale, zero=0, axis=0):
    scales = np.ravel(scale)
    zeros = np.broadcast_to(zero, scales.shape)
    return schema.Quantization(scale=list(scales), zero_point=list(zeros), axis=axis)


class LiteFile:
    """A model that is being built. Tensors are given by their numbers in the current subgraph."""

    def __init__(self):
        self.model = schema.Model(3, buffers=[schema.Buffer()])
        self.start_subgraph()

    def start_subgraph(self):
        self.subgraph = schema.Subgraph()
        self.model.subgraphs.append(self.subgraph)

    def tensor(self, shape, dtype="float32", quantization=None, **fields):
        number, kind = len(self.subgraph.tensors), schema.TYPE_NAMES.index(str(dtype))
        fields = {"name": f"t{number}", "quantization": quantization, **fields}
        self.subgraph.tensors.append(schema.Tensor(list(shape), kind, **fields))
        return number

    def input(self, like, quantization=None, **fields):
        self.subgraph.inputs.append(self.tensor(like.shape, like.dtype, quantization, **fields))
        return self.subgraph.inputs[-1]

    def constant(self, array, quantization=None, *, shape=None, dtype=None, **fields):
        """Python's integers are stored as int32. `shape` and `dtype` overrule the array's own."""
        array = np.asarray(array, getattr(array, "dtype", "int32"))
        self.model.buffers.append(schema.Buffer(np.frombuffer(array.tobytes(), "uint8")))
        buffer, shape = len(self.model.buffers) - 1, array.shape if shape is None else shape
        return self.tensor(shape, dtype or array.dtype, quantization, buffer=buffer, **fields)

    def add(self, op_type, inputs, outputs, table=None, *, custom=None):
        """Add an operator, and return `outputs`: one tensor, or a list."""
        number = BUILTINS.index(op_type if op_type in BUILTINS else "CUSTOM")
        name = "" if op_type in BUILTINS else op_type
        self.model.codes.append(schema.OperatorCode(min(number, 127), name, 1, number))
        inputs = [-1 if x is None else x for x in inputs]
        operator = schema.Operator(len(self.model.codes) - 1, inputs, list(np.ravel(outputs)))
        is_later = type(table) in LATER_OPTIONS.values()
        setattr(operator, "later_options" if is_later else "options", table)
        operator.custom_options = None if custom is None else np.frombuffer(custom, "uint8")
        self.subgraph.operators.append(operator)
        return outputs

    def returns(self, *outputs):
        self.subgraph.outputs = list(outputs)
        return self

    def content(self):
        return bytes(encode(self.model, IDENTIFIER))
