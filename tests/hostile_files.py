"""Small files that ask for too much, or make no sense. Each function writes one into a folder."""

import json
import zipfile

import numpy as np
import onnx
from flat_files import FlatFile
from fuzzing.damage import native_file
from onnx import parser
from tensorflow_files import F32, Func, Model, set_shape

import samediff
from samediff.formats.native.arrays import GRAPH
from samediff.formats.native.container import open_entries

# What each must be refused with.
CAUSES = {}
HUGE = 10**15


def refused(cause):
    return lambda write: CAUSES.setdefault(write, cause) and write


def onnx_file(folder, body, inputs="float[2] x", functions="", amend=lambda graph: None):
    opsets = '<ir_version: 9, opset_import: ["": 20, "my": 1]>'
    model = parser.parse_model(f"{opsets} g ({inputs}) => (y) {{ {body} }} {functions}")
    amend(model.graph)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def onnx_functions(folder, count, body):
    header = '<domain: "my", opset_import: ["": 20, "my": 1]>'
    bodies = [*(body.format(f"my.f{i + 1}") for i in range(count)), "b = Neg(a)"]
    functions = "".join(f"{header} f{i} (a) => (b) {{ {x} }}" for i, x in enumerate(bodies))
    return onnx_file(folder, "y = my.f0(x)", functions=functions)


def tensorflow_file(folder, m):
    (folder / "m.pb").write_bytes(m.proto.SerializeToString())
    return folder / "m.pb"


def tensorflow_functions(folder, count, calls):
    m = Model()
    for i in range(count):

        def body(f, x, following=f"f{i + 1}"):
            for _ in range(calls):
                x = f("PartitionedCall", x, f=Func(following))
            return [x]

        m.function(f"f{i}", "x", body)
    m.function(f"f{count}", "x", lambda f, x: [f("Neg", x)])
    m("PartitionedCall", m.input("x", (2,), F32), f=Func("f0"))
    return tensorflow_file(folder, m)


def own_file(folder, amend, build=lambda x: -x):
    sd = samediff.SameDiff()
    build(sd.placeholder("x", "float32", (2,)))
    content = np.frombuffer(sd.to_bytes(), "uint8")
    entries = {k: x.tobytes() for k, x in open_entries(content, "", verify=True).items()}
    document = json.loads(entries[GRAPH])
    entries[GRAPH] = (amend(document) or json.dumps(document)).encode()
    (folder / "m.samediff").write_bytes(native_file(entries))
    return folder / "m.samediff"


@refused("the input 'x' has rank 100, and the limit is 32")
def onnx_rank(folder):
    return onnx_file(folder, "y = Neg(x)", f"float[{','.join('1' * 100)}] x")


@refused("its result has rank 41")
def onnx_rank_of_a_result(folder):
    return onnx_file(folder, f"a = Constant<value_ints={[*range(40)]}>() y = Unsqueeze(x, a)")


@refused("take 4,000,000,000,000,000 bytes")
def onnx_constant_of_shape(folder):
    return onnx_file(folder, f"n = Constant<value_ints=[{HUGE}]>() y = ConstantOfShape(n)")


@refused("take 8,000,000,000,000,000 bytes")
def onnx_range(folder):
    bounds = (
        f"{name} = Constant<value_int={n}>()" for name, n in zip("abc", (0, HUGE, 1), strict=True)
    )
    return onnx_file(folder, f"{' '.join(bounds)} y = Range(a, b, c)")


@refused("SAMEDIFF_MAX_TENSOR_BYTES")
def onnx_tile_whose_size_only_a_run_knows(folder):
    body = f"n = Constant<value_ints=[{HUGE}]>() t = Tile(x, n) y = ReduceSum(t)"
    return onnx_file(folder, body, "float[n] x")


@refused("'w' would take")
def onnx_weight_too_large(folder):
    weight = onnx.TensorProto(name="w", dims=[0, 2**62, 2**62], data_type=1)
    return onnx_file(folder, "y = Neg(w)", amend=lambda graph: graph.initializer.append(weight))


@refused("cannot read the tensor 'w'")
def onnx_weight_without_its_data(folder):
    weight = onnx.TensorProto(name="w", dims=[10**10], data_type=1, raw_data=bytes(8))
    return onnx_file(folder, "y = Neg(w)", amend=lambda graph: graph.initializer.append(weight))


@refused("expands to")
def onnx_functions_that_double(folder):
    return onnx_functions(folder, 50, "c = {0}(a) b = {0}(c)")


@refused("nested 65 deep")
def onnx_functions_in_a_chain(folder):
    return onnx_functions(folder, 2000, "b = {}(a)")


@refused("recursive")
def onnx_functions_in_a_cycle(folder):
    return onnx_functions(folder, 1, "b = my.f0(a)")


def onnx_loops(folder, depth, innermost):
    body = innermost
    for i in range(depth):
        loop = f"body = g (int64 i{i}, bool t{i}, v{i}) => (t{i}, w{i}) {{ {body} }}"
        body = f'w{i + 1} = Loop<{loop}>(n, "", v{i + 1})'
    return onnx_file(
        folder, f"n = Constant<value_int=250>() v{depth} = Neg(x) {body} y = Neg(w{depth})"
    )


@refused("expands to")
def onnx_loops_within_loops(folder):
    return onnx_loops(folder, 25, "w0 = Neg(v0)")


@refused("expands to")
def onnx_loops_that_unroll(folder):
    return onnx_loops(
        folder, 2, " ".join(f"u{i} = Neg(x)" for i in range(16)) + " w0 = Flatten(v0)"
    )


def onnx_sizes(folder, step):
    steps = " ".join(step.format(f"s{i}", f"s{i + 1}") for i in range(60))
    body = f"c = Constant<value_ints=[3]>() s0 = Shape(x) {steps} y = Neg(s60)"
    return onnx_file(folder, body, "float[n] x")


@refused("the formula of a size")
def onnx_size_that_is_squared(folder):
    return onnx_sizes(folder, "{1} = Mul({0}, {0})")


@refused("the formula of a size")
def onnx_size_that_grows_by_a_third(folder):
    return onnx_sizes(folder, "t{0} = Div({0}, c) {1} = Add({0}, t{0})")


@refused("num_outputs is 1000000000, but it has 2 outputs")
def onnx_split_with_too_few_outputs(folder):
    return onnx_file(folder, f"y, z = Split<num_outputs={10**9}>(x)")


@refused("1,000,000,000 parts")
def onnx_shape_of_a_billion_sizes(folder):
    return onnx_file(folder, "y = Reshape(x, n)", f"float[2] x, int64[{10**9}] n")


@refused("'y' is needed to compute itself")
def onnx_cycle(folder):
    return onnx_file(folder, "y = Neg(b) b = Neg(y)")


@refused("1,000,000,000 parts")
def onnx_split(folder):
    return onnx_file(folder, "s = SplitToSequence(x) y = SequenceLength(s)", f"float[{10**9}] x")


@refused("1,000,000,000 parts")
def tensorflow_split(folder):
    m = Model()
    m("Split", 0, m.input("x", (None,)), num_split=10**9)
    return tensorflow_file(folder, m)


@refused("999,999,999 parts")
def tensorflow_output_far_along(folder):
    m = Model()
    m("Neg", m("Unknown") + ":999999998")
    return tensorflow_file(folder, m)


@refused("unpack to 40,000,000,000")
def tensorflow_constant_that_repeats(folder):
    m = Model()
    m.const(np.zeros((0,), F32))
    tensor = m.proto.node[0].attr["value"].tensor
    tensor.ClearField("tensor_shape")
    set_shape(tensor.tensor_shape, [10**10])
    return tensorflow_file(folder, m)


@refused("what it computes would take")
def tensorflow_fill(folder):
    m = Model()
    m("Fill", np.int64([HUGE]), 1)
    return tensorflow_file(folder, m)


@refused("expands to")
def tensorflow_functions_that_double(folder):
    return tensorflow_functions(folder, 50, 2)


@refused("nested 65 deep")
def tensorflow_functions_in_a_chain(folder):
    return tensorflow_functions(folder, 2000, 1)


@refused("f0 is recursive")
def tensorflow_functions_that_all_call_each_other(folder):
    m, names = Model(), [Func(f"f{i}") for i in range(20)]
    for name in names:
        m.function(
            name, "x", lambda f, x: [f("AddN", *(f("PartitionedCall", x, f=g) for g in names))]
        )
    m("PartitionedCall", m.input("x", (2,), F32), f=names[0])
    return tensorflow_file(folder, m)


@refused("nested 65 deep")
def tensorflow_frames(folder):
    m = Model()
    x = m.input("x", (2,))
    for i in range(5000):
        x = m("Enter", x, frame_name=f"frame{i}")
    return tensorflow_file(folder, m)


@refused("nested too deeply")
def tensorflow_text(folder):
    (folder / "m.pbtxt").write_text("node {" + "unknown {" * 5000)
    return folder / "m.pbtxt"


@refused("depends on itself")
def tensorflow_cycle(folder):
    m = Model()
    m("Neg", m("Neg", "b", name="a"), name="b")
    return tensorflow_file(folder, m)


@refused("reads 'gone', but no node has that name")
def tensorflow_dangling_input(folder):
    m = Model()
    m("Neg", "gone")
    return tensorflow_file(folder, m)


@refused("too few bytes")
def flat_array_without_its_data(folder):
    f = FlatFile()
    f.variables[f.stored("w", [1.0])].array.shape_info[1] = 10**10
    return f.save(folder)


@refused("depends on itself")
def flat_cycle(folder):
    f = FlatFile()
    y = f.op("neg", [f.stored("w", [1.0])])
    f.graph.nodes[0].inputs = [f.variables[y].id]
    return f.save(folder)


@refused("gives a variable that the file lacks")
def flat_dangling_output(folder):
    f = FlatFile()
    f.op("neg", [f.stored("w", [1.0])])
    f.graph.nodes[0].output_names = ["gone"]
    return f.save(folder)


@refused("nested too deeply")
def own_json(folder):
    return own_file(folder, lambda _: "[" * 100_000)


@refused("used before anything defines it")
def own_cycle(folder):
    return own_file(folder, lambda document: document["nodes"][0].update(inputs=[1]))


@refused("position 9 is beyond")
def own_dangling_input(folder):
    return own_file(folder, lambda document: document["nodes"][0].update(inputs=[9]))


@refused("'x' would take")
def own_input_too_large(folder):
    return own_file(folder, lambda document: document["values"][0].update(shape=[HUGE]))


@refused("bytes unpack to")
def zip_bomb(folder):
    with zipfile.ZipFile(folder / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(1000))
        archive.filelist[0].file_size = 10**12
    return folder / "x.npz"
