"""Writes small TensorFlow graphs, checkpoints and SavedModels, without TensorFlow."""

import struct

import numpy as np

import samediff
from samediff.formats.tensorflow.messages import BundleEntry, GraphDef, SavedModel

CODES = {"float32": 1, "float64": 2, "int32": 3, "int64": 9, "bool": 10}
CODES |= {"uint8": 4, "bfloat16": 14, "float16": 19, "uint32": 22, "uint64": 23}
CODES |= {"complex64": 8, "complex128": 18}
F32, F64, I32, BOOL = map(np.dtype, ("float32", "float64", "int32", "bool"))


class Func(str):
    """An attribute that names a function."""


def set_shape(proto, shape):
    proto.SetInParent()
    for size in shape:
        proto.dim.add(size=-1 if size is None else size)


def set_attribute(proto, value):
    match value:
        case np.dtype():
            proto.type = CODES[value.name]
        case np.ndarray() if value.dtype.kind == "S":
            proto.tensor.dtype = 7
            proto.tensor.string_val.extend(value.ravel().tolist())
        case np.ndarray():
            proto.tensor.dtype, proto.tensor.tensor_content = (
                CODES[value.dtype.name],
                value.tobytes(),
            )
            set_shape(proto.tensor.tensor_shape, value.shape)
        case Func():
            proto.func.name = value
        case str():
            proto.s = value.encode()
        case bool():
            proto.b = value
        case int():
            proto.i = value
        case float():
            proto.f = value
        case [int(), *_] if isinstance(value, list):
            proto.list.i.extend(value)
        case [float(), *_]:
            proto.list.f.extend(value)
        case tuple():
            set_shape(proto.shape, value)
        case list():
            for name in value:
                proto.list.func.add(name=name)


class Nodes:
    """Calling it adds a node, and gives the name of its first output. Arrays become constants."""

    def __init__(self, nodes, suffix=""):
        self._nodes, self._suffix = nodes, suffix

    def __call__(self, op, *inputs, name=None, **attributes):
        inputs = [x if isinstance(x, str) else self.const(x) for x in inputs]
        node = self._nodes.add(name=name or f"{op}_{len(self._nodes)}", op=op, input=inputs)
        for key, value in attributes.items():
            set_attribute(node.attr[key], value)
        return node.name + self._suffix

    def const(self, value, *controls, name=None):
        array = np.asarray(value, I32 if type(value) is int else None)
        return self("Const", *controls, name=name, value=array)


class Model(Nodes):
    def __init__(self):
        self.proto = GraphDef()
        self.proto.versions.producer = 1000
        super().__init__(self.proto.node)

    def input(self, name, shape, dtype=F64):
        return self("Placeholder", name=name, dtype=dtype, shape=shape)

    def function(self, name, parameters, body, controls=()):
        """`body(nodes, *parameters)` gives the results."""
        function = self.proto.library.function.add()
        function.signature.name = name
        for each in parameters.split():
            function.signature.input_arg.add(name=each)
        for i, result in enumerate(
            body(Nodes(function.node_def, ":output:0"), *parameters.split())
        ):
            function.ret[function.signature.output_arg.add(name=f"result{i}").name] = result
        function.control_ret.update({each: each for each in controls})
        return Func(name)

    def cond(self, test, inputs, then, otherwise, name=None):
        """As TensorFlow 1 writes it. A side is given a pivot for its constants, and the inputs."""
        switches = [self("Switch", x, test) for x in (test, *inputs)]
        sides = []
        for side, port in ((otherwise, ""), (then, ":1")):
            pivot = "^" + self("Identity", switches[0] + port)
            sides.append(side(pivot, *(x + port for x in switches[1:])))
        names = [name, *[None] * len(sides[0])]
        return [self("Merge", a, b, name=n) for a, b, n in zip(*sides, names, strict=False)]

    def loop(self, frame, init, outer, test, body):
        """As TensorFlow 1 writes it. Each function is given the variables, and then `outer`."""
        merges = [
            self("Merge", self("Enter", x, frame_name=frame), f"{frame}/next{i}")
            for i, x in enumerate(init)
        ]
        inside = [self("Enter", x, frame_name=frame, is_constant=True) for x in outer]
        goes_on = self("LoopCond", test(*merges, *inside))
        switches = [self("Switch", x, goes_on) for x in merges]
        following = body(*(self("Identity", x + ":1") for x in switches), *inside)
        for i, x in enumerate(following):
            self("NextIteration", x, name=f"{frame}/next{i}")
        return [self("Exit", x, name=f"{frame}/exit{i}") for i, x in enumerate(switches)]

    def load(self, folder, backend="reference"):
        (folder / "model.pb").write_bytes(self.proto.SerializeToString())
        return samediff.load(folder / "model.pb", backend=backend)


def masked_crc(content):
    """Bit by bit, as in RFC 3720, and then rotated and offset as LevelDB does."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def varints(*numbers):
    return b"".join(
        bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varints(n // 128) for n in numbers
    )


def table(entries):
    """A sorted table, with three entries in each block."""
    content = bytearray()

    def add_block(items):
        block, previous = b"", b""
        for key, value in items:
            shared = max(n for n in range(len(key) + 1) if previous.startswith(key[:n]))
            block += varints(shared, len(key) - shared, len(value)) + key[shared:] + value
            previous = key
        block += struct.pack("<II", 0, 1)
        handle = varints(len(content), len(block))
        content.extend(block + b"\0" + struct.pack("<I", masked_crc(block + b"\0")))
        return handle

    items = sorted(entries.items())
    blocks = [items[i : i + 3] for i in range(0, len(items), 3)]
    index = [(block[-1][0], add_block(block)) for block in blocks]
    handles = add_block([]) + add_block(index)
    return bytes(content) + handles.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def write_checkpoint(folder, arrays, cuts=None):
    """In two shards. `cuts` gives, for a matrix that is stored as two slices, the row between."""
    entries, shards = {b"": b"\x08\x02"}, [b"", b""]

    def described(array):
        entry = BundleEntry(dtype=CODES[array.dtype.name])
        set_shape(entry.shape, array.shape)
        return entry

    def store(key, array):
        entry, content = described(array), array.tobytes()
        entry.shard_id = len(entries) % 2
        entry.offset, entry.size = len(shards[entry.shard_id]), len(content)
        entry.crc32c = masked_crc(content)
        shards[entry.shard_id] += content
        entries[key] = entry.SerializeToString()

    for name, array in arrays.items():
        key = name.encode()
        if name not in (cuts or {}):
            store(key, array)
            continue
        whole = described(array)
        for start, count in ((0, cuts[name]), (cuts[name], len(array) - cuts[name])):
            part = whole.slices.add()
            part.extent.add(start=start, length=count)
            part.extent.add()
            rows = [
                bytes([128 + n] if n < 64 else [192 + n // 256, n % 256]) for n in (start, count)
            ]
            store(b"\0" + key + b"\0\1\1\2" + b"".join(rows) + b"\x80\x7f", array[start:][:count])
        entries[key] = whole.SerializeToString()
    (folder / "variables").mkdir()
    (folder / "variables/variables.index").write_bytes(table(entries))
    for i, content in enumerate(shards):
        (folder / f"variables/variables.data-0000{i}-of-00002").write_bytes(content)


def write_saved_model(folder, model, signatures, restore=""):
    """`signatures` has a pair of dicts, from keys to nodes, for each name. Gives a way to amend."""
    saved = SavedModel(saved_model_schema_version=1)
    meta_graph = saved.meta_graphs.add(graph_def=model.proto)
    meta_graph.meta_info_def.tags.append("serve")
    meta_graph.saver_def.restore_op_name = restore
    nodes = {node.name: node for node in model.proto.node}
    for name, (inputs, outputs) in signatures.items():
        for key, node in inputs.items():
            info, attributes = meta_graph.signature_def[name].inputs[key], nodes[node].attr
            info.name, info.dtype = f"{node}:0", attributes["dtype"].type
            info.tensor_shape.CopyFrom(attributes["shape"].shape)
        for key, node in outputs.items():
            meta_graph.signature_def[name].outputs[key].name = node
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    return saved


def write_tensorflow_2(folder, model, signatures, arrays, frozen=(), cuts=None, amend=None):
    """Each array is the value of the handle of that name, and a child of the root object.

    `amend` may change the object graph, in which the arrays are numbered from 1.
    """
    keys = {name: name.replace("/", ".S") + "/.ATTRIBUTES/VARIABLE_VALUE" for name in arrays}

    def restore(f, prefix, *handles):
        names = np.array([key.encode() for key in keys.values()])
        f("RestoreV2", prefix, names, np.array([b""]), name="read")
        for i, handle in enumerate(handles):
            f("AssignVariableOp", handle, f("Identity", f"read:tensors:{i}"))
        return [prefix]

    parameters = " ".join(f"p{i}" for i in range(len(arrays) + 1))
    function = model.function("restore", parameters, restore)
    call = model("StatefulPartitionedCall", np.array(b"model"), *arrays, f=function)
    saved = write_saved_model(folder, model, signatures, call)
    objects = saved.meta_graphs[0].object_graph_def.nodes
    objects.add()
    for name in arrays:
        objects[0].children.add(node_id=len(objects), local_name=name)
        objects.add().variable.trainable = name not in frozen
    if amend:
        amend(saved.meta_graphs[0].object_graph_def)
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())
    cuts = {keys[name]: row for name, row in (cuts or {}).items()}
    write_checkpoint(folder, {keys[name]: array for name, array in arrays.items()}, cuts)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(F32)


X, KERNEL, BIAS = normal(2, 3), normal(3, 100), normal(100)


def dense(folder, assigned=None, names=("serving_default", "other")):
    """The kernel is stored transposed, in two slices."""
    m = Model()
    arrays = {"dense/kernel": KERNEL.T.copy(), "bias": BIAS, "seed": np.int64([1, 2])}

    def serve(f, x, kernel, bias, seed):
        if assigned:
            handle = {"seed": seed, "bias": bias}[assigned]
            f("AssignAddVariableOp", handle, f("ReadVariableOp", handle), name="assign")
        product = f("MatMul", x, f("ReadVariableOp", kernel), transpose_b=True)
        return f("Add", product, f("ReadVariableOp", bias)), f("ResourceGather", kernel, 70)

    x, handles = m.input("fed", (None, 3), F32), [m("VarHandleOp", name=name) for name in arrays]
    function = m.function("serve", "x kernel bias seed", serve, ["assign"] if assigned else [])
    call = m("StatefulPartitionedCall", x, *handles, f=function, name="call")
    signatures = [({"x": x}, {"y": call + ":0"}), ({"row": x}, {"row": call + ":1"})]
    signatures = dict(zip(names, signatures, strict=False))
    write_tensorflow_2(folder, m, signatures, arrays, ["bias"], {"dense/kernel": 70})
    return folder


def write_lstm(folder, weights):
    """As Keras writes it, with time as the first axis."""
    m = Model()

    def step(f, t, h, c, results, count, rows, kernel, bias):
        both = f("ConcatV2", f("TensorListGetItem", rows, t, np.int32([-1, 2])), h, 1)
        gates = f(
            "BiasAdd", f("MatMul", both, f("ReadVariableOp", kernel)), f("ReadVariableOp", bias)
        )
        f("Split", 1, gates, num_split=4, name="gates")
        i, keep, new, o = (
            f("Tanh" if k == 2 else "Sigmoid", f"gates:output:{k}") for k in range(4)
        )
        c = f("AddV2", f("Mul", keep, c), f("Mul", i, new))
        h = f("Mul", o, f("Tanh", c))
        return (
            f("AddV2", t, 1),
            h,
            c,
            f("TensorListSetItem", results, t, h),
            count,
            rows,
            kernel,
            bias,
        )

    parameters = "t h c results count rows kernel bias"
    test = m.function("test", parameters, lambda f, t, *rest: [f("Less", t, rest[3])])
    x = m.input("sequences", (None, None, 2), F32)
    sizes = m("Unpack", m("Shape", x), num=3)
    zeros = m("Fill", m("Pack", sizes + ":1", 3), np.float32(0))
    results = m("TensorListReserve", np.int32([-1, 3]), sizes, element_dtype=F32)
    rows = m("TensorListFromTensor", x, np.int32([-1, 2]))
    init = [0, zeros, zeros, results, sizes, rows, *(m("VarHandleOp", name=x) for x in weights)]
    loop = m("While", *init, cond=test, body=m.function("step", parameters, step))
    y = m("TensorListStack", loop + ":3", np.int32([-1, 3]))
    write_tensorflow_2(folder, m, {"serving_default": ({"x": x}, {"y": y})}, weights)
