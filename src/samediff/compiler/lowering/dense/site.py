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
    # In a loop, a return to Python is paid for in every iteration.
    is_in_loop: bool
