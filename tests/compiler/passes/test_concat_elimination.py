from ir_text import assert_becomes, assert_unchanged, tensor

from samediff import primitives as p
from samediff.compiler.passes.concat_elimination import eliminate_concats


def test_parts_are_written_at_their_offsets():
    expected = """
        %0: float32[4, 2] = parameter
        %1: float32[4, 3] = parameter
        %2: float32[4, 5] = concat_part %0 starts=[0, 0] steps=[1, 1]
        %3: float32[4, 5] = concat_part %1 starts=[0, 2] steps=[1, 1]
        %4: float32[4, 5] = concat_in_place %2 %3
        return %4
    """
    assert_becomes(eliminate_concats, p.concat([tensor(4, 2), tensor(4, 3)], 1), expected)


def test_a_concat_of_many_parts_stays():
    assert_unchanged(eliminate_concats, p.concat([tensor(2) for _ in range(17)], 0))
