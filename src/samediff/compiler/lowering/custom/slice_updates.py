"""Lowers a slice update: start from the base, then store the update at its offsets."""

from __future__ import annotations

from samediff import primitives as p
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.custom.store_builder import CustomLowering, StoreBuilder
from samediff.ir.value import Primitive, Value


def _update_slice(root: Value, builder: StoreBuilder) -> list[Step]:
    base, update = root.inputs
    part = builder.store_parts([(update, root.attributes["starts"])], root.attributes["steps"])
    return [*builder.start_from(base), part]


LOWERINGS: dict[Primitive, CustomLowering] = {p.UPDATE_SLICE: _update_slice}
