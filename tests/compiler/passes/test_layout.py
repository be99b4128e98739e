from ir_text import assert_becomes, assert_unchanged, tensor

from samediff import primitives as p
from samediff.compiler.passes.simplify import simplify


def test_transposes_cancel_across_elementwise_work():
    x, y = tensor(2, 3), tensor(2, 3)
    expected = """
        %0: float32[2, 3] = parameter
        %1: float32[2, 3] = parameter
        %2: float32[2, 3] = add %0 %1
        return %2
    """
    total = p.swap_last_axes(x) + p.swap_last_axes(y)
    assert_becomes(simplify, p.swap_last_axes(total), expected)


def test_a_transpose_sinks_through_a_concat():
    parts = [p.swap_last_axes(tensor(2, 3)), p.swap_last_axes(tensor(4, 3))]
    expected = """
        %0: float32[2, 3] = parameter
        %1: float32[4, 3] = parameter
        %2: float32[6, 3] = concat %0 %1 axis=0
        %3: float32[3, 6] = transpose %2 axes=[1, 0]
        return %3
    """
    assert_becomes(simplify, p.concat(parts, 1), expected)


def test_a_transpose_that_keeps_the_minor_axis_stays():
    assert_unchanged(simplify, p.exp(p.transpose(tensor(2, 3, 4), [1, 0, 2])))
