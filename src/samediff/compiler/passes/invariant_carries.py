"""A carry that a loop does not change becomes a captured value.

    h, w = scan(lambda h, w: (h @ w, w))    becomes    h = scan(lambda h: h @ w)

It is then not copied, and a matmul packs it once. The loop's VJP makes the same distinction.
"""

from __future__ import annotations

from samediff.compiler.passes.rewriting import RewriteSet
from samediff.ir.regions import RESULT, inputs_of
from samediff.ir.size_statements import has_guards
from samediff.ir.value import Label, Region, Value, parameter
from samediff.primitives.control_flow import SCAN, WHILE
from samediff.primitives.in_place import unchanged_carries

INVARIANT_CARRIES = RewriteSet()


def _captured(carry: Label) -> Label:
    """Negative, since the values that were captured from the start are numbered from 0."""
    return "outer", -1 - carry[1]


@INVARIANT_CARRIES.on(WHILE, SCAN)
def capture_unchanged_carries(loop: Value) -> Value | None:
    """loop(carry=x) = loop(outer=x), if the step hands that carry on."""
    inputs, resized = inputs_of(loop), loop.attributes.get("resized", ())
    unchanged = (x for x in unchanged_carries(loop.regions[-1]) if x not in resized)
    renamed = {x: _captured(x) for x in unchanged if _captured(x) not in inputs}
    if not renamed:
        return None
    # A carry may be unchanged only as long as a guard in the loop holds. It then goes on passing
    # through, so that its final value still waits for the loop's checks.
    kept = {x: inputs[x] for x in renamed} if has_guards(loop) else {}

    def with_captures(region: Region) -> Region:
        passed = {label: parameter(x.dtype, x.shape) for label, x in kept.items()}
        parameters = {renamed.get(label, label): x for label, x in region.parameters.items()}
        results = {
            label: passed.get(label, x)
            for label, x in region.results.items()
            if label in passed or label not in renamed
        }
        return Region(parameters | passed, results)

    inputs = {renamed.get(label, label): x for label, x in inputs.items()} | kept
    better = loop.with_regions(map(with_captures, loop.regions))
    better.inputs = tuple(inputs.values())
    better.attributes = {**better.attributes, "labels": tuple(inputs)}
    return better


@INVARIANT_CARRIES.on(RESULT)
def forward_unchanged_carry(value: Value) -> Value | None:
    """The final value of such a carry is its first."""
    label, inputs = value.attributes["label"], inputs_of(value.inputs[0])
    return inputs.get(_captured(label)) if label[0] == "carry" and label not in inputs else None
