"""An op that is used again on equal types is inferred and traced once, and stays its own node."""

import numpy as np
import pytest

import samediff
from samediff import ExecutionError, SameDiff
from samediff.tracing import decompose

numbers = np.random.default_rng(0)


@pytest.fixture
def traced(monkeypatch):
    """The names of the ops whose definitions have been run for a node."""
    names, call = [], decompose.call_definition

    def spy(definition, *rest):
        names.append(definition.name)
        return call(definition, *rest)

    monkeypatch.setattr(decompose, "call_definition", spy)
    return names


@pytest.fixture
def sd():
    return SameDiff(backend="reference")


def test_a_repeated_layer_is_traced_once_and_has_its_own_gradient(sd, traced):
    weights = numbers.normal(size=(4, 3, 3))
    y = x = sd.placeholder("x", "float64", (None, 3))
    for number, weight in enumerate(weights):
        y = samediff.nn.softmax(y @ sd.var(f"w{number}", weight))
    assert traced.count("softmax") == 1
    data, direction = numbers.normal(size=(2, 5, 3))
    result, gradient = sd.function([x], [y, sd.grad(y[:, 0].sum(), x)])(data)
    assert traced.count("softmax") == 2

    def expected(y):
        for weight in weights:
            y = np.exp(y @ weight) / np.exp(y @ weight).sum(1, keepdims=True)
        return y

    np.testing.assert_allclose(result, expected(data), rtol=1e-13)
    slope = (expected(data + 1e-5 * direction) - expected(data - 1e-5 * direction)) / 2e-5
    np.testing.assert_allclose((gradient * direction).sum(), slope[:, 0].sum(), atol=1e-9)


def test_uses_that_look_alike_are_told_apart(sd):
    x, y = (sd.placeholder(name, "int32", (2,)) for name in "xy")
    two, three = (sd.constant(f"c{n}", np.int32([n, 1])) for n in (2, 3))

    def uses(x, y, two, three):
        return [x * x, x * y, x * 0, x * 0.0, x * -0.0, x + True, two * two, three * three]

    a, b = np.int32([3, 4]), np.int32([5, 6])
    results = sd.function([x, y], uses(x, y, two, three))(a, b)
    expected = uses(a, b, np.int32([2, 1]), np.int32([3, 1]))
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype.kind == wanted.dtype.kind
        assert repr(result.tolist()) == repr(wanted.tolist())


def test_inferred_types_are_over_the_sizes_of_each_use(sd, traced):
    a, b = (sd.placeholder(name, "float32", (name + "0", name + "1")) for name in "ab")
    assert [samediff.transpose(x).shape for x in (a, b)] == [("a1", "a0"), ("b1", "b0")]
    assert traced.count("transpose") == 1
    first, second = (x[x > 0].tensor.type.shape for x in (a, a + 1))
    assert first != second


def test_sizes_that_are_read_from_data_belong_to_each_use(sd):
    x = sd.placeholder("x", "float64", (6,))
    s, t = (sd.placeholder(name, "int64", (2,)) for name in "st")
    shaped = [samediff.reshape(x, s), samediff.reshape(x, s), samediff.reshape(x, t)]
    function = sd.function([x, s, t], [*shaped, x[x > 0], x[x > 3]])
    results = function(np.arange(6.0), np.array([2, 3]), np.array([6, 1]))
    assert [each.shape for each in results] == [(2, 3), (2, 3), (6, 1), (5,), (2,)]


def test_repeated_random_ops_draw_apart(sd):
    x = sd.placeholder("x", "float32", (200,))
    dropped = [samediff.nn.dropout(x, 0.5, training=True) for _ in range(3)]
    assert len({each.tobytes() for each in sd.function([x], dropped)(np.ones(200, "f"))}) == 3


def test_an_error_in_a_repeat_names_the_repeat(sd):
    x, y = (sd.placeholder(name, "int64", (3,)) for name in "xy")
    picked = [samediff.gather(x, x, name="first"), samediff.gather(y, y, name="second")]
    with pytest.raises(ExecutionError, match="'second'"):
        sd.function([x, y], picked)(np.arange(3), np.arange(3) + 9)
