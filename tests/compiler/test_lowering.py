"""Fusion and lowering, from the primitive IR to the text of the loop IR."""

import numpy as np
from ir_text import lines, program_of, tensor

import samediff
from samediff import primitives as p
from samediff.compiler.capabilities import Capabilities
from samediff.compiler.loop_ir.printer import format_schedule
from samediff.compiler.pipeline import PASSES, compile_program


def lowered(*outputs, **capabilities):
    schedule = compile_program(program_of(*outputs), Capabilities(**capabilities))
    return format_schedule(schedule).splitlines()


def test_elementwise_work_becomes_one_loop():
    x = tensor(5, 7)
    assert lowered(-(x * x)) == lines("""
        step 0: loop [35]
          for i1 < 35
            %0: float32 = load feed0[i1]
            %1: float32 = mul %0 %0
            %2: float32 = neg %1
            out0[i1] = %2
    """)


def test_a_view_becomes_index_arithmetic():
    assert lowered(-p.narrow(tensor(50), 0, 3, 20, 2)) == lines("""
        step 0: loop [20]
          for i0 < 20
            %0: float32 = load feed0[i0 * 2 + 3]
            %1: float32 = neg %0
            out0[i0] = %1
    """)


def test_a_reduction_inlines_its_operand():
    assert lowered(p.reduce("max", -tensor(20, 100), [1])) == lines("""
        step 0: loop [20] reducing [100]
          for i0 < 20
            for i1 < 100
              %0: float32 = load feed0[i0 * 100 + i1]
              %1: float32 = neg %0
              %2: float32 = reduce max %1
            out0[i0] = %2
    """)


def test_work_on_a_product_becomes_its_epilogue_where_the_back_end_has_those():
    y = -p.matmul(tensor(20, 30), tensor(30, 40))
    assert lowered(y) == lines("""
        step 0: matmul [20, 40] over 30
          for i0 < 20, i1 < 40
            product = sum of feed0[k4 * 30 + k3] * feed1[k3 * 40 + i1] with M: k4; K: k3
            %0: float32 = neg product
            out0[i0 * 40 + i1] = %0
    """)
    steps = [x for x in lowered(y, matmul_epilogues=False) if x.startswith("step")]
    assert steps == ["step 0: matmul [20, 40] over 30", "step 1: loop [800]"]


def test_one_switch_dumps_every_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_DUMP_DIR", str(tmp_path))
    sd = samediff.SameDiff()
    x = sd.placeholder("x", "float32", (6, 6))
    sd.function([x], x @ x @ x, backend="cpu")(np.eye(6, dtype="float32"))
    dumps = {path.stem[3:]: path.read_text() for path in sorted(tmp_path.glob("program-1/*"))}
    assert list(dumps) == ["traced", *(x.name for x in PASSES), "fusion", "loop-ir", "memory"]
    assert "temp0[i0 * 6 + i1] = product" in dumps["loop-ir"]
    assert "temp0: float32[36] in slot 0" in dumps["memory"]
