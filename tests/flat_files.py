"""Makes `.fb` files node by node, laid out as upstream's are."""

import numpy as np

import samediff
from samediff.formats.flatgraph.codec import encode
from samediff.formats.flatgraph.schema import (
    FlatArray,
    FlatGraph,
    FlatNode,
    FlatProperty,
    FlatVariable,
    IntPair,
    OpType,
)

CODES = {"bool": 1, "float32": 5, "float64": 6, "int32": 9, "int64": 10}
VARIABLE, CONSTANT, ARRAY, PLACEHOLDER = range(4)


def flat_array(value, order="c"):
    array = np.asarray(value)
    data = array.astype(array.dtype.newbyteorder(">")).tobytes(order.upper())
    info = [array.ndim, *array.shape, *[1] * array.ndim, 0, 1, ord(order)]
    return FlatArray(info, np.frombuffer(data, np.uint8), CODES[array.dtype.name], 1)


class FlatFile:
    def __init__(self):
        self.graph, self.variables = FlatGraph(), {}

    def add(self, name, dtype, kind, identity=None, **fields):
        identity = identity or IntPair(len(self.variables) + 1, 0)
        code = CODES[np.dtype(dtype).name]
        self.variables[name] = FlatVariable(identity, name, code, kind=kind, **fields)
        self.graph.variables.append(self.variables[name])
        return name

    def placeholder(self, name, dtype, shape):
        return self.add(name, dtype, PLACEHOLDER, shape=list(shape))

    def stored(self, name, value, kind=CONSTANT, order="c"):
        return self.add(name, np.asarray(value).dtype, kind, array=flat_array(value, order))

    def ops(self, op, inputs, dtypes, name=None, scalar=None, fields=None, **more):
        number = len(self.variables) + 1
        name = name or f"{op}{number}"
        names = [f"{name}:{i}" if i else name for i in range(len(dtypes))]
        for i, (each, dtype) in enumerate(zip(names, dtypes, strict=True)):
            self.add(each, dtype, ARRAY, IntPair(number, i))
        node = FlatNode(number, name, **{"op_type": OpType.CUSTOM, **more}, op_name=op)
        node.inputs, node.output_names = [self.variables[x].id for x in inputs], names
        node.scalar = None if scalar is None else flat_array(scalar)
        for key, value in (fields or {}).items():
            vector = "strings" if isinstance(value, str) else "bools"
            node.properties.append(FlatProperty(key, **{vector: [value]}))
        # Upstream does not keep its nodes in order.
        self.graph.nodes.insert(0, node)
        return names

    def op(self, op, inputs, dtype="float64", **more):
        return self.ops(op, inputs, [dtype], **more)[0]

    def save(self, folder):
        (folder / "model.fb").write_bytes(encode(self.graph))
        return folder / "model.fb"

    def load(self, folder, **options):
        return samediff.load(self.save(folder), **options)
