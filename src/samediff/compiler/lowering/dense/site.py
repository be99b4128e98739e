"""What a lowering to dense kernels is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from samediff.compiler.loop_ir.expr import Access
from samediff.ir.value import Value


class Site(NamedTuple):
    """A value, with the starts of its operands' buffers and of its own."""

    value: Value
    inputs: Sequence[Access]
    output: Access
    # The uses of its primitive in the program's loops, where a host step costs the most.
    looped: Sequence[Value]
