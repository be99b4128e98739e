"""A carry that a loop does not change becomes a captured value.

    h, w = scan(lambda h, w: (h @ w, w))    becomes    h = scan(lambda h: h @ w)

It is then not copied, and a matmul packs it once. The loop's VJP makes the same distinction.
"""

from __future__ import annotations

from samediff.compiler.passes.rewriting import RewriteSet
from samediff.ir.regions import RESULT, inputs_of
from samediff.ir.value import Label, Region, Value
from samediff.primitives.control_flow import SCAN, WHILE
from samediff.primitives.in_place import unchanged_carries

INVARIANT_CARRIES = RewriteSet()


def _captured(carry: Label) -> Label:
    """Negative, since the values that were captured from the start are numbered from 0."""
    return "outer", -1 - carry[1]


@INVARIANT_CARRIES.on(WHILE, SCAN)
def capture_unchanged_carries(loop: Value) -> Value | None:
    """loop(carry=x) = loop(outer=x), if the step hands that carry on."""
    resized = loop.attributes.get("resized", ())
    renamed = {x: _captured(x) for x in unchanged_carries(loop.regions[-1]) if x not in resized}
    if not renamed:
        return None
    better = loop.with_regions(
        Region(
            {renamed.get(label, label): x for label, x in region.parameters.items()},
            {label: x for label, x in region.results.items() if label not in renamed},
        )
        for region in loop.regions
    )
    labels = tuple(renamed.get(label, label) for label in loop.attributes["labels"])
    better.attributes = {**better.attributes, "labels": labels}
    return better


@INVARIANT_CARRIES.on(RESULT)
def forward_unchanged_carry(value: Value) -> Value | None:
    """The final value of such a carry is its first."""
    label = value.attributes["label"]
    return inputs_of(value.inputs[0]).get(_captured(label)) if label[0] == "carry" else None
