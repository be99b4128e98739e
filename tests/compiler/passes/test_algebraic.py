import pytest
from ir_text import assert_becomes, assert_unchanged, tensor

from samediff import primitives as p
from samediff.compiler.passes.simplify import simplify
from samediff.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64


@pytest.mark.parametrize(
    "identity",
    [
        lambda x: x * 1,
        lambda x: 1 * x,
        lambda x: x / 1,
        lambda x: p.power(x, 1),
        lambda x: p.stop_gradient(x),
        lambda x: p.swap_last_axes(p.swap_last_axes(x)),
        lambda x: p.reshape(p.reshape(x, (6,)), (2, 3)),
        lambda x: p.cast(p.cast(x, FLOAT64), FLOAT32),
        lambda x: p.select(x < 0, x, x),
        lambda x: p.select(p.full((2, 3), True, BOOL), x, -x),
    ],
)
def test_an_identity_becomes_its_operand(identity):
    assert_becomes(simplify, identity(tensor(2, 3)), "%0: float32[2, 3] = parameter\nreturn %0")


def test_equal_values_are_computed_once():
    x = tensor(4)
    expected = """
        %0: float32[4] = parameter
        %1: float32[4] = exp %0
        %2: float32[4] = add %1 %1
        return %2
    """
    assert_becomes(simplify, p.exp(x * 1) + p.exp(x), expected)


def test_zero_is_dropped_from_an_integer_sum_only():
    assert_becomes(simplify, tensor(dtype="int32") + 0, "%0: int32[] = parameter\nreturn %0")
    # -0.0 + 0.0 is 0.0.
    expected = """
        %0: float32[] = parameter
        %1: float32[] = constant 0.0
        %2: float32[] = add %0 %1
        return %2
    """
    assert_becomes(simplify, tensor() + 0, expected)


def test_a_cast_through_a_narrower_float_stays():
    assert_unchanged(simplify, p.cast(p.cast(tensor(4), FLOAT16), FLOAT32))


@pytest.mark.parametrize(("divisor", "step", "operand"), [(4, "mul", 0.25), (3, "div", 3.0)])
def test_only_a_power_of_two_is_inverted(divisor, step, operand):
    expected = f"""
        %0: float32[] = parameter
        %1: float32[] = constant {operand}
        %2: float32[] = {step} %0 %1
        return %2
    """
    assert_becomes(simplify, tensor() / divisor, expected)


def test_a_small_power_becomes_products():
    expected = """
        %0: float32[4] = parameter
        %1: float32[4] = mul %0 %0
        %2: float32[4] = mul %1 %0
        return %2
    """
    assert_becomes(simplify, p.power(tensor(4), 3), expected)


def test_constants_are_folded():
    folded = p.sqrt(p.constant(9, FLOAT32)) + 1
    assert_becomes(simplify, folded, "%0: float32[] = constant 4.0\nreturn %0")


def test_a_function_runs_before_a_broadcast():
    expected = """
        %0: float32[1, 3] = parameter
        %1: float32[1, 3] = exp %0
        %2: float32[50, 3] = broadcast %1
        return %2
    """
    assert_becomes(simplify, p.exp(p.broadcast_to(tensor(1, 3), (50, 3))), expected)


def test_padded_neighbours_become_a_concat():
    x, y = tensor(2, dtype="int32"), tensor(3, dtype="int32")
    expected = """
        %0: int32[2] = parameter
        %1: int32[3] = parameter
        %2: int32[5] = concat %0 %1 axis=0
        return %2
    """
    assert_becomes(simplify, p.pad(x, [0], [1], [5]) + p.pad(y, [2], [1], [5]), expected)


def test_a_transpose_of_unit_axes_becomes_a_reshape():
    expected = """
        %0: float32[1, 3] = parameter
        %1: float32[3, 1] = reshape %0
        return %1
    """
    assert_becomes(simplify, p.swap_last_axes(tensor(1, 3)), expected)


def test_columns_that_are_joined_in_order_are_their_array():
    x = tensor(3, 2)
    first, second = p.split(x, 1, [1, 1])
    assert_becomes(
        simplify, p.concat([first, second], 1), "%0: float32[3, 2] = parameter\nreturn %0"
    )
    assert_unchanged(simplify, p.concat([first, first], 1))
    assert_unchanged(simplify, p.concat([first, second], 0))
