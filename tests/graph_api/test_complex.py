"""Complex numbers in graphs: promotion, branch cuts, control flow, transforms and files."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samediff
from samediff import DTypeError, GradientError, SameDiff, fft, math
from samediff.inspection import NanError, detect_nan
from samediff.testing import check_gradients
from samediff.training import Sgd

Z = np.array([0.5 + 1j, -1.5 + 0.25j, 2 - 0.75j])
CIRCULAR = ["sin", "cos", "tan", "asin", "acos", "atan"]
HOLOMORPHIC = ["exp", "expm1", "log", "log1p", "sqrt", *CIRCULAR, *(f"{x}h" for x in CIRCULAR)]


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("float32", 1j, "complex64"),
        ("float16", 1j, "complex64"),
        ("float64", 1j, "complex128"),
        ("int8", 1j, "complex128"),
        ("bool", 1j, "complex128"),
        ("complex64", 2.5, "complex64"),
        ("complex64", np.float64(2), "complex128"),
        ("complex64", np.int64(2), "complex64"),
        ("float32", np.complex128(2), "complex128"),
    ],
)
def test_promotion(dtype, other, expected):
    x = SameDiff().placeholder("x", dtype, (2,))
    assert (x * other).dtype == (other / x).dtype == expected


@pytest.mark.parametrize(("dtype", "backend"), [("complex64", "cpu"), ("complex128", "reference")])
def test_functions_have_numpys_branch_cuts_and_range(dtype, backend):
    limits = np.finfo(dtype)
    parts = [0.0, -0.0, 0.5, -0.5, 1, -1, 3, -3]
    on_axes = np.array([complex(x, y) for x in parts for y in parts], dtype)
    extreme = np.outer([limits.max / 4, limits.tiny * 4], [1 + 2j, -2 + 1j, -1, 1j]).astype(dtype)
    z = np.concatenate([on_axes, extreme.ravel()])
    sd, names = SameDiff(backend=backend), [*HOLOMORPHIC, "abs", "sign", "angle"]
    x = sd.placeholder("x", dtype, (None,))
    for name, got in zip(
        names, sd.function([x], [samediff.execute(name, x) for name in names])(z), strict=True
    ):
        with np.errstate(all="ignore"):
            # NumPy's own log1p rounds 1 + z.
            is_tiny = (abs(z) < limits.eps) & (name == "log1p")
            want = np.where(is_tiny, z, getattr(np, name)(z))
        kept = np.isfinite(want)
        assert not np.isfinite(got[~kept]).any(), name
        assert_allclose(got[kept], want[kept], 8 * limits.eps, limits.tiny, err_msg=name)


def test_arithmetic_keeps_numpys_side_of_the_cut():
    z = np.array([4 + 0j, 9 + 0j])
    for negative in (lambda z: -1 * z, lambda z: 1 - z, lambda z: -z, lambda z: z / -1):
        sd = SameDiff(backend="reference")
        x = sd.placeholder("x", "complex128", (2,))
        assert_array_equal(math.sqrt(negative(x)).eval({x: z}), np.sqrt(negative(z)))


def test_float_power_keeps_both_parts():
    z = SameDiff(backend="reference").constant("z", Z, "complex64")
    assert_allclose(np.float_power(z, 1.5j).eval(), Z**1.5j, strict=True)


def test_quotients_and_powers_at_the_edges():
    large, small = np.array([1e300 + 2e300j]), np.array([3e-300 - 1e-300j])
    assert_allclose(math.div(large, large * 2j, backend="reference"), -0.5j)
    assert_allclose(math.div(small * 1j, small, backend="reference"), 1j)
    assert math.pow(np.array(1j), 6, backend="reference") == -1
    assert math.mul(np.array(np.inf), 2 + 0j, backend="reference") == np.inf
    powers = math.pow(np.zeros(3, complex), np.array([0, 2.5 + 1j, -1]), backend="reference")
    assert_array_equal(powers, [1, 0, np.nan])


@pytest.mark.parametrize("name", [*HOLOMORPHIC, "abs", "reciprocal"])
def test_derivatives_hold_on_the_axes(name):
    """The formulas have kinks there. These points lie on no cut."""
    on_cut = name in ("acosh", "log", "sqrt")
    points = np.array([1.5, 0.5j] if on_cut else [0.5, -0.5, 0.5j, -0.5j])
    check_gradients(lambda z: samediff.execute(name, z), points, backend="reference")


def test_the_gradient_is_pytorchs():
    """It is dL/dRe + i dL/dIm, the direction of steepest ascent."""
    sd = SameDiff(backend="reference")
    z, x = sd.var("z", Z), sd.var("x", Z.real)
    assert_allclose(sd.grad(abs(z) ** 2, z).eval(), 2 * Z)
    assert_allclose(sd.grad(z * z, z, output_gradient=np.full(3, 1j)).eval(), 2j * Z.conj())
    assert_allclose(sd.grad(math.imag(math.exp(1j * x)), x).eval(), np.cos(Z.real), strict=True)
    assert_allclose(sd.jvp(z * z, z, np.full(3, 1j)).eval(), 2j * Z)
    assert_allclose(sd.jacobian(math.exp(1j * x), x).eval(), np.diag(1j * np.exp(1j * Z.real)))
    assert_array_equal(sd.grad(abs(z * 0), z).eval(), 0)


def test_conversions_are_explicit():
    sd = SameDiff(backend="reference")
    z, x = sd.placeholder("z", "complex64", (3,)), sd.placeholder("x", "float64", (3,))
    assert_array_equal(z.eval({z: [1, 2, 3]}), np.complex64([1, 2, 3]), strict=True)
    assert_array_equal(z.astype("float32").eval({z: Z}), np.float32(Z.real), strict=True)
    assert_array_equal(z.astype("bool").eval({z: [0, 1j, 2]}), [False, True, True])
    with pytest.raises(DTypeError, match="'x' is float64, but got complex128"):
        x.eval({x: Z})
    with pytest.raises(DTypeError, match="cannot hold"):
        z.eval({z: Z * 1e100j})


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda sd, z, x: z < 1, DTypeError, "less is not defined for complex"),
        (lambda sd, z, x: math.maximum(x, 1j), DTypeError, "maximum is not defined for complex"),
        (lambda sd, z, x: x.at[0].set(1j), DTypeError, "would drop the imaginary part"),
        (lambda sd, z, x: z.at[0].max(1), DTypeError, "not defined for complex"),
        (lambda sd, z, x: z.sum(dtype="float64"), DTypeError, "would drop the imaginary part"),
        (lambda sd, z, x: np.add(z, 1, dtype=float), DTypeError, "would drop the imaginary part"),
        (lambda sd, z, x: math.complex(z, x), DTypeError, "the parts must be real"),
        (lambda sd, z, x: z.astype("string"), DTypeError, "strings"),
        (lambda sd, z, x: sd.grad(z * z, z), GradientError, "target of a gradient must be real"),
        (lambda sd, z, x: sd.jacobian(abs(z), z), GradientError, "use jvp or grad"),
        (
            lambda sd, z, x: sd.train_step(loss=abs(z).sum(), updater=Sgd(1))({}),
            DTypeError,
            "real variables",
        ),
    ],
)
def test_refusals(call, error, cause):
    sd = SameDiff(backend="reference")
    with pytest.raises(error, match=cause):
        call(sd, sd.var("z", Z), sd.var("x", Z.real))


def test_real_weights_are_trained_through_complex_values():
    sd = SameDiff(backend="reference")
    x, y = sd.var("x", np.zeros(3)), sd.var("y", np.zeros(3))
    loss = (abs(fft.fft(math.complex(x, y), norm="ortho") - Z) ** 2).sum()
    sd.train_step(loss=loss, updater=Sgd(0.5))({})
    assert_allclose(x.value + 1j * y.value, np.fft.ifft(Z, norm="ortho"), atol=1e-14)


def test_loops_and_branches(backend):
    def run(z, rows):
        last, stacked = samediff.scan(lambda c, row: (math.sin(c * row) / z, c * 1j), z, rows)
        grown = samediff.while_loop(
            lambda v: samediff.shape(v)[0] < 7, lambda v: samediff.concat([v * v, v]), last
        )
        return samediff.cond(abs(z).sum() > 0, lambda: grown, lambda: -grown), stacked

    rows = np.stack([Z[::-1], Z.conj()]) / 4
    middle = np.sin(Z * rows[0]) / Z
    last = np.sin(middle * rows[1]) / Z
    sd = SameDiff(backend=backend)
    z = sd.placeholder("z", "complex128", (None,))
    grown, stacked = sd.function([z], run(z, sd.constant("rows", rows)))(Z)
    assert_allclose(grown, np.concatenate([last**4, last**2, last**2, last]))
    assert_allclose(stacked, [Z * 1j, middle * 1j])
    check_gradients(run, Z, rows, order=1, backend=backend)


def test_vmap_of_a_gradient():
    def loss(a):
        return abs(math.log(a) ** 2.5).sum() + abs(samediff.linalg.det(a)) + abs(a.prod())

    matrices = np.stack([np.outer(Z[:2], Z[1:]) + np.eye(2) * k for k in (1, 2j)])
    sd = SameDiff(backend="reference")
    stack = sd.constant("stack", matrices)
    each = [samediff.grad(loss)(stack[i]).eval() for i in range(2)]
    assert_allclose(samediff.vmap(samediff.grad(loss))(stack).eval(), each)


def test_an_op_that_is_repeated_reads_its_own_operands():
    sd = SameDiff(backend="reference")
    x, y = (sd.placeholder(name, "float64", (3,)) for name in "xy")
    products = [each.astype("complex128") * x for each in (x, y)]
    assert_allclose(sd.function([x, y], products)(Z.real, Z.imag)[1], Z.real * Z.imag)


def test_buffers_are_written_in_place():
    z = Z.copy()
    assert math.mul(z, z, out=z) is z
    assert_allclose(z, Z * Z)
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "complex128", (None,))
    index = sd.placeholder("index", "int64", ())
    function = sd.function([x, index], [x.at[index].add(2j)], donate=[x])
    assert function(z, 1)[0] is z
    assert_allclose(z, Z * Z + [0, 2j, 0])
    assert "copies: 0" in function.explain()


def test_weights_and_host_steps(backend):
    @samediff.op("doubled", result_type=lambda z: (z.dtype, z.shape))
    def doubled(z):
        return z * 2

    matrix = np.outer(np.arange(9) + 1j, np.arange(9) - 2j) + np.eye(9)
    sd = SameDiff(backend=backend)
    w, z = sd.var("w", matrix), sd.placeholder("z", "complex128", (9,))
    function = sd.function([z], [doubled(samediff.linalg.solve(w, z)), w @ z])
    for factor in 1, 1j:
        w.value, fed = matrix * factor, np.tile(Z, 3)
        assert_allclose(function(fed), [2 * np.linalg.solve(w.value, fed), w.value @ fed], 1e-11)


def test_a_graph_is_saved_and_converted():
    sd = SameDiff(backend="reference")
    x = sd.placeholder("x", "float64", (3,))
    (sd.var("w", Z) * x.astype("complex128") + 2j).rename("y")
    again = pickle.loads(pickle.dumps(sd))
    again.convert_dtypes("float32")
    found = again["y"].eval({"x": Z.real}, backend="reference")
    assert_allclose(found, np.complex64(Z * Z.real + 2j), rtol=1e-6, strict=True)


def test_a_nan_in_either_part_is_found():
    sd = SameDiff(backend="reference")
    z = sd.placeholder("z", "complex128", (None,))
    slope = sd.grad(abs(math.sqrt(z) / (z + 1)), z)
    with detect_nan():
        slope.eval({z: [1, 2j, -3]})
        with pytest.raises(NanError, match="divide gives NaN"):
            (z / z).eval({z: [0]})
