"""Lowers the forward pass of attention to one kernel, which takes the keys a block at a time.

That is the online softmax of FlashAttention (Dao et al., 2022). It needs a region of this form:

    scores = f(q @ k)                        any elementwise f: scales, masks, biases, caps
    powers = exp(scores - max(scores))
    result = g(powers, sum(powers)) @ v      g only scales and zeroes

What g does to whole rows, such as dividing by the sum, is done to the result instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from samediff import primitives as p
from samediff.compiler.fusion.roots import is_inlinable, is_program_input
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index
from samediff.compiler.loop_ir.indexing import Position, is_affine, loop_sizes, position_in
from samediff.compiler.loop_ir.steps import Axis, Provenance, Step, Store, loads, store_expressions
from samediff.compiler.lowering.elements import Lowering
from samediff.compiler.passes.algebraic import splat_constant
from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS
from samediff.ir.regions import values_between
from samediff.ir.value import Value, toposort
from samediff.primitives.compiler_only import CONTRACT, Tiling
from samediff.primitives.views import under_reshapes
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

# Bounds the size of the kernel, and the depth of the recursion that builds its expressions.
_MAX_VALUES = 200
# The operands in which each primitive is monotone.
_MONOTONE_IN = {
    **dict.fromkeys(("add", "sub", "mul", "maximum", "minimum"), (0, 1)),
    **dict.fromkeys(("div", "neg", "tanh", "cast"), (0,)),
    "select": (1, 2),
}


@dataclass(frozen=True, eq=False)
class OnlineSoftmaxKernel(Step):
    """Attention for one tile of rows. The back end supplies the expressions that have no detail."""

    rows: Axis
    keys: Axis
    features: Axis
    outputs: Axis
    query: Expr
    key: Expr
    value: Expr
    # `product` is query @ key, and `score` is a function of it.
    product: Expr
    score: Expr
    # `power` is exp(score - peak), and `weight` is a function of it.
    power: Expr
    weight: Expr
    # The largest score that is not NaN, and the sums of `power`, `weight * value` and `0 * value`.
    peak: Expr
    total: Expr
    weighted: Expr
    zero: Expr
    # For each row and output, and for each row.
    stores: Sequence[Store]
    row_stores: Sequence[Store]
    # Whether there is a mask, and `score` is monotone, so that bounds show which keys it hides.
    skips_keys: bool
    # The key at which a causal mask would end the first row.
    diagonal: Size
    scratch: Buffer | None = None

    def accesses(self) -> list[Access]:
        stores = [*self.stores, *self.row_stores]
        read = [self.query, self.key, self.value, self.score, self.weight]
        own = [Access(self.scratch, Index())] if self.scratch else []
        return [*loads([*read, *store_expressions(stores)]), *(x.access for x in stores), *own]

    def written(self) -> list[Buffer]:
        return [store.access.buffer for store in (*self.stores, *self.row_stores)]

    def describe(self) -> str:
        return f"online softmax [{self.rows.size}, {self.outputs.size}] over {self.keys.size}"


@dataclass(frozen=True)
class _Softmax:
    product: Value
    # The product times or over a constant, which is applied to the queries; or else the product.
    scaled: Value
    score: Value
    peak: Value
    power: Value
    total: Value
    # The second matmul.
    result: Value


def online_softmax_kernel(
    ops: Provenance,
    tiling: Tiling,
    given: Mapping[Value, Buffer],
    destinations: Sequence[tuple[Value, Callable[[Position], Access]]],
) -> OnlineSoftmaxKernel | None:
    """The kernel that stores each of these results of a region, or None if it has another form."""
    results = [x for x, _ in destinations]
    order = toposort(results)
    if len(order) > _MAX_VALUES or not all(_can_lower(x, given) for x in order):
        return None
    softmax = _find_softmax(order)
    if softmax is None or results.count(softmax.result) != 1 or 1 in softmax.score.shape[-2:]:
        return None
    return _KernelBuilder(softmax, given, results).build(ops, tiling, destinations)


def _can_lower(value: Value, given: Mapping[Value, Buffer]) -> bool:
    if is_program_input(value):
        return value in given
    if value.primitive is p.RESHAPE:
        return is_affine(value) or value.inputs[0] in given
    if value.primitive is CONTRACT:
        return value.dtype in (FLOAT32, FLOAT64)
    return value.primitive is p.REDUCE or is_inlinable(value)


def _find_softmax(order: Sequence[Value]) -> _Softmax | None:
    matmuls = [x for x in order if x.primitive is CONTRACT]
    reductions = [x for x in order if x.primitive is p.REDUCE]
    if len(matmuls) != 2 or [x.attributes["kind"] for x in reductions] != ["max", "sum"]:
        return None
    (product, result), (peak, total) = matmuls, reductions
    (score,), (power,) = peak.inputs, total.inputs
    if power.primitive is p.CAST and power.dtype == FLOAT64:
        (power,) = power.inputs
    if power.primitive is not p.exp.primitive or power.inputs[0].primitive is not p.sub.primitive:
        return None
    shifted, shift = power.inputs[0].inputs
    is_softmax = shifted is score and shift.primitive is p.BROADCAST and shift.inputs[0] is peak
    fits = product.shape == score.shape and product.dtype == score.dtype == result.dtype
    if not (is_softmax and fits):
        return None
    scaled, *others = (x for x in order if product in x.inputs)
    if others or not _is_scaled_down(scaled):
        scaled = product
    return _Softmax(product, scaled, score, peak, power, total, result)


def _is_scaled_down(x: Value) -> bool:
    """Whether it multiplies or divides by a constant, in a way that cannot overflow."""
    if x.primitive not in (p.mul.primitive, p.div.primitive):
        return False
    number = abs(splat_constant(x.inputs[1]) or 0)
    return bool(2**-16 < number <= 1 if x.primitive is p.mul.primitive else 1 <= number < 2**16)


def _position(value: Value, *axes: Axis) -> Position:
    """The position in a tile whose axes, but for those of size 1, are these loops."""
    return position_in(value.shape, tuple(axis.number for axis in axes if axis.size != 1))


def _has_loops(value: Value, *axes: Axis) -> bool:
    return loop_sizes(value.shape) == loop_sizes(tuple(axis.size for axis in axes))


class _KernelBuilder:
    def __init__(
        self, softmax: _Softmax, given: Mapping[Value, Buffer], results: Sequence[Value]
    ) -> None:
        self._softmax, dtype = softmax, softmax.score.dtype
        self._product, self._power, self._peak, self._total, self._weighted, self._zero = (
            Expr("state", dtype) for _ in range(6)
        )
        self._of_scores = values_between([softmax.product], results)
        features = sizes.product(softmax.product.inputs[1].shape[:-1])
        extents = *softmax.score.shape[-2:], features, softmax.result.shape[-1]
        self._rows, self._keys, self._features, self._outputs = map(Axis, range(4), extents)
        self._has_keys = ir.index_value(Index(self._keys.size)) > 0
        # The back end shifts a fully masked row by 0, where the program gets NaN from inf - inf.
        self._is_masked = self._peak.equals(-math.inf) & self._has_keys
        saw_nan = self._total.is_nan() & (self._peak < math.inf)
        self._supplied = {
            softmax.scaled: self._product,
            softmax.peak: ir.select(saw_nan, math.nan, self._peak),
            softmax.total: ir.select(self._is_masked, math.nan, self._total).to(
                softmax.total.dtype
            ),
        }
        self._lowering = Lowering(
            self._supplied,
            lambda x, index: ir.load(Access(given[x], index)) if x in given else self._supplied[x],
        )
        self._keeps_zeros = True

    def build(
        self,
        ops: Provenance,
        tiling: Tiling,
        destinations: Sequence[tuple[Value, Callable[[Position], Access]]],
    ) -> OnlineSoftmaxKernel | None:
        softmax, rows, keys = self._softmax, self._rows, self._keys
        (query, key), (weights, value) = softmax.product.inputs, softmax.result.inputs
        operands = (
            (query, rows, self._features),
            (key, self._features, keys),
            (value, keys, self._outputs),
        )
        parts = self._weight_and_result(under_reshapes(weights))
        if parts is None or not all(
            _has_loops(*x) and x[0] not in self._of_scores for x in operands
        ):
            return None
        weight, result = parts
        stores, row_stores = [], []
        for x, place in destinations:
            if x is softmax.result:
                element = ir.select(self._has_keys, result, 0)
                stores.append(Store(place(_position(x, rows, self._outputs)), element))
            elif softmax.result in toposort([x]) or not self._is_per_row(self._element(x)):
                return None
            else:
                row_stores.append(Store(place(_position(x, rows)), self._element(x)))
        score = self._element(softmax.score)
        q, k, v = (self._lowering.element(x[0], _position(*x)) for x in operands)
        if softmax.scaled is not softmax.product:
            factor = self._element(softmax.scaled.inputs[1])
            q = ir.operation(softmax.scaled.primitive.name, q, factor)
        return OnlineSoftmaxKernel(
            ops,
            rows,
            keys,
            self._features,
            self._outputs,
            *(q, k, v),
            *(self._product, score, self._power, weight),
            *(self._peak, self._total, self._weighted, self._zero),
            stores,
            row_stores,
            skips_keys=self._keeps_zeros and self._is_monotone() and _has_stride(score, keys),
            diagonal=tiling.positions[-1].size + keys.size - tiling.extents[-1],
        )

    def _element(self, x: Value) -> Expr:
        """An element of a tensor of scores, or of one with a number for each row."""
        return self._lowering.element(x, _position(x, self._rows, self._keys))

    def _is_per_row(self, x: Expr) -> bool:
        return not _has_stride(x, self._keys) and self._product not in ir.postorder([x])

    def _weight_and_result(self, x: Value) -> tuple[Expr, Expr] | None:
        """Splits `x @ v` into what is done to each power, and what can wait for the result."""
        if x is self._softmax.power:
            return self._power, ir.select(self._is_masked, math.nan, self._weighted)
        if x.primitive is p.SELECT:
            return self._zeroed(*x.inputs)
        if x.primitive not in (p.mul.primitive, p.div.primitive):
            return None
        scaled, other = x.inputs
        if x.primitive is p.mul.primitive and not self._is_of_powers(scaled):
            scaled, other = other, scaled
        parts = self._weight_and_result(scaled)
        if parts is None:
            return None
        (weight, result), factor = parts, self._element(other)
        if self._is_per_row(factor):
            return weight, ir.operation(x.primitive.name, result, factor)
        if other in self._of_scores:
            return None
        self._keeps_zeros = False
        return ir.operation(x.primitive.name, weight, factor), result

    def _is_of_powers(self, x: Value) -> bool:
        return x in self._of_scores and not self._is_per_row(self._element(x))

    def _zeroed(self, condition: Value, first: Value, second: Value) -> tuple[Expr, Expr] | None:
        keeps_first = splat_constant(second) == 0
        kept, zeros = (first, second) if keeps_first else (second, first)
        parts = self._weight_and_result(kept) if splat_constant(zeros) == 0 else None
        if parts is None:
            return None
        (weight, result), truth = parts, self._condition(condition, kept)
        is_kept = truth if keeps_first else ~truth
        if self._is_per_row(is_kept):
            return weight, ir.select(is_kept, result, self._zero)
        return None if condition in self._of_scores else (ir.select(is_kept, weight, 0), result)

    def _condition(self, condition: Value, tested: Value) -> Expr:
        """PyTorch tests each weight for NaN. That is a test of the row's total."""
        softmax = self._softmax
        is_negated = condition.primitive.name == "not"
        test = condition.inputs[0] if is_negated else condition
        tests_nan = test.primitive is p.equal.primitive and test.inputs == (tested, tested)
        if tests_nan and _is_normalised(tested, softmax):
            is_nan = self._supplied[softmax.total].is_nan()
            return is_nan if is_negated else ~is_nan
        return self._element(condition)

    def _is_monotone(self) -> bool:
        x = self._softmax.score
        while x is not self._softmax.scaled:
            places = [i for i, each in enumerate(x.inputs) if each in self._of_scores]
            allowed = _MONOTONE_IN.get(x.primitive.name, ())
            if len(places) != 1 or places[0] not in allowed or x.dtype not in FLOATS:
                return False
            x = x.inputs[places[0]]
        return True


def _is_normalised(x: Value, softmax: _Softmax) -> bool:
    """Whether x is power / total or power * (1 / total)."""
    if x.inputs[:1] != (softmax.power,) or x.inputs[-1].primitive is not p.BROADCAST:
        return False
    (factor,) = x.inputs[-1].inputs
    if x.primitive is p.mul.primitive and factor.primitive is p.div.primitive:
        return splat_constant(factor.inputs[0]) == 1 and factor.inputs[1] is softmax.total
    return x.primitive is p.div.primitive and factor is softmax.total


def _has_stride(root: Expr, axis: Axis) -> bool:
    """Whether any load or index in the expression moves along the axis."""
    used = (x for x in ir.postorder([root]) if x.op in ("load", "index"))
    return any(
        (x.detail.index if x.op == "load" else x.detail).stride(axis.number) != 0 for x in used
    )
