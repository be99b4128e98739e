"""Checks that a primitive graph is well formed, so that a faulty pass is caught where it ran.

Passes build values directly, past the type rules. The verifier checks again what lowering relies
on. Two symbolic sizes count as equal if they can be, since a guard may have said so.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from samediff.core.dtypes import BOOL
from samediff.ir.printer import Printer, format_type
from samediff.ir.program import Program
from samediff.ir.value import Value, toposort
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, SymbolicSize


class VerificationError(AssertionError):
    """The IR is malformed. That is a fault of the compiler, and never of the user's graph."""


def verify(program: Program, *, like: Program | None = None) -> None:
    """Raise unless the program is well formed, and has the result types of `like`."""
    _verify_graph(program.outputs, {*program.feeds, *program.stored})
    if like is not None:
        if len(program.results) != len(like.results):
            raise VerificationError(f"{len(like.results)} results became {len(program.results)}")
        for old, new in zip(like.results, program.results, strict=True):
            if not _same_type(old, new):
                raise VerificationError(f"a result of {format_type(old)} is now {format_type(new)}")


def _verify_graph(outputs: Iterable[Value], parameters: Collection[Value]) -> None:
    for value in toposort(outputs):
        if fault := _fault(value, parameters):
            printer = Printer()
            lines = [printer.line(x) for x in (*value.inputs, value)]
            raise VerificationError("\n  ".join([f"{value.primitive.name}: {fault}", *lines]))
        for region in value.regions:
            _verify_graph(region.results.values(), set(region.parameters.values()))


def _fault(value: Value, parameters: Collection[Value]) -> str | None:
    name, role = value.primitive.name, value.primitive.role
    if name == "parameter" and value not in parameters:
        return "it belongs to neither the program nor the region that reads it"
    if any(x.serial >= value.serial for x in value.inputs):
        return "an operand was made after it, so toposort would misplace it"
    if not all(type(n) is SymbolicSize or (type(n) is int and n >= 0) for n in value.shape):
        return "a size is neither symbolic nor a natural number"
    if not _same_shape(value.attributes.get("shape", value.shape), value.shape):
        return "its shape attribute is not its shape"
    if role == "view" and value.inputs[0].dtype != value.dtype:
        return "a view changes the dtype"
    if value.regions:
        return _control_fault(value)
    rule = _RULES.get(name, _is_elementwise if role == "elementwise" else None)
    return None if rule is None or rule(value, *value.inputs) else "its types do not fit"


def _control_fault(control: Value) -> str | None:
    labels = control.attributes["labels"]
    if len(labels) != len(control.inputs):
        return "it needs one label for each operand"
    operands = dict(zip(labels, control.inputs, strict=True))
    resized = control.attributes.get("resized", ())
    for region in control.regions:
        for label, parameter in region.parameters.items():
            if label[0] == "index" or label in resized:
                continue
            if label not in operands:
                return f"no operand has the label {label}"
            shape = operands[label].shape[label[0] == "slice" :]
            if operands[label].dtype != parameter.dtype or not _same_shape(shape, parameter.shape):
                return f"the operand {label} does not fit the region's parameter"
        for label, result in region.results.items():
            if (
                label[0] == "carry"
                and label not in resized
                and not _same_type(operands[label], result)
            ):
                return f"the loop changes the type of {label}"
    return None


def _same_shape(a: Sequence[sizes.Size], b: Shape) -> bool:
    gaps = (sizes.bounds(m - n) for m, n in zip(a, b, strict=False) if m != n)
    return len(a) == len(b) and all(low <= 0 <= high for low, high in gaps)


def _same_type(a: Value, b: Value) -> bool:
    return a.dtype == b.dtype and _same_shape(a.shape, b.shape)


def _is_elementwise(value: Value, *operands: Value) -> bool:
    """Broadcasting and promotion are explicit, so all operands have one shape and one dtype."""
    return len({x.dtype for x in operands}) == 1 and _all_of_shape(value, operands)


def _all_of_shape(value: Value, operands: Sequence[Value]) -> bool:
    return all(_same_shape(x.shape, value.shape) for x in operands)


def _is_select(value: Value, condition: Value, x: Value, y: Value) -> bool:
    is_typed = condition.dtype == BOOL and x.dtype == y.dtype == value.dtype
    return is_typed and _all_of_shape(value, (condition, x, y))


def _is_checked(value: Value, x: Value, valid: Value) -> bool:
    return _same_type(value, x) and valid.dtype == BOOL


def _is_broadcast(value: Value, x: Value) -> bool:
    pairs = zip(x.shape, value.shape, strict=False)
    return x.ndim == value.ndim and all(m == 1 or _same_shape([m], (n,)) for m, n in pairs)


def _is_transpose(value: Value, x: Value) -> bool:
    axes = value.attributes["axes"]
    is_order = sorted(axes) == list(range(x.ndim))
    return is_order and _same_shape([x.shape[axis] for axis in axes], value.shape)


def _is_reduce(value: Value, x: Value) -> bool:
    kept = [1 if axis in value.attributes["axes"] else n for axis, n in enumerate(x.shape)]
    return _same_shape(kept, value.shape)


def _is_matmul(value: Value, a: Value, b: Value) -> bool:
    if min(a.ndim, b.ndim) < 2 or not a.dtype == b.dtype == value.dtype:
        return False
    shape = (*a.shape[:-1], b.shape[-1])
    return _same_shape(a.shape[-1:], b.shape[-2:-1]) and _same_shape(shape, value.shape)


def _is_concat(value: Value, *parts: Value) -> bool:
    axis = value.attributes["axis"]
    total = sum(x.shape[axis] for x in parts)
    shapes = ((*x.shape[:axis], total, *x.shape[axis + 1 :]) for x in parts)
    is_typed = all(x.dtype == value.dtype for x in parts)
    return is_typed and all(_same_shape(shape, value.shape) for shape in shapes)


def _is_result(value: Value, control: Value) -> bool:
    label = value.attributes["label"]
    found = [region.results[label] for region in control.regions if label in region.results]
    # A while loop counts its own iterations.
    return all(x.dtype == value.dtype for x in found) and (bool(found) or label[0] == "count")


# By name, since the primitives are a layer above. Any other gets only the checks in `_fault`.
_RULES: dict[str, Callable[..., bool]] = {
    "select": _is_select,
    "checked": _is_checked,
    "quantize": lambda value, *operands: _all_of_shape(value, operands),
    "dequantize": lambda value, *operands: _all_of_shape(value, operands),
    "reshape": lambda value, x: _same_shape([x.size], (value.size,)),
    "broadcast": _is_broadcast,
    "transpose": _is_transpose,
    "reduce": _is_reduce,
    "matmul": _is_matmul,
    "concat": _is_concat,
    "result": _is_result,
}
