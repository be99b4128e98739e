"""Guards, fusion, memory planning and host steps, as `explain` shows them."""

import re

import numpy as np
import pytest
import scipy.special

import samediff
from samediff import SameDiff, math, nn
from samediff.compiler.fusion.roots import is_opaque
from samediff.compiler.lowering.dense import LOWERINGS
from samediff.graph.graph import Definition
from samediff.ir.value import PRIMITIVES, Primitive
from samediff.primitives import Value
from samediff.primitives.catalogue import every_primitive

numbers = np.random.default_rng(0)


def figure(function, label):
    return int(re.search(rf"{label}: ([\d,]+)", function.explain())[1].replace(",", ""))


def test_new_sizes_compile_nothing():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None, None, 8))
    y = sd.placeholder("y", "float32", (None, None, 8))
    heads = samediff.reshape(x + y, [samediff.shape(x)[0], -1, 2, 4]).transpose(0, 2, 1, 3)
    out = nn.dot_product_attention(heads, heads, heads).mean()
    function = sd.function([x, y], [out, *sd.grad(out, [x, y])])
    for shape in [(2, 3, 8), (5, 5, 8), (7, 130, 8), (1, 1, 8), (8, 8, 8)]:
        assert function(np.ones(shape), np.ones(shape))[0] == pytest.approx(2, rel=1e-5)
    assert function.compilations == 1


def test_a_failed_guard_compiles_one_more_variant():
    sd = SameDiff()
    x, y = sd.placeholder("x", "int64", ("m",)), sd.placeholder("y", "int64", ("n",))
    function = sd.function([x, y], [x + y])
    function([1, 2], [3, 4])
    assert "guards: n == m" in function.explain()
    for _ in range(2):
        assert function([1, 2, 3], [10])[0].tolist() == [11, 12, 13]
        assert function([1, 2, 3], [1, 1, 1])[0].tolist() == [2, 3, 4]
    assert function.compilations == 2


def test_shapes_and_axes_from_feeds_are_guarded_by_value(backend):
    sd = SameDiff(backend=backend)
    x, axis = sd.placeholder("x", "float64", (None,)), sd.placeholder("axis", "int32", ())
    rows = (x > 0).sum()
    out = x.reshape(rows, -1).sum(axis)
    function = sd.function([x, axis], [out])
    for values, along in [
        ([1, 1, 0, 0, 0, 0], 1),
        ([1, 2, 3, 0, 0, 0], 1),
        ([0, 0, 4, 0, 0, 5], 1),
    ] * 2 + [([0, 0, 4, 0, 0, 5], 0)]:
        want = np.reshape(values, (np.count_nonzero(values), -1)).sum(along)
        assert function(values, along)[0].tolist() == want.tolist()
    assert function.compilations == 2  # one for each axis, since a computed size is a symbol
    assert "guards: axis == 0" in function.explain()
    by_sign = sd.function([x], [x.reshape(2, 3).sum(rows - 3)])
    assert by_sign([1, 1, 0, 0, 0, 0])[0].tolist() == [2, 0]
    assert by_sign([1, 1, 1, 0, 0, 0])[0].tolist() == [1, 1, 1]
    assert by_sign([0, 1, 0, 0, 0, 1])[0].tolist() == [1, 1]
    assert by_sign.compilations == 2


@pytest.mark.parametrize(
    ("build", "kernels"),
    [
        (lambda x, w: nn.gelu(x * 2 + 1).T[::2], 2),
        (lambda x, w: (x * 2 + 1).T[::2], 1),
        (lambda x, w: nn.softmax(x * 3), 1),
        (lambda x, w: nn.layer_norm(x, w[0], w[1]), 1),
        (lambda x, w: nn.gelu(x @ w + w[0]) + x, 1),
        (lambda x, w: math.exp(x).argmax(1), 1),
        (lambda x, w: x @ w * (x[0] @ w @ w), 3),
    ],
    ids=["shared view", "views", "softmax", "layer norm", "epilogue", "argmax", "late operand"],
)
def test_fusion(build, kernels):
    sd = SameDiff()
    x, w = sd.placeholder("x", "float32", ("batch", 48)), sd.var("w", np.ones((48, 48), "float32"))
    assert figure(sd.function([x], [build(x, w)]), "kernels") <= kernels


def test_a_value_and_its_gradients_take_one_pass():
    sd = SameDiff()
    x, y = sd.placeholder("x", "float32", (4096, 64)), sd.placeholder("y", "float32", (64,))
    z = math.divide_no_nan(x, y)
    text = sd.function([x, y], [z, *sd.grad(z * z, [x, y])]).explain()
    assert text.count("4096") == 1


def test_equal_kernels_compile_once_and_temporaries_share_memory():
    sd = SameDiff()
    x = hidden = sd.placeholder("x", "float32", (256, 32))
    for layer in range(20):
        hidden = nn.relu(hidden @ sd.var(f"w{layer}", np.eye(32, dtype="float32")))
    function = sd.function([x], [hidden])
    assert "kernels: 20 (1 distinct)" in function.explain()
    assert figure(function, "memory") < 3 * 256 * 32 * 4


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)])
@pytest.mark.parametrize("fixed", [False, True])
def test_large_reductions_along_every_axis(axis, fixed):
    array = numbers.normal(size=(3, 700, 1100))
    sd = SameDiff()
    x = sd.placeholder("x", "float64", array.shape if fixed else (None,) * 3)
    total, highest, weights = sd.function([x], [x.sum(axis), x.max(axis), nn.softmax(x, axis)])(
        array
    )
    np.testing.assert_allclose(total, array.sum(axis), rtol=0, atol=1e-11)
    np.testing.assert_array_equal(highest, array.max(axis))
    np.testing.assert_allclose(weights, scipy.special.softmax(array, axis), rtol=1e-13)


def test_only_the_listed_primitives_lack_a_kernel():
    primitives = every_primitive().items()
    opaque = {name: x for name, x in primitives if is_opaque(Value(x, (), None, (), {}))}
    lacking = [name for name, x in opaque.items() if x not in LOWERINGS]
    erased = "complex custom_vjp decode_blocks imag real stop_gradient"
    ordering = "is_in non_max_suppression row_order soft_non_max_suppression"
    lapack = "eig eigenvalues eigh least_squares pseudo_inverse qr singular_values svd"
    scipys = "bessel betainc erfcx erfinv igamma igamma_inverse igammac ndtri tgamma"
    text = "format_numbers look_up parse_numbers"
    assert set(lacking) == set(f"{erased} {ordering} {lapack} {scipys} {text}".split())


@pytest.fixture
def sort():
    """An op whose primitive has a reference, but neither a kernel nor a derivative."""

    def reference(x):
        if np.isnan(x).any():
            raise samediff.ExecutionError("NaN has no place in the order")
        return np.sort(x)

    def definition(x: Value) -> Value:
        return primitive.apply([x], x.dtype, x.shape)

    primitive = Primitive("numpy_sort", "other", reference, None)
    yield samediff.Op(Definition("sort", definition))
    del PRIMITIVES["numpy_sort"]


def test_a_host_step_runs_between_kernels_and_is_named(sort):
    sd = SameDiff()
    x = sd.placeholder("x", "float32", (None, 3))
    function = sd.function([x], [sort((x * 2).T) + 1])
    assert function([[3, 1, 2], [0, 5, 1]])[0].tolist() == [[1, 7], [3, 11], [3, 5]]
    assert "host steps: numpy_sort" in function.explain()
    with pytest.raises(samediff.ExecutionError, match="sort: NaN has no place"):
        function([[np.nan, 1, 2]])


def test_a_missing_derivative_is_refused_when_grad_is_called(sort):
    sd = SameDiff()
    x, w = sd.var("x", [2.0, 1.0]), sd.var("w", [1.0, 1.0])
    y = sort(x) * w
    with pytest.raises(samediff.GradientError, match="sort: numpy_sort has no derivative"):
        sd.grad(y, x)
    assert sd.grad(y, w).eval().tolist() == [1, 2]
    assert sd.grad(samediff.stop_gradient(y) * x, x).eval().tolist() == [1, 2]


def test_the_product_of_a_shape_is_a_size():
    sd = SameDiff()
    x = sd.placeholder("x", "float32", ("rows", "columns"))
    function = sd.function([x], [x.reshape([samediff.prod(samediff.shape(x))])])
    assert [function(np.ones((n, 2)))[0].shape for n in (3, 4)] == [(6,), (8,)]
    assert function.compilations == 1
