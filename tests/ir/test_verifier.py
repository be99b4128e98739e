import pytest
from ir_text import program_of, tensor

from samediff import primitives as p
from samediff.compiler import pipeline
from samediff.compiler.capabilities import Capabilities
from samediff.core.dtypes import FLOAT32, FLOAT64
from samediff.ir.program import Program
from samediff.ir.regions import control, result
from samediff.ir.value import Region, Value
from samediff.ir.verifier import VerificationError, verify
from samediff.primitives.control_flow import COUNT, SCAN

CARRY = ("carry", 0)


def unchecked(primitive, inputs, shape, dtype=FLOAT32, **attributes):
    """A value made past its type rule, as a pass makes it."""
    return Value(primitive, tuple(inputs), dtype, shape, attributes)


def scan_of(step):
    carry, inside = tensor(2), tensor(2)
    body = Region({CARRY: inside}, {CARRY: step(inside, carry)})
    scan = control(SCAN, {COUNT: tensor(dtype="int64"), CARRY: carry}, [body], length=3)
    return result(scan, CARRY, FLOAT32, (2,))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (unchecked(p.add.primitive, [tensor(2), tensor(3)], (2,)), "add: its types"),
        (unchecked(p.add.primitive, [tensor(2), tensor(2, dtype="int8")], (2,)), "add: its types"),
        (unchecked(p.RESHAPE, [tensor(2, 3)], (5,)), "reshape: its types"),
        (unchecked(p.TRANSPOSE, [tensor(2, 3)], (2, 3), axes=(1, 0)), "transpose: its types"),
        (unchecked(p.TRANSPOSE, [tensor(2)], (2,), FLOAT64, axes=(0,)), "changes the dtype"),
        (unchecked(p.BROADCAST, [tensor(2)], (4,)), "broadcast: its types"),
        (unchecked(p.MATMUL, [tensor(2, 3), tensor(4, 5)], (2, 5)), "matmul: its types"),
        (unchecked(p.REDUCE, [tensor(2, 3)], (2,), kind="sum", axes=(1,)), "reduce: its types"),
        (unchecked(p.CONCAT, [tensor(2), tensor(3)], (6,), axis=0), "concat: its types"),
        (unchecked(p.SELECT, [tensor(2)] * 3, (2,)), "select: its types"),
        (scan_of(lambda inside, outside: inside + outside), "belongs to neither"),
        (scan_of(lambda inside, _: p.concat([inside, inside], 0)), "changes the type"),
    ],
)
def test_a_malformed_value_is_named(value, message):
    with pytest.raises(VerificationError, match=message):
        verify(program_of(value))


def test_a_parameter_must_be_declared():
    with pytest.raises(VerificationError, match="belongs to neither"):
        verify(Program((), (), (-tensor(2),)))


def test_the_pass_that_changes_a_type_is_named(monkeypatch):
    widen = pipeline.Pass("widen", lambda outputs: [p.cast(x, FLOAT64) for x in outputs])
    monkeypatch.setattr(pipeline, "PASSES", (*pipeline.PASSES, widen))
    with pytest.raises(VerificationError, match=r"(?s)float32\[2\] is now float64\[2\].*'widen'"):
        pipeline.compile_program(program_of(-tensor(2)), Capabilities())
