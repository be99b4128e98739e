"""`vmap` on primitives: applies a function of one example to each row of its operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import INT64, UINT64
from samediff.ir.regions import Tracer, instantiate, labelled, of_kind
from samediff.ir.size_statements import bound_symbols
from samediff.ir.traversal import walk
from samediff.ir.value import Gradients, Labelled, Region, Value
from samediff.primitives.control_flow import INDEX
from samediff.primitives.loops import labelled_scan
from samediff.primitives.markers import UsersRule
from samediff.primitives.randomness import in_iteration, reserve_key
from samediff.primitives.views import under_views
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size, Symbol
from samediff.transforms.batching.vectorising import SizesDifferError, Vectoriser

# From an example's index and its row of each operand, to its results.
Body: TypeAlias = Callable[[Value, list[Value]], Sequence[Value]]

# The largest temporary array that a chunk may need, unless one example's is larger.
CHUNK_BYTES = 1 << 24


def vmap(
    body: Body, operands: Sequence[Value], count: Size, *, in_chunks: bool = False
) -> list[Value]:
    """The results of `count` examples, stacked. Each example makes its own random draws.

    If a size within the body depends on an example's data, the examples run one after another.
    """
    tracer, key = Tracer(), reserve_key()
    slices = labelled("slice", (p.respell(x, (count, *x.shape[1:])) for x in operands))

    def build(parameters: Labelled) -> Labelled:
        with in_iteration(key, lambda: p.cast(parameters[INDEX], UINT64)):
            return labelled("row", body(parameters[INDEX], [parameters[x] for x in slices]))

    types = {label: (x.dtype, x.shape[1:]) for label, x in slices.items()}
    region = tracer.trace({INDEX: (INT64, ()), **types}, build)
    try:
        whole = _vectorised(region, count)
    except SizesDifferError:
        rows = labelled_scan(lambda x: instantiate(region, tracer.outer | x), slices, count, False)
        return list(rows.values())
    if in_chunks and (chunk := _chunk_length(region, count)) is not None:
        return _in_chunks(region, tracer.outer, slices, count, chunk)
    return list(instantiate(whole, tracer.outer | slices | {INDEX: p.iota(count)}).values())


def _vectorised(region: Region, count: Size) -> Region:
    mapped = [INDEX, *of_kind("slice", region.parameters)]
    found = Vectoriser(count, _vectorise_custom_vjp).region(region, mapped)
    return found.with_mapped(of_kind("row", region.results), count)


def _chunk_length(region: Region, count: Size) -> Size | None:
    """How many examples fit `CHUNK_BYTES`. None if all do, as far as their sizes are known."""
    env = shape_env.compiling_env()
    if env is None or sizes.when_known(count) == "per iteration":
        return None
    # Only the mapped values have this symbol in their shapes.
    examples = Symbol("examples")
    results = list(_vectorised(region, examples.size).results.values())
    kept = set(map(under_views, results))
    temporaries = {
        x.size * x.dtype.itemsize
        for x in walk(results)
        if x.primitive.role not in ("source", "view") and x not in kept
    }
    each = [
        sizes.substitute(n, {examples: 1}) for n in temporaries if examples in sizes.symbols_in(n)
    ]
    local = bound_symbols(walk(results))
    known = [
        n
        for n in each
        if sizes.when_known(n) != "per iteration" and not sizes.symbols_in(n) & local
    ]
    largest = max(known, key=env.value_of, default=0)
    if guards.at_most(count * largest, CHUNK_BYTES):
        return None
    # Chunks of equal length, so that the last repeats few examples.
    most = sizes.maximum(CHUNK_BYTES // sizes.maximum(largest, 1), 1)
    return sizes.maximum(sizes.ceil_div(count, sizes.maximum(sizes.ceil_div(count, most), 1)), 1)


def _in_chunks(
    region: Region, outer: Labelled, slices: Labelled, count: Size, chunk: Size
) -> list[Value]:
    vectorised, chunks = _vectorised(region, chunk), sizes.ceil_div(count, chunk)

    def step(parameters: Labelled) -> Labelled:
        indices = parameters[INDEX] * p.from_sizes(chunk) + p.iota(chunk)
        indices = p.minimum(indices, p.from_sizes(count - 1))
        rows = {label: p.gather(x, indices, 0) for label, x in slices.items()}
        return instantiate(vectorised, outer | rows | {INDEX: indices})

    stacks = labelled_scan(step, {}, chunks, False).values()
    return [p.narrow(p.respell(x, (chunks * chunk, *x.shape[2:])), 0, 0, count) for x in stacks]


def _vectorise_custom_vjp(
    value: Value, count: Size, mapped: Sequence[bool], result: Value, *inputs: Value
) -> Value:
    rule = functools.partial(_mapped_rule, value.attributes["rule"], tuple(mapped[1:]))
    is_users = isinstance(value.attributes["rule"], UsersRule)
    result = result if mapped[0] else p.repeated(result, count)
    return p.custom_vjp(result, inputs, UsersRule(rule) if is_users else rule)


def _mapped_rule(
    rule: Callable[..., Gradients], mapped: Sequence[bool], grad: Value, out: Value, *inputs: Value
) -> Gradients:
    """Applies the rule to each example. An input that they share gets the sum of its cotangents."""
    given: list[int] = []

    def body(index: Value, rows: list[Value]) -> list[Value]:
        own = iter(rows[2:])
        operands = [next(own) if is_own else x for x, is_own in zip(inputs, mapped, strict=True)]
        found = {i: x for i, x in enumerate(rule(*rows[:2], *operands)) if x is not None}
        given[:] = found
        return list(found.values())

    scanned = [grad, out, *(x for x, is_own in zip(inputs, mapped, strict=True) if is_own)]
    stacks = vmap(body, scanned, out.shape[0])
    cotangents: list[Value | None] = [None] * len(inputs)
    for i, x in zip(given, stacks, strict=True):
        cotangents[i] = p.respell(x if mapped[i] else p.reduce("sum", x, [0]), inputs[i].shape)
    return cotangents
