"""Simplification: the algebraic and layout rewrites, and common subexpression elimination.

%1 = mul %0 (broadcast 1.0)
%2 = exp %1                   becomes    %1 = exp %0
%3 = exp %0                              %2 = add %1 %1
%4 = add %2 %3
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff.compiler.passes.algebraic import ALGEBRAIC
from samediff.compiler.passes.invariant_carries import INVARIANT_CARRIES
from samediff.compiler.passes.layout import LAYOUT
from samediff.compiler.passes.rewriting import RewriteSet, apply_rewrites
from samediff.ir.value import Value

_STANDARD = RewriteSet(INVARIANT_CARRIES, ALGEBRAIC, LAYOUT)


def simplify(outputs: Sequence[Value], *further: RewriteSet) -> list[Value]:
    """Equivalent outputs. A pass may add `further` rewrites, which are tried after the usual."""
    return apply_rewrites(outputs, _STANDARD, *further)
