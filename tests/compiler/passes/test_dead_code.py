from ir_text import assert_becomes, tensor

from samediff import primitives as p
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.ir.regions import control, labelled, result
from samediff.ir.value import Region
from samediff.primitives.control_flow import COUNT, SCAN


def first_carry(step):
    """The first result of a scan over two carries."""
    carries, inside = (labelled("carry", [tensor(2), tensor(2)]) for _ in range(2))
    body = Region(inside, labelled("carry", step(*inside.values())))
    scan = control(SCAN, {COUNT: tensor(dtype="int64"), **carries}, [body], length=5)
    return result(scan, ("carry", 0), carries["carry", 0].dtype, (2,))


def test_an_unused_carry_is_dropped():
    expected = """
        %0: float32[2] = parameter
        %1: int64[] = parameter
        %2 = scan count0=%1 carry0=%0
          {
            %3: float32[2] = carry0
            %4: float32[2] = exp %3
            return carry0=%4
          }
        %5: float32[2] = result %2 carry0
        return %5
    """
    assert_becomes(eliminate_dead_results, first_carry(lambda a, b: [p.exp(a), a + b]), expected)


def test_a_carry_that_a_used_one_reads_is_kept():
    expected = """
        %0: float32[2] = parameter
        %1: float32[2] = parameter
        %2: int64[] = parameter
        %3 = scan count0=%2 carry0=%0 carry1=%1
          {
            %4: float32[2] = carry0
            %5: float32[2] = carry1
            %6: float32[2] = add %4 %5
            %7: float32[2] = exp %5
            return carry0=%6 carry1=%7
          }
        %8: float32[2] = result %3 carry0
        return %8
    """
    assert_becomes(eliminate_dead_results, first_carry(lambda a, b: [a + b, p.exp(b)]), expected)
