"""What an ONNX file says about its parameters, as `convert_to_variables()` takes it."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import samediff

ONES, ZEROS = np.ones(2, "float32"), np.zeros(2, "float32")
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def model(nodes, producer="", **weights):
    made = onnx.parser.parse_model(f"{HEADER} g (float[2,2] x) => (float[2,2] y) {{ {nodes} }}")
    made.producer_name = producer
    made.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return made


@pytest.fixture
def load(tmp_path):
    def loaded(made):
        onnx.save(made, tmp_path / "m.onnx")
        return samediff.load(tmp_path / "m.onnx", backend="reference")

    return loaded


def unfrozen(sd):
    return sorted(x.name for x in sd.convert_to_variables())


MATRIX = "c = Constant<value = float[2,2] {0.3, -1.2, 0.7, 2.1}>() h = MatMul(x, c)"


def test_constant_nodes_are_weights_only_where_initializers_are_not(load):
    assert unfrozen(load(model(MATRIX + " y = Relu(h)", "pytorch"))) == ["c"]
    sd = load(model(MATRIX + " y = MatMul(h, w)", "pytorch", w=normal(2, 2)))
    assert unfrozen(samediff.SameDiff.from_bytes(sd.to_bytes())) == unfrozen(sd) == ["w"]
    assert [x.name for x in sd.convert_to_variables("c")] == ["c"]


def test_training_info_names_the_parameters(load):
    made = model("h = MatMul(x, w) y = Div(h, t)", w=normal(2, 2), t=np.float32(2))
    made.training_info.add().update_binding.add(key="t", value="new_t")
    assert unfrozen(load(made)) == ["t"]


def test_the_scales_of_four_bit_weights_stay_frozen(load):
    nodes = """h = MatMul(x, w)
        y = com.microsoft.MatMulNBits<K=16, N=2, bits=4, block_size=16>(h, q, scales)"""
    packed = np.arange(16, dtype="uint8").reshape(2, 1, 8)
    assert unfrozen(load(model(nodes, w=normal(2, 16), q=packed, scales=normal(2)))) == ["w"]


def test_a_group_norm_has_two_parameters_and_so_has_an_instance_norm(load):
    nodes = """r = Reshape(x, groups) n = InstanceNormalization(r, ones, zeros) b = Reshape(n, flat)
        s = Mul(b, gain) y = Add(s, bias)"""
    shapes = {"groups": [1, 2, 2], "flat": [2, 2]}
    made = model(nodes, ones=ONES, zeros=ZEROS, gain=ONES, bias=ZEROS, **shapes)
    assert unfrozen(load(made)) == ["bias", "gain"]
    nodes = """r = Reshape(x, groups) n = InstanceNormalization(r, gain, bias) a = Relu(n)
        y = Reshape(a, flat)"""
    assert unfrozen(load(model(nodes, gain=ONES, bias=ZEROS, **shapes))) == ["bias", "gain"]


def test_tensors_that_torchscript_merged_are_separate_again(load):
    nodes = """variance = Identity(gain) mean = Identity(bias) second = Identity(gain)
        n = BatchNormalization<epsilon=0.0>(x, gain, bias, mean, variance)
        m = Mul(n, second) y = Mul(m, gate)"""
    made = model(MATRIX + nodes, "pytorch", gain=ONES, bias=ZEROS, gate=np.float32(1))
    for number, node in enumerate(made.graph.node):
        node.name = f"{node.op_type}_{number}"
    sd = load(made)
    assert unfrozen(sd) == ["bias", "gain", "gate", "second"]
    sd["gain"].value = [4, 9]
    assert sd.output({"x": np.ones((2, 2))})["y"].tolist() == [[4, 9], [4, 9]]


def dynamo_model(nodes, signature, fx_arguments=(), folded=None, **weights):
    """With the metadata that `torch.onnx.export(dynamo=True)` writes."""
    made = model(nodes, "pytorch", **weights)
    lines = [f"p_{name}: {kind} target='{name}'" for name, kind in signature.items()]
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    made.graph.metadata_props.add(key=key, value="\n".join(["# inputs", *lines]))
    for node, arguments in zip(made.graph.node, fx_arguments, strict=False):
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"%y : (args = ({arguments}))")
    for name, sources in (folded or {}).items():
        info = helper.make_empty_tensor_value_info(name)
        info.metadata_props.add(key="pkg.onnxscript.optimizer.folded_from", value=str(sources))
        made.graph.value_info.append(info)
    return made


def test_dynamo_tells_parameters_from_buffers_and_folded_constants(load):
    made = dynamo_model(
        "a = MatMul(x, buffer) b = MatMul(a, val_1) c = MatMul(b, val_2) y = Sub(c, centre)",
        {"buffer": "BUFFER", "w": "PARAMETER", "centre": "PARAMETER"},
        folded={"val_1": ["w", "val_0"], "val_2": ["val_0"]},
        **dict.fromkeys(["buffer", "val_1", "val_2"], normal(2, 2)),
        centre=normal(2),
    )
    assert unfrozen(load(made)) == ["centre", "val_1"]


def test_tensors_that_dynamo_merged_are_separate_again(load):
    """The second layer is called twice, and the last has no parameters."""
    steps = zip("xabc", "abcy", strict=True)
    nodes = " ".join(f"{y} = LayerNormalization(x, one) {x}{y} = Neg({x})" for x, y in steps)
    calls = ["%x, %p_one", "", "%x, %p_two", "", "%x, %p_two", "", "%x, None"]
    sd = load(dynamo_model(nodes, {"one": "PARAMETER", "two": "PARAMETER"}, calls, one=ONES))
    first, second = sd.convert_to_variables()
    first.value, second.value = [2, 2], [3, 3]
    results = sd.output({"x": [[-100, 100]] * 2}, list("abcy"))
    np.testing.assert_allclose([x[0, 1] for x in results.values()], [2, 3, 3, 1], rtol=1e-6)


def test_our_own_files_say_which_initializers_are_parameters(tmp_path):
    sd = samediff.SameDiff()
    x = sd.placeholder("x", "float32", (2, 2))
    sd.nn.layer_norm(x / sd.var("temperature", np.float32(2)))
    sd.save(tmp_path / "m.onnx")
    assert unfrozen(samediff.load(tmp_path / "m.onnx")) == ["temperature"]
