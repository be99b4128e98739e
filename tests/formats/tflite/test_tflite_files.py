"""What a `.tflite` file becomes: its names, sizes and weights; and files that are refused."""

import dataclasses

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_cases import CASES, handle
from tflite_files import LiteFile, options, quantised

import samediff
from samediff import FormatError, LimitError, SameDiffError, UnknownNameError, UnsupportedError
from samediff.formats import flat_tables
from samediff.formats.tflite import schema
from samediff.formats.tflite.options import OPTIONS
from samediff.training import Adam, Sgd

X = np.float32([[1, -2, 3]])


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")


def unary(op_type="NEG", table=None, **fields):
    f = LiteFile()
    return f.returns(f.add(op_type, [f.input(X, **fields)], f.tensor(X.shape), table))


def results(sd, *inputs):
    return list(sd.output(dict(zip(sd.inputs, inputs, strict=True))).values())


def two_signatures():
    f = LiteFile()
    a, b = f.input(X), f.input(X)
    f.returns(f.add("SUB", [a, b], f.tensor(X.shape)), b)
    f.start_subgraph()
    f.returns(f.add("ABS", [f.input(X)], f.tensor(X.shape)))
    entry = schema.TensorMap
    f.model.signatures = [
        schema.Signature([entry("x", 0)], [entry("size", 1)], "measure", subgraph=1),
        schema.Signature([entry("a", b), entry("z", a)], [entry("a", b), entry("gap", 2)], "main"),
    ]
    return f.content()


def test_a_signature_gives_the_names_and_the_subgraph_their_order():
    sd = samediff.load(two_signatures())
    assert (sd.inputs, sd.outputs) == (["z", "a"], ["gap", "a_output_1"])
    np.testing.assert_array_equal(results(sd, 3 * X, X), [2 * X, X])
    other = samediff.load(two_signatures(), signature="measure")
    np.testing.assert_array_equal(other.output({"x": X})["size"], abs(X))
    with pytest.raises(UnknownNameError, match=r"one of \['main', 'measure'\]"):
        samediff.load(two_signatures(), signature="other")


def test_sizes_are_open_where_the_interpreter_could_resize_them():
    assert samediff.load(unary(shape_signature=[1, -1]).content())["t0"].shape == (None, None)
    for shape, expected in ([-1], (None, 3)), ([3], (1, 3)):
        content = unary("RESHAPE", options("Reshape", new_shape=shape)).content()
        assert samediff.load(content)["t0"].shape == expected
    content, (x,), (y,) = CASES["float_convolutions"]()
    (found,) = results(samediff.load(content), np.concatenate([0 * x, x]))
    np.testing.assert_allclose(found[1:], y, 1e-5, 1e-6)


def test_weights_keep_their_names_and_train():
    content, (x,), (y,) = CASES["float_convolutions"]()
    sd = samediff.load(content)
    assert sd["hidden"].shape == (None, 4, 4, 4)
    assert {v.name for v in sd.convert_to_variables()} == {"kernel", "bias", "depthwise"}
    loss = np.square(sd[sd.outputs[0]]).mean()
    sd.fit({"t0": x}, loss=loss, updater=Sgd(0.01), epochs=3)
    assert loss.eval({"t0": x}) < np.square(y).mean()


def test_float16_weights_train_as_float32():
    sd = samediff.load(CASES["float16_weights"]().content)
    assert [(v.name, v.dtype) for v in sd.convert_to_variables()] == [("kernel", "float32")]


def test_gradients_pass_through_a_loop():
    content, (count, x), _ = CASES["loop"]()
    sd = samediff.load(content)
    feeds, loss = dict(zip(sd.inputs, (count, x), strict=True)), sd[sd.outputs[0]].sum()
    gradient = sd.calculate_gradients(feeds, ["factor"], loss=loss)["factor"]
    np.testing.assert_allclose(gradient, 3 * x**3, 1e-5)


def test_a_dynamic_range_model_takes_adapters_and_dequantises():
    content, (x,), (y,) = CASES["dynamic_range_product-asymmetric"]()
    sd = samediff.load(content)
    feeds, loss = {sd.inputs[0]: x}, np.square(sd[sd.outputs[0]]).mean()
    bias = sd["t2"].value
    plain = samediff.load(content)
    plain.dequantize()
    weights = plain["kernel"].value
    assert weights.dtype == "float32"
    np.testing.assert_allclose(results(plain, x)[0], x @ weights.T + bias, 1e-5, 1e-6)
    sd.add_lora("kernel", rank=2)
    sd.fit(feeds, loss=loss, updater=Adam(0.05), epochs=20)
    sd.merge_lora()
    assert loss.eval(feeds) < np.square(y).mean() / 2


def test_a_full_integer_model_dequantises_to_trainable_floats():
    content, (x,), (y,) = CASES["integer_convolution-int8"]()
    sd = samediff.load(content)
    sd.dequantize()
    assert {v.name for v in sd.convert_to_variables()} == {"kernel", "bias"}
    np.testing.assert_array_equal(results(sd, x)[0], y)


def test_buffers_after_the_tables_and_an_appended_archive():
    f = LiteFile()
    f.returns(f.add("ADD", [f.input(X), f.constant(X)], f.tensor(X.shape)))
    f.model.buffers[1] = schema.Buffer(None, 1001, X.nbytes)
    content = f.content().ljust(1001, b"\0") + (2 * X).tobytes()
    empty_archive = b"PK\5\6" + bytes(18)
    np.testing.assert_array_equal(results(samediff.load(content + empty_archive), X), [3 * X])
    with pytest.raises(FormatError, match=r"cut short.*1,012 bytes of at least 1,013"):
        samediff.load(content[:-1])


def test_a_tensor_of_strings():
    f, index = LiteFile(), np.int32([1, 1, 0])
    data = np.frombuffer(np.int32([2, 16, 19, 21]).tobytes() + b"catox", "uint8")
    labels = f.constant(data, shape=[2], dtype="string")
    f.returns(f.add("GATHER", [labels, f.input(index)], f.tensor([3], "string")))
    assert results(samediff.load(f.content()), index)[0].tolist() == ["ox", "ox", "cat"]


def test_unknown_operators_are_refused_together_and_can_be_supplied():
    f = LiteFile()
    codes = f.input(X.astype("int8"), quantised(0.5))
    scaled = f.add("Scale", [codes], f.tensor(X.shape), custom=flexbuffers.Dumps({"by": [2, 1, 4]}))
    flex = f.add("FlexErf", [scaled], f.tensor(X.shape), custom=b"\x07")
    f.returns(f.add("SKIP_GRAM", [flex], f.tensor(X.shape, "int8", quantised(0.25), name="last")))
    with pytest.raises(
        UnsupportedError, match=r"FlexErf \(1.*SKIP_GRAM \(1, such as 'last'\), Scale"
    ):
        samediff.load(f.content())
    converters = {
        "Scale": lambda node: node.input(0) * np.float32(node.take("by")),
        "FlexErf": lambda node: node.input(0) + node.custom_options[0],
        "last": lambda node: -node.input(0),
    }
    sd = samediff.load(f.content(), converters=converters)
    np.testing.assert_array_equal(results(sd, X.astype("int8"))[0], [[-32, -24, -52]])


def test_a_composite_can_be_replaced_by_its_name():
    content, (x,), _ = CASES["composite"]()
    converters = {"my.square": lambda node: node.input(0) * node.take("power")}
    np.testing.assert_array_equal(
        results(samediff.load(content, converters=converters), x), [2 * x]
    )


def test_an_option_from_a_later_schema_is_refused(monkeypatch):
    later = dataclasses.make_dataclass(
        "Later", [("x", int, flat_tables.one(np.int32))], bases=(OPTIONS[75],)
    )
    with monkeypatch.context() as patch:
        patch.setitem(OPTIONS, 75, later)
        f = unary("LEAKY_RELU")
        f.subgraph.operators[0].options = later(alpha=0.5, x=1)
        content = f.content()
    with pytest.raises(UnsupportedError, match="'in slot 1' is not supported"):
        samediff.load(content)


def test_state_that_outlives_a_call_is_refused():
    f = LiteFile()
    f.add("CALL_ONCE", [], [], options("CallOnce", init_subgraph=1))
    total = f.add(
        "ADD",
        [f.input(X), f.add("READ_VARIABLE", [handle(f)], f.tensor(X.shape))],
        f.tensor(X.shape),
    )
    f.returns(total).add("ASSIGN_VARIABLE", [handle(f), total], [])
    f.start_subgraph()
    f.add("ASSIGN_VARIABLE", [handle(f), f.constant(X)], [])
    with pytest.raises(UnsupportedError, match="'v' carries state from one call to the next"):
        samediff.load(f.content())


def calls(callees, width=1):
    """Each subgraph calls one of `callees`, `width` times."""
    f = LiteFile()
    for callee in callees:
        x = f.input(X)
        for _ in range(width):
            table = options("Composite", decomposition_subgraph=callee)
            x = f.add("STABLEHLO_COMPOSITE", [x], f.tensor(X.shape), table)
        f.returns(x).start_subgraph()
    return f.returns(f.input(X))


def with_constant(**fields):
    f = LiteFile()
    return f.returns(f.constant(X.astype("int8"), **fields))


def reading(*inputs):
    f = unary()
    f.subgraph.operators[0].inputs = list(inputs)
    return f


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: calls([1, 0]), FormatError, "calls itself"),
        (lambda: calls([7]), FormatError, "refers to subgraph 7, but has 2"),
        (lambda: calls(range(1, 41), 2), LimitError, "expands to"),
        (lambda: calls(range(1, 80)), LimitError, "nested"),
        (lambda: reading(9), FormatError, "refers to tensor 9, but has 2"),
        (lambda: reading(1), FormatError, "'t1' is read before it is computed"),
        (lambda: with_constant(shape=[2, 3]), FormatError, "needs 6 bytes, but has 3"),
        (lambda: with_constant(shape=[2**30] * 3), LimitError, "would take"),
        (
            lambda: with_constant(shape=[2**20, 2**15], sparsity=schema.Sparsity()),
            LimitError,
            "unpack",
        ),
        (lambda: with_constant(sparsity=schema.Sparsity([0, 0])), FormatError, "sparse tensor"),
        (lambda: with_constant(quantization=quantised([1, 2])), FormatError, "do not fit"),
        (lambda: with_constant(dtype="variant"), UnsupportedError, "variant, is not supported"),
        (
            lambda: unary("NEG", options("Gather", axis=1)),
            UnsupportedError,
            "'axis' is not supported",
        ),
        (
            lambda: unary("L2_NORMALIZATION", options("L2Norm", activation=5)),
            UnsupportedError,
            "number 5",
        ),
    ],
)
def test_bad_files(make, error, message):
    with pytest.raises(error, match=message):
        samediff.load(make().content())


def test_a_file_that_is_cut_short_anywhere_is_refused():
    content = CASES["integer_convolution-int8"]().content
    for length in range(8, len(content) - 4, 37):
        with pytest.raises(SameDiffError, match="damaged or cut short"):
            samediff.load(content[:length])
