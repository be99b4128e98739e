"""Every usual spelling of attention takes linear memory, forward and backward."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import samediff
from samediff import SameDiff, nn
from samediff.backends.observers import pre_run_hook
from samediff.compiler.capabilities import Capabilities
from samediff.compiler.lowering.tiled_regions import TiledRegion
from samediff.compiler.pipeline import compile_program
from samediff.shapes import sizes

LOWEST = np.finfo(np.float32).min


def product(q, k):
    return q @ np.swapaxes(k, -1, -2)


def length(x):
    return samediff.size_at(x, -2)


def distances(q):
    at = samediff.range(length(q))
    return at[:, None] - at


def masked(q, k):
    return np.where(distances(q) >= 0, product(q, k), -np.inf)


def square(q, number):
    return samediff.broadcast_to(np.float32(number), [length(q), length(q)])


def with_padding(q, k, v):
    """As transformers builds its masks, down to unmasking the rows that see nothing."""
    at = samediff.range(length(q))
    causal = np.triu(square(q, LOWEST), 1) * (at > at[:, None])
    causal = samediff.broadcast_to(causal, [samediff.size_at(q, 0), 1, length(q), length(q)])
    is_padding = causal[..., : length(k)] + (k[:, :1, None, :, 0] > 0) == 0
    mask = np.where(is_padding, LOWEST, causal)
    mask = mask * ~np.all(mask == LOWEST, -1, keepdims=True)
    return nn.softmax(product(q, k) + mask) @ v


def without_nan(q, k, v):
    weights = nn.softmax(masked(q * 0.5, k * 0.5))
    return np.where(np.isnan(weights), 0, weights) @ v


def divided_last(q, k, v):
    scores = masked(q, k)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    total = powers.sum(-1, keepdims=True)
    return (powers @ np.tanh(v)) / total


def with_alibi(q, k, v):
    slopes = np.float32(2.0 ** -np.arange(1, 5))[:, None, None]
    return nn.softmax(masked(q, k) - slopes * abs(distances(q)).astype("float32")) @ v


def grouped(q, k, v):
    q = q.reshape(samediff.size_at(q, 0), 2, 2, length(q), 8)
    return nn.softmax(masked(q, k[:, :2, None])) @ v[:, :2, None]


def repeated(q, k, v):
    shape = [samediff.size_at(q, 0), 4, length(q), 8]
    k, v = (np.tile(x[:, :2, None], (1, 1, 2, 1, 1)).reshape(shape) for x in (k, v))
    return nn.softmax(masked(q, k)) @ v


def in_heads(q, k, v):
    weights = np.ones((2, 8, 8), np.float32)
    return nn.multi_head_dot_product_attention(q, k, v, *[weights] * 4, distances(q) >= 0)


SPELLINGS = {
    "where": lambda q, k, v: nn.softmax(masked(q, k)) @ v,
    "additive": lambda q, k, v: (
        nn.softmax(product(q, k) + (distances(q) < 0) * np.float32(-1e9)) @ v
    ),
    "triu": lambda q, k, v: nn.softmax(product(q, k) + np.triu(square(q, -np.inf), 1)) @ v,
    "tril": lambda q, k, v: (
        nn.softmax(np.where(np.tril(square(q, 1)) == 0, -1e4, product(q, k))) @ v
    ),
    "window": lambda q, k, v: nn.softmax(np.where(distances(q) < 9, masked(q, k), -np.inf)) @ v,
    "padding": with_padding,
    "nan test": without_nan,
    "alibi": with_alibi,
    "dropout": lambda q, k, v: nn.dropout(nn.softmax(masked(q, k)), 0.1, training=True) @ v,
    "soft cap": lambda q, k, v: nn.softmax(30 * np.tanh(product(q, k) / 30)) @ v,
    "divided last": divided_last,
    "grouped": grouped,
    "repeated": repeated,
    "multi-query": lambda q, k, v: nn.softmax(masked(q, k[:, :1])) @ v[:, :1],
    "one matrix of keys": lambda q, k, v: nn.softmax(masked(q[0], k[0, 0])) @ v[0, 0],
    "op": lambda q, k, v: nn.dot_product_attention(q, k, v, distances(q) >= 0),
    "op with heads": in_heads,
}


def check_is_linear(sd, result, floats, *feeds, blocks=True):
    """It reads the schedule, which needs no native code."""
    programs = []
    token = pre_run_hook.set(lambda program, *_: programs.append(program))
    sd.function(sd.inputs, [result, *sd.grad(result * result, floats)])(*feeds)
    pre_run_hook.reset(token)
    steps = compile_program(programs[-1], Capabilities()).steps
    for count in {access.buffer.count for step in steps for access in step.accesses()}:
        lengths = [x for x in sizes.symbols_in(count) if x.name == "t"]
        others = dict.fromkeys(sizes.symbols_in(count), 2)
        short, long = (
            sizes.evaluate(count, others | dict.fromkeys(lengths, t)) for t in (999, 9990)
        )
        assert long <= 11 * short, count
    forward = next(step for step in steps if isinstance(step, TiledRegion))
    assert bool(forward.online) == blocks


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(name):
    sd = SameDiff(backend="reference")
    inputs = [sd.placeholder(x, "float32", ("b", 4, "t", 8)) for x in "qkv"]
    check_is_linear(sd, SPELLINGS[name](*inputs), inputs, *np.ones((3, 2, 4, 5, 8), "float32"))


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), **attributes)


def constant(name, value):
    return node("Constant", "", name, value=onnx.numpy_helper.from_array(np.asarray(value)))


HEADS = {"q": ["b", 4, "t", 8], "k": ["b", 2, "t", 8], "v": ["b", 2, "t", 8]}
FLAT = {"q": ["b", "t", 32], "k": ["b", "t", 16], "v": ["b", "t", 16]}
TRILU = [
    node("Shape", "q", "t", start=2, end=3),
    node("Concat", "t t", "shape", axis=0),
    node("ConstantOfShape", "shape", "all", value=helper.make_tensor("", 1, [1], [-np.inf])),
    constant("one", 1),
    node("Trilu", "all one", "mask"),
    node("Transpose", "k", "keys", perm=[0, 1, 3, 2]),
    node("MatMul", "q keys", "product"),
    node("Add", "product mask", "scores"),
    node("Softmax", "scores", "weights"),
    node("MatMul", "weights v", "y"),
]
GROUP_QUERY = [
    node("Shape", "q", "t", start=1, end=2),
    node("Cast", "t", "total", to=TensorProto.INT32),
    constant("ends", np.int32([4, 3])),
    helper.make_node(
        "GroupQueryAttention",
        ["q", "k", "v", "", "", "ends", "total"],
        ["y"],
        domain="com.microsoft",
        num_heads=4,
        kv_num_heads=2,
    ),
]
MODELS = {
    "Trilu": (TRILU, dict.fromkeys("qkv", HEADS["q"]), 23),
    "Attention": ([node("Attention", "q k v", "y")], HEADS, 23),
    "causal": ([node("Attention", "q k v", "y", is_causal=1, softcap=9.0)], HEADS, 23),
    "flat, with a mask": (
        [node("Attention", "q k v m", "y", is_causal=1, q_num_heads=4, kv_num_heads=2)],
        FLAT | {"m": ["b", 1, 1, "t"]},
        24,
    ),
    "GroupQueryAttention": (GROUP_QUERY, FLAT, 23),
}


@pytest.mark.parametrize("name", MODELS)
def test_onnx_models(name, tmp_path):
    nodes, shapes, opset = MODELS[name]
    inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, s) for x, s in shapes.items()]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph(nodes, "", inputs, [output]), opset_imports=opsets)
    onnx.save(model, tmp_path / "model.onnx")
    sd = samediff.load(tmp_path / "model.onnx", backend="reference")
    feeds = [np.ones([{"b": 2, "t": 5}.get(n, n) for n in s], "float32") for s in shapes.values()]
    check_is_linear(sd, sd["y"], [sd[x] for x in "qkv"], *feeds)
