"""NumPy's and SciPy's own functions give the same on Variables as on arrays."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from op_cases.case import positive, uniform
from scipy import special

import samediff
from samediff import SameDiff
from samediff.graph_api.numpy_functions.calls import FUNCTIONS
from samediff.graph_api.numpy_functions.special import SPECIAL
from samediff.graph_api.numpy_functions.ufuncs import UFUNCS

INPUTS = {
    "s": np.array(0.73),
    "v": uniform(4),
    "w": uniform(5),
    "p": positive(4),
    "u": uniform(4, low=0.1, high=0.9),
    "a": uniform(3, 4),
    "b": uniform(3, 4),
    "t": uniform(2, 3, 4),
    "m": uniform(3, 3) / 2 + 3 * np.eye(3),
    "k": np.array([3, 0, 1, 3, 1]),
    "grid": np.array([-1.5, -0.7, 0.2, 0.4, 1.3]),
    "gaps": uniform(3, 4)
    + np.array([[0, np.nan, 0, np.nan], [0, 0, 0, np.nan], [0, 0, 0, np.nan]]),
    "z": uniform(3, 4) + 1j * uniform(3, 4),
    "single": np.float32([1, 2]),
}
LINES = Path(__file__).with_name("numpy_expressions.txt").read_text("utf-8").splitlines()
EXPRESSIONS = [x for line in LINES if line and line[0] != "#" for x in line.split("; ")]
# What needs fixed sizes.
FIXED = [
    "a.reshape(np.shape(a)[0], -1, 1)",
    "a * np.size(a) / np.size(a, 1) / len(a)",
    "np.unstack(a)",
]


def call_of(name, ufunc):
    """A call with operands in the domain of most ufuncs."""
    is_floating = any(types.startswith("d" * ufunc.nin) for types in ufunc.types)
    operands = ("u", "p", "u / 2") if is_floating else ("k", "k[::-1]")
    return f"{name}({', '.join(operands[: ufunc.nin])})"


EXPRESSIONS += [
    call_of(f"np.{x.__name__}", x) for x in UFUNCS if not x.signature and x is not np.arccosh
]
EXPRESSIONS += [
    call_of(f"special.{name}", getattr(special, name))
    for name in SPECIAL
    if name[0] != "_" and name not in ("kn", "yn") and not name.endswith(("v", "ve"))
]


def evaluate(text, inputs):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = eval(text, {"np": np, "special": special, **inputs})
    return list(results) if isinstance(results, tuple | list) else [results]


def inputs_of(text):
    code = compile(text, "", "eval")
    names = {*code.co_names, *(n for x in code.co_consts for n in getattr(x, "co_names", ()))}
    return {name: x[()] for name, x in INPUTS.items() if name in names}


def assert_same(text, arrays, shape_of=np.shape):
    """Gives the graph, its placeholders and its results."""
    sd = SameDiff(backend="reference")
    inputs = {name: sd.placeholder(name, x.dtype, shape_of(x)) for name, x in arrays.items()}
    outputs = evaluate(text, inputs)
    found = sd.function(list(inputs.values()), outputs)(*arrays.values())
    for variable, got, want in zip(outputs, found, evaluate(text, arrays), strict=True):
        rtol = 1e-6 if got.dtype == "float32" else 1e-12
        np.testing.assert_allclose(got, want, rtol, 1e-14, strict=True)
        assert variable.ndim == got.ndim
    return sd, inputs, outputs


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_dynamic_sizes(text):
    assert_same(text, inputs_of(text), lambda x: (None,) * x.ndim)


@pytest.mark.parametrize("text", EXPRESSIONS + FIXED)
def test_fixed_sizes_and_gradient(text):
    arrays = inputs_of(text)
    sd, inputs, outputs = assert_same(text, arrays)
    moving = [name for name, x in arrays.items() if x.dtype in (float, complex)]
    directions = {name: np.cos(np.nan_to_num(arrays[name]) + 1) for name in moving}
    floating = [i for i, y in enumerate(outputs) if y.dtype in (float, complex)]
    if not moving or not floating:
        return

    def total(results):
        parts = [part(results[i]) for i in floating for part in (np.real, np.imag)]
        return sum(np.sin(np.where(np.isnan(x), 0, x)).sum() for x in parts)

    def at(step):
        moved = {name: arrays[name] + step * directions[name] for name in moving}
        return total(evaluate(text, arrays | moved))

    grads = sd.grad(total(outputs), [inputs[name] for name in directions])
    found = sd.function(list(inputs.values()), grads)(*arrays.values())
    slope = sum(np.vdot(d, g).real for g, d in zip(found, directions.values(), strict=True))
    np.testing.assert_allclose(slope, (at(1e-7) - at(-1e-7)) / 2e-7, rtol=1e-5, atol=1e-6)


def test_sizes_as_arguments_under_jit():
    def function(x):
        n = x.shape[1]
        return np.cov(x), np.squeeze(x).T, np.power(x, n), np.repeat(x, n), np.roll(x, n // 2)

    compiled = samediff.jit(function)
    for x in (INPUTS["a"], INPUTS["a"][:1], INPUTS["m"]):
        for got, want in zip(compiled(x), function(x), strict=True):
            np.testing.assert_allclose(got, want, 1e-12, strict=True)


def test_every_function_is_in_the_table():
    text = " ".join(EXPRESSIONS + FIXED)
    names = [f"{x.__module__.replace('numpy', 'np')}.{x.__name__}(" for x in FUNCTIONS]
    assert [name for name in names if name not in text] == []


COMPOSED = "np.exp2 np.log2 np.log10 np.hypot np.logaddexp np.logaddexp2 np.trunc np.cbrt np.modf"
COMPOSED += " np.copysign np.heaviside np.fmax np.fmin special.entr special.logit special.ndtr"
COMPOSED += " special.log_ndtr special.exprel"


@pytest.mark.parametrize("name", COMPOSED.split())
def test_composed_ufuncs_at_the_ends_of_the_range(name):
    ends = np.array([-np.inf, -1e300, -2.5, 0, 1e-300, 1000, 1e300, np.inf, np.nan])
    is_binary = evaluate(name, {})[0].nin == 2
    assert_same(f"{name}(x[:, None], x)" if is_binary else f"{name}(x)", {"x": ends})
    assert_same(f"{name}(x, 2)" if is_binary else f"{name}(x)", {"x": np.float32([0.5, 3])})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (np.roots, "numpy.roots does not take Variables; use np.linalg.eigvals"),
        (np.spacing, "numpy.spacing does not take Variables; .*samediff.op with result_type"),
        (special.erfi, "see samediff.math.erf"),
        (lambda x: np.add.at(x, 0, 1), r"use x = x.at\[index\].add"),
        (lambda x: np.fill_diagonal(x, 0), "use x = samediff.math.set_diag"),
        (lambda x: np.exp(x, where=x > 0), "numpy.exp on Variables takes no where=; use np.where"),
        (lambda x: np.ones(3).__iadd__(x), "cannot be updated in place"),
        (lambda x: np.sum(x, 0, None, np.ones(3)), r"numpy.sum on Variables takes only \(a, axis"),
        (lambda x: np.histogram(x, "auto"), "give a count or the edges"),
        (special.logsumexp, "scipy.special.logsumexp converts .* samediff.math.log_sum_exp"),
        (special.softmax, "use samediff.nn.softmax"),
        (lambda x: special.polygamma(1, x), "use samediff.math.polygamma"),
        (scipy.linalg.expm, "use samediff.linalg.expm"),
        (scipy.linalg.inv, "use numpy.linalg.inv"),
        (lambda x: scipy.linalg.solve_triangular(x, x), "use samediff.linalg.triangular_solve"),
        (scipy.stats.norm.cdf, "use scipy.special.ndtr"),
        (lambda x: np.full(3, x), "use samediff.fill"),
        (lambda x: np.sum([x, x]), "join a list of Variables with np.stack"),
        (lambda x: np.array([x, x]), "use np.stack"),
    ],
)
def test_a_refusal_names_what_to_use(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call(SameDiff().constant("x", np.eye(3)))
