from ir_text import assert_becomes, tensor

from samediff import primitives as p
from samediff.compiler.passes.contractions import form_contractions


def test_a_matmul_becomes_a_contraction():
    expected = """
        %0: float32[2, 3] = parameter
        %1: float32[3, 4] = parameter
        %2: float32[2, 4] = contract %0 %1 batch=0 depth=1
        return %2
    """
    assert_becomes(form_contractions, p.matmul(tensor(2, 3), tensor(3, 4)), expected)


def test_the_axes_of_a_view_stay_unmerged():
    x, w = tensor(3, 2, 5), tensor(15, 4)
    rows = p.reshape(p.transpose(x, [1, 0, 2]), (2, 15))
    expected = """
        %0: float32[3, 2, 5] = parameter
        %1: float32[15, 4] = parameter
        %2: float32[2, 3, 5] = transpose %0 axes=[1, 0, 2]
        %3: float32[3, 5, 4] = reshape %1
        %4: float32[2, 4] = contract %2 %3 batch=0 depth=2
        return %4
    """
    assert_becomes(form_contractions, p.matmul(rows, w), expected)
