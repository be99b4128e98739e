"""Finds attention, however it is spelled, and computes it a few rows of one head at a time.

The scores, and all that is made of them, then stay in the cache and take memory that is linear in
the length. A gradient finds them again from the queries and the keys.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from samediff import primitives as p
from samediff.compiler import maths
from samediff.compiler.batches import merges_batch, with_fine_batches
from samediff.compiler.nests import NEST, Cut, Share
from samediff.compiler.rewrites import can_raise, stretch
from samediff.compiler.views import is_affine, moves_lanes
from samediff.core.sizes import Shape
from samediff.primitives.regions import Label, Region, control, result
from samediff.primitives.value import Renew, Value, rebuild, values_behind

# A plain matrix with fewer columns is more likely a layer's output, and is small anyway.
_MIN_UNBATCHED_KEYS = 1024
# A longer chain of ops behind a mask is computed once, outside. This bounds a recursion too.
_MAX_MASK_DEPTH = 32
_ROWS, _COLUMNS = -2, -1

# None stands for the program's caller.
Users = Mapping[Value, list[Value | None]]


@dataclass
class _Scores:
    """The values of shape (batch..., queries, keys), or their rows' totals, around one softmax."""

    shape: Shape
    members: set[Value] = field(default_factory=set)
    # The products that read members, and through which alone anything is seen of those.
    exits: set[Value] = field(default_factory=set)


def with_nests(outputs: Sequence[Value]) -> list[Value]:
    order = values_behind(outputs)
    nests = _find_nests(order, outputs)
    if any(map(merges_batch, order)) and any(x.primitive is p.exp.primitive for x in order):
        finer = with_fine_batches(outputs)
        finer_order = values_behind(finer)
        if len(more := _find_nests(finer_order, finer)) > len(nests):
            outputs, order, nests = finer, finer_order, more
    if not nests and not any("regions" in x.attributes for x in order):
        return list(outputs)

    def remake(value: Value, renew: Renew) -> Value:
        if value in nests:
            return nests[value].result_for(value, renew)
        made = value.with_inputs(renew(value.inputs))
        if regions := value.attributes.get("regions"):
            nested = tuple(region.after(with_nests) for region in regions)
            made.attributes = {**value.attributes, "regions": nested}
        return made

    return rebuild(order, outputs, remake)


def _find_nests(order: Sequence[Value], outputs: Sequence[Value]) -> dict[Value, _Nest]:
    users: defaultdict[Value, list[Value | None]] = defaultdict(list, {x: [None] for x in outputs})
    # Matmuls, and what is made of them element by element.
    products: set[Value] = set()
    for value in order:
        for x in dict.fromkeys(value.inputs):
            users[x].append(value)
        is_batched = value.primitive is p.MATMUL and value.inputs[1].ndim == value.ndim
        if is_batched or (value.primitive.role == "elementwise" and products & set(value.inputs)):
            products.add(value)
    nests: dict[Value, _Nest] = {}
    seen: set[Value] = set()
    for value in order:
        if value.primitive is p.exp.primitive and value in products and value not in seen:
            scores = _scores_around(value, users, products, seen)
            if scores and scores.exits.isdisjoint(nests):
                nests |= _nests_for(scores, users)
    return nests


def _scores_around(
    start: Value, users: Users, products: set[Value], seen: set[Value]
) -> _Scores | None:
    scores, keys = _Scores(start.shape), start.shape[-1]
    if start.ndim == 2 and isinstance(keys, int) and keys < _MIN_UNBATCHED_KEYS:
        return None
    pending = [start]
    while pending:
        value = pending.pop()
        if value in scores.members:
            continue
        # An earlier search came this way and failed, so no value is searched twice.
        if value in seen or not (
            value.primitive is p.MATMUL or _keeps_rows_apart(value, start.shape)
        ):
            return None
        scores.members.add(value)
        seen.add(value)
        if value.primitive is not p.MATMUL:
            pending += [x for x in value.inputs if x in products and x.shape == start.shape]
        for user in users[value]:
            if user is None:
                return None
            if user.primitive is p.MATMUL:
                scores.exits.add(user)
            else:
                pending.append(user)
    sums = any(x.primitive is p.REDUCE for x in scores.members)
    is_closed = all(sum(x in scores.members for x in e.inputs) == 1 for e in scores.exits)
    is_batched = all(x.ndim == start.ndim for e in scores.exits for x in e.inputs)
    return (
        scores if sums and is_closed and is_batched and not scores.exits & scores.members else None
    )


def _keeps_rows_apart(value: Value, shape: Shape) -> bool:
    if _is_swap(value):
        return value.inputs[0].shape == shape
    if any(_is_swap(x) for x in value.inputs) or value.shape not in (shape, (*shape[:-1], 1)):
        return False
    if value.primitive is p.REDUCE:
        return bool(value.attributes["axes"] == (value.ndim - 1,))
    return value.primitive is p.BROADCAST or _is_plain(value)


def _is_plain(value: Value) -> bool:
    is_native = value.primitive.role == "elementwise" and maths.covers(value.primitive)
    return is_native and not can_raise(value)


def _is_swap(value: Value) -> bool:
    swapped = (*range(value.ndim - 2), value.ndim - 1, value.ndim - 2)
    return value.primitive is p.TRANSPOSE and value.attributes["axes"] == swapped


def _nests_for(scores: _Scores, users: Users) -> dict[Value, _Nest]:
    """Exits share a nest if all that they read exists before the first of them."""
    found: dict[Value, _Nest] = {}
    nest = None
    for product in sorted(scores.exits, key=lambda x: x.serial):
        (user, *others), whole, alone = users[product], product, _Nest(scores, product.serial)
        # Reordering the result's rows is left to the store.
        if user is not None and not others and user.primitive is p.TRANSPOSE:
            whole = product if moves_lanes(user) else user
        alone.add(product, whole)
        if nest is None or any(x.serial >= nest.start for x in alone.parameters):
            nest = alone
        else:
            nest.add(product, whole)
        found[whole] = nest
    return found


class _Nest:
    """Rebuilds values for the share of the work that one unit of a nest does."""

    def __init__(self, scores: _Scores, start: int) -> None:
        self._scores, self.start = scores, start
        self._cut = Cut.over(scores.shape[:-1])
        self.parameters: dict[Value, Value] = {}
        self._parts: dict[tuple[Value, int | None], Value] = {}
        self._labels: dict[Value, Label] = {}
        self._results: dict[Label, Value] = {}
        self._shares: dict[Label, Share] = {}
        self._control: Value | None = None

    def add(self, product: Value, whole: Value) -> None:
        a, b = product.inputs
        is_left = a in self._scores.members
        own = _COLUMNS if _is_swap(a if is_left else b) else _ROWS
        # Where the cut runs along the depth, a unit gives one term of the result.
        axis = own if is_left == (own == _ROWS) else None
        cuts = {_ROWS: (_ROWS, None), _COLUMNS: (None, _COLUMNS), None: (_COLUMNS, _ROWS)}[axis]
        label = self._labels[whole] = ("value", len(self._labels))
        self._results[label] = self._remade(product, list(map(self._part, (a, b), cuts)), axis)
        order = tuple(range(whole.ndim)) if whole is product else whole.attributes["axes"]
        starts = self._cut.starts(product.shape, axis)
        self._shares[label] = Share(starts, order, whole.shape, is_term=axis is None)

    def result_for(self, whole: Value, renew: Renew) -> Value:
        if self._control is None:
            labels = {x: ("outer", number) for number, x in enumerate(self.parameters)}
            region = Region({labels[x]: y for x, y in self.parameters.items()}, self._results)
            inputs = dict(zip(labels.values(), renew(labels), strict=True))
            shares = tuple(self._shares.items())
            self._control = control(NEST, inputs, [region], cut=self._cut, shares=shares)
        made = result(self._control, self._labels[whole], whole.dtype, whole.shape)
        made.blame = self._control.blame = whole.blame
        return made

    def _part(self, value: Value, axis: int | None, depth: int = 0) -> Value:
        """One matrix of `value`, cut along `axis`."""
        if (value, axis) not in self._parts:
            if value in self._scores.members:
                pending = values_behind([value], since=min(x.serial for x in self._scores.members))
                for x in (x for x in pending if x in self._scores.members):
                    self._add_member(x)
            else:
                self._parts[value, axis] = self._outside_part(value, axis, depth + 1)
        return self._parts[value, axis]

    def _add_member(self, value: Value) -> None:
        axis = _COLUMNS if _is_swap(value) else _ROWS
        if (value, axis) not in self._parts:
            cuts = (_ROWS, None) if value.primitive is p.MATMUL else [_ROWS] * len(value.inputs)
            inputs = list(map(self._part, value.inputs, cuts))
            self._parts[value, axis] = self._remade(value, inputs, axis)

    def _outside_part(self, value: Value, axis: int | None, depth: int) -> Value:
        shape = self._cut.shape(value.shape, axis)
        if value.primitive is p.BROADCAST:
            return stretch(self._part(value.inputs[0], axis, depth), shape)
        # Masks and dropout are made on the spot too, unless that repeats costly work for each head.
        is_square = axis == _ROWS and value.shape[-2:] == self._scores.shape[-2:]
        is_cheap = value.shape == self._scores.shape or maths.is_simple(value.primitive)
        if is_square and is_cheap and _is_plain(value) and depth < _MAX_MASK_DEPTH:
            return self._remade(value, [self._part(x, axis, depth) for x in value.inputs], axis)
        starts = self._cut.starts(value.shape, axis)
        return p.strided(self._whole(value), starts, [1] * value.ndim, shape)

    def _whole(self, value: Value) -> Value:
        """The same views, of a parameter that stands for what is in memory."""
        if value.primitive.role == "source" and value.primitive is not p.PARAMETER:
            return value
        if value.primitive.role != "view":
            return self._parameter(value)
        needs_memory = value.primitive is p.RESHAPE and not is_affine(value)
        return value.with_inputs(
            [(self._parameter if needs_memory else self._whole)(*value.inputs)]
        )

    def _parameter(self, value: Value) -> Value:
        return self.parameters.setdefault(value, p.parameter(value.dtype, value.shape))

    def _remade(self, value: Value, inputs: Sequence[Value], axis: int | None) -> Value:
        made = value.with_inputs(inputs)
        made.shape = self._cut.shape(value.shape, axis)
        if value.primitive is p.BROADCAST:
            made.attributes = {"shape": made.shape}
        return made
