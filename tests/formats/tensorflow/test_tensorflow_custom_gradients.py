"""Custom gradients in TensorFlow files, laid out as TensorFlow 2.22 writes them."""

import copy
import pickle

import numpy as np
import pytest
import tensorflow_files as files
from exporting import exported
from numpy.testing import assert_allclose
from scipy.special import expit
from tensorflow_files import F32, F64, Model

import samediff
from samediff.formats.host_ops.gradients import unread_gradient

X, W = np.array([0.5, -1.0, 2.0]), np.array([3.0, 5.0, 7.0])
ONE = np.float64(1)
RULE = "CustomGradient-7"


def wrapped(f, *tensors, dtype=F64):
    """The results, and then the arguments."""
    return f("IdentityN", *tensors, name="wrap", T=dtype, _gradient_op_type=RULE)


def saved(folder, m, forward, rule, returned, captures=(), backend="reference"):
    """y = forward(x, w). `returned` has a letter for each input: t for a tensor, and n for None.

    A capture is a function and one of its tensors, or the name of a variable.
    """
    x, handles = m.input("x", (None,)), [m("VarHandleOp", name=name) for name in "wu"]
    y = m("StatefulPartitionedCall", x, handles[0], f=m.function("forward", "x w", forward))
    parameters = " ".join(f"p{i}" for i in range(len(returned) + len(captures)))
    m.function("rule", parameters, rule)
    m.proto.library.registered_gradients.add(gradient_func="rule", registered_op_type=RULE)

    def describe(graph):
        function = graph.concrete_functions["rule"]
        for letter in returned:
            value = function.output_signature.list_value.values.add()
            (value.tensor_spec_value if letter == "t" else value.none_value).SetInParent()
        for each in captures:
            if isinstance(each, str):
                function.bound_inputs.append(1 + "wu".index(each))
            else:
                function.bound_inputs.append(len(graph.nodes))
                tensor = graph.nodes.add().captured_tensor
                tensor.concrete_function, tensor.name = each

    signatures = {"serving_default": ({"x": x}, {"y": y})}
    files.write_tensorflow_2(folder, m, signatures, {"w": W, "u": 2 * W}, amend=describe)
    return samediff.load(folder, backend=backend)


def gradient(sd, by="x", of="y"):
    return sd.calculate_gradients({"x": X}, [by], loss=of)[by]


def square(f, x, *_):
    """x ** 2, beside exp(x), which only its rule reads."""
    f("Exp", x, name="kept")
    return [wrapped(f, f("Square", x), x)]


def by_capture(f, grad, _, kept):
    return [f("Mul", grad, kept)]


def test_a_rule_reads_forward_values_at_every_order_and_is_kept(tmp_path, backend):
    sd = saved(tmp_path, Model(), square, by_capture, "nt", [("forward", "kept:0")], backend)
    sd.save(tmp_path / "m.samediff")
    twins = samediff.load(tmp_path / "m.samediff"), copy.copy(sd), pickle.loads(pickle.dumps(sd))
    for each in (sd, *twins):
        assert_allclose(each["y"].eval({"x": X}), X**2)
        first = each.grad((each["y"] ** 2).sum(), each["x"])
        assert_allclose(first.eval({"x": X}), 2 * X**2 * np.exp(X))
        # The rule also gives the derivative of y within the first gradient.
        assert_allclose(gradient(each, of=first), 2 * np.exp(2 * X) + 2 * X**2 * np.exp(X))
    (got,) = exported(sd, [sd.grad(sd["y"].sum(), sd["x"])], tmp_path)({"x": X})
    assert_allclose(got, np.exp(X))


def test_a_rule_reads_variables_and_gives_their_gradients(tmp_path):
    def forward(f, x, w):
        return [wrapped(f, f("Mul", x, f("ReadVariableOp", w)), x, 3, f("ReadVariableOp", w))]

    def rule(f, grad, *rest):
        return [f("Mul", grad, f("ReadVariableOp", handle)) for handle in rest[3:]]

    sd = saved(tmp_path, Model(), forward, rule, "ntnt", ["u", "w"])
    assert_allclose([gradient(sd), gradient(sd, "w")], [2 * W, W])
    sd["u"].value = X
    assert_allclose(gradient(sd), X)


def test_a_rule_sees_the_cotangents_of_all_its_results_at_once(tmp_path, backend):
    def forward(f, x, w):
        first = wrapped(f, f("Neg", x), f("Sum", x, 0), x)
        return [f("AddV2", f("Mul", first, W), "wrap:output:1")]

    def rule(f, grad, other, _):
        return [f("Maximum", grad, f("AddV2", other, ONE))]

    sd = saved(tmp_path, Model(), forward, rule, "nnt", backend=backend)
    assert_allclose(gradient(sd), np.maximum(W, len(X) + 1))


@pytest.mark.parametrize("is_outer", [False, True])
def test_a_rule_in_a_loop(tmp_path, backend, is_outer):
    m = Model()
    test = m.function("test", "i z", lambda f, i, z: [f("Less", i, 2)])
    body = m.function("body", "i z", lambda f, i, z: [f("AddV2", i, 1), *square(f, z)])

    def forward(f, x, w):
        f("Sin", x, name="outside")
        f("While", 0, x, cond=test, body=body, name="loop")
        return ["loop:output:1"]

    capture = ("forward", "outside:0") if is_outer else ("body", "kept:0")
    sd = saved(tmp_path, m, forward, by_capture, "nt", [capture], backend)
    expected = np.sin(X) ** 2 if is_outer else np.exp(X + X**2)
    assert_allclose(gradient(pickle.loads(pickle.dumps(sd))), expected)


def test_a_rule_in_a_branch(tmp_path, backend):
    m = Model()
    then, otherwise = m.function("then", "z", square), m.function("other", "z", lambda f, z: [z])

    def forward(f, x, w):
        return [f("If", f("Sum", x, 0), x, then_branch=then, else_branch=otherwise)]

    sd = saved(tmp_path, m, forward, by_capture, "nt", [("then", "kept:0")], backend)
    assert_allclose(gradient(sd), np.exp(X))


@pytest.mark.parametrize(
    ("rule", "captures", "cause"),
    [
        (lambda f, g, _: [f("DecodeJpeg", g)], [], r"not supported: DecodeJpeg \(1"),
        (lambda f, g, _: [g, g], [], "do not fit its signature"),
        (by_capture, [("forward", "wrap:0")], "'wrap:0', which cannot be computed first"),
        (by_capture, [("lost", "kept:0")], "'kept:0', which cannot be computed first"),
    ],
)
def test_a_rule_that_cannot_be_read_stops_only_the_gradient(tmp_path, rule, captures, cause):
    sd = pickle.loads(pickle.dumps(saved(tmp_path, Model(), square, rule, "nt", captures)))
    assert_allclose(sd["y"].eval({"x": X}), X**2)
    with pytest.raises(samediff.GradientError, match=cause):
        gradient(sd)


@pytest.mark.parametrize("op", ["IdentityN", "Identity", "Abs"])
def test_a_gradient_without_its_rule_is_refused_only_where_it_is_crossed(tmp_path, backend, op):
    m = Model()
    plain = m("Square", m.input("x", (3,)), name="plain")
    m(
        "Mul",
        m(op, plain, name="wrap", T=F64, _gradient_op_type=RULE),
        m.const(W, name="w"),
        name="y",
    )
    m.load(tmp_path).save(tmp_path / "m.samediff")
    sd = samediff.load(tmp_path / "m.samediff", backend=backend)
    assert_allclose(gradient(sd, "w"), X**2)
    with pytest.raises(samediff.GradientError, match=f"'{RULE}' is not read.*sd.replace"):
        gradient(sd)
    sd.replace("wrap", "plain")
    assert_allclose(gradient(sd), 2 * X * W)


def test_a_missing_rule_is_refused_where_the_ops_have_no_gradient(tmp_path):
    m = Model()
    x = m.input("x", (3,))
    m("Neg", wrapped(m, m("Cast", m("Less", x, ONE), DstT=F64), x), name="y")
    with pytest.raises(samediff.GradientError, match=RULE):
        gradient(m.load(tmp_path))


def test_an_override_by_identity_needs_no_rule(tmp_path):
    m = Model()
    m("Mul", m("Round", m.input("x", (3,)), _gradient_op_type="Identity"), W, name="y")
    assert_allclose(gradient(m.load(tmp_path)), W)


def test_the_gradient_function_of_a_tensorflow_1_function(tmp_path):
    m = Model()
    m.function("flat", "z", lambda f, z: [f("Floor", z)])
    m.function("slope", "z grad", lambda f, z, grad: [f("Sub", z, grad)])
    m.proto.library.gradient.add(function_name="flat", gradient_func="slope")
    m("Mul", m("flat", m.input("x", (3,))), W, name="y")
    assert_allclose(gradient(m.load(tmp_path)), X - W)


def silu(f, x, *_):
    beta = f.const(ONE, name="beta")
    return [wrapped(f, f("Mul", x, f("Sigmoid", f("Mul", beta, x))), x, beta)]


SILU_SLOPE = expit(X) * (1 + X * expit(-X))


@pytest.mark.parametrize(
    ("forward", "slope"),
    [
        (lambda m, x: silu(m, x)[0], SILU_SLOPE),
        (lambda m, x: wrapped(m, m("Mul", x, m("Sigmoid", x)), x), SILU_SLOPE),
        (lambda m, x: wrapped(m, m("Tanh", x), x), np.cosh(X) ** -2),
        (lambda m, x: wrapped(m, m("Tanh", x), x, dtype=F32), None),
        (lambda m, x: wrapped(m, m("Mul", x, m("Sigmoid", m("Neg", x))), x), None),
    ],
)
def test_only_tensorflows_own_wrappers_need_no_rule(tmp_path, forward, slope):
    m = Model()
    m("Identity", forward(m, m.input("x", (3,))), name="y")
    if slope is None:
        with pytest.raises(samediff.GradientError):
            gradient(m.load(tmp_path))
    else:
        assert_allclose(gradient(m.load(tmp_path)), slope)


@pytest.mark.parametrize("is_tensorflows", [True, False])
def test_silu_with_another_rule_is_not_taken_for_tensorflows(tmp_path, is_tensorflows):
    def rule(f, grad, _, __, beta, x):
        logits = f("Mul", beta, x)
        sigmoid = f("Sigmoid", logits)
        slope = f("Mul", sigmoid, f("Sub", ONE if is_tensorflows else 2 * ONE, sigmoid))
        return [f("Mul", grad, f("AddV2", sigmoid, f("Mul", logits, slope)))]

    sd = saved(tmp_path, Model(), silu, rule, "ntn", [("forward", "beta:0"), ("forward", "x:0")])
    assert_allclose(gradient(sd), SILU_SLOPE + (0 if is_tensorflows else X * expit(X)))
    if is_tensorflows:
        sd.save(tmp_path / "m.fb")
    else:
        with pytest.raises(samediff.UnsupportedError, match="its custom gradient"):
            sd.save(tmp_path / "m.fb")


@pytest.mark.parametrize("beta", [None, 2.0])
def test_silu_in_a_file_of_the_first_release_still_has_its_gradient(beta):
    """That release put a bare mark on the result of every wrapper, and only warned."""
    sd = samediff.SameDiff(backend="reference")
    x = sd.placeholder("x", "float64", (3,))
    logits = x if beta is None else sd.constant("beta", beta) * x
    unread_gradient(samediff.identity(x * sd.nn.sigmoid(logits)), name="silu")
    unread_gradient(x * sd.nn.sigmoid(-x), name="other")
    loaded, z = samediff.SameDiff.from_bytes(sd.to_bytes()), (beta or 1) * X
    slope = loaded.calculate_gradients({"x": X}, ["x"], loss="silu")["x"]
    assert_allclose(slope, expit(z) * (1 + z * expit(-z)))
    with pytest.raises(samediff.GradientError, match="custom gradient"):
        loaded.calculate_gradients({"x": X}, ["x"], loss="other")
