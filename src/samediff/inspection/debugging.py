"""NaN detection: each program is interpreted before it runs, and each op's results are checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from samediff import primitives as p
from samediff.backends.observers import pre_run_hook
from samediff.backends.reference.control_flow import Arrays
from samediff.backends.reference.executable import Interpreter
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.core.contexts import scoped_value
from samediff.core.dtypes import Array
from samediff.inspection.findings import NanError, NanFinding, ValueRange
from samediff.ir.program import Program
from samediff.ir.regions import inputs_of
from samediff.ir.value import Blame, Region, Value, toposort
from samediff.primitives.control_flow import COND, INDEX
from samediff.primitives.markers import IDENTITY
from samediff.shapes.sizes import Symbol

_MAX_PROGRAMS = 32


@contextmanager
def detect_nan(*, infinity: bool = False) -> Iterator[None]:
    """Check every call of a graph for NaN, within a `with` block.

    Each call is first run on the reference interpreter, so it is much slower.

    Args:
        infinity: Whether to reject infinity as well. Infinite constants, such as masks, are
            allowed.

    Raises:
        NanError: From a call within the block, in which an input or an op's result holds NaN.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> y = sd.math.sqrt(sd.placeholder("x", "float32"), name="y")
        >>> try:
        ...     with samediff.inspection.detect_nan():
        ...         sd.output({"x": [-1.0]})
        ... except samediff.inspection.NanError as error:
        ...     print(error.finding.name)
        y
    """
    # Keyed by the program's id, which cannot be reused while the entry holds the program.
    prepared: dict[int, tuple[Program, Interpreter, _OpBoundaries]] = {}

    def preview(program: Program, arrays: Sequence[Array], sizes: Mapping[Symbol, int]) -> None:
        if id(program) not in prepared:
            if len(prepared) >= _MAX_PROGRAMS:
                prepared.clear()
            outputs = eliminate_dead_results(program.outputs)
            prepared[id(program)] = program, Interpreter(outputs), _OpBoundaries(outputs)
        _, interpreter, boundaries = prepared[id(program)]
        known = dict(zip((*program.feeds, *program.stored), arrays, strict=True))
        observer = _Observer(boundaries, infinity)
        for value in boundaries.parameters:
            observer.given(value, known[value])
        interpreter.run(known, sizes, observer)

    with scoped_value(pre_run_hook, preview):
        yield


def _op_of(value: Value) -> Blame | None:
    """The graph op that a value came from. An op's backward pass counts as that op."""
    return value.blame and (value.blame.forward or value.blame)


def _is_backward(value: Value) -> bool:
    return value.blame is not None and value.blame.forward is not None


def _skip_identities(value: Value) -> Value:
    while value.primitive is IDENTITY and value.tensor is None:
        value = value.inputs[0]
    return value


class _OpBoundaries:
    """The values of a program or region that are used outside the op that computes them."""

    def __init__(self, outputs: Sequence[Value], control: Value | None = None) -> None:
        values = toposort(outputs)
        leaving = {x for x in outputs if control is None or _op_of(x) is not _op_of(control)}
        crossing = {
            x for reader in values for x in reader.inputs if _op_of(x) is not _op_of(reader)
        }
        named = {x for x in values if x.tensor}
        # Derivatives also read an op's internal values, so of forward values only the named ones
        # are checked.
        self.results = named | leaving | set(filter(_is_backward, crossing))
        self.measured = self.results | crossing
        self.measured |= set(map(_skip_identities, self.measured))
        self.parameters = [x for x in values if x.primitive is p.PARAMETER]
        self.regions = {
            region: _OpBoundaries(list(region.results.values()), x)
            for x in values
            for region in x.regions
        }


@dataclass
class _Observer:
    """Receives each value of one interpreted run of a program or region."""

    boundaries: _OpBoundaries
    rejects_infinity: bool
    iterations: tuple[int, ...] = ()
    # Where each infinite value first became infinite, newest last. Shared by all regions.
    infinities: dict[Value, NanFinding] = field(default_factory=dict)
    ranges: dict[Value, ValueRange] = field(default_factory=dict)

    def given(self, value: Value, array: Array) -> None:
        tensor = value.tensor
        name = tensor.name if tensor else "input"
        found = self.ranges[value] = ValueRange.of(name, array)
        if found.nans or found.infinities:
            source = tensor.kind if tensor and tensor.kind != "array" else "input"
            origin = str(tensor.origin) if tensor else None
            finding = NanFinding(_kind(found), source, name, None, False, origin, found)
            # An infinite constant is deliberate, as in an attention mask.
            if found.nans or (self.rejects_infinity and source != "constant"):
                raise NanError(finding)
            self.infinities[value] = finding

    def inside(self, control: Value, region: Region, arguments: Arrays) -> _Observer:
        iteration = () if control.primitive is COND else (int(arguments[INDEX]),)
        boundaries, inputs = self.boundaries.regions[region], inputs_of(control)
        observer = replace(
            self, boundaries=boundaries, iterations=self.iterations + iteration, ranges={}
        )
        for label, value in region.parameters.items():
            is_captured = label[0] == "outer"
            outer = self.ranges.get(_skip_identities(inputs[label])) if is_captured else None
            name = value.tensor.name if value.tensor else "loop variable"
            observer.ranges[value] = outer or ValueRange.of(name, arguments[label])
        return observer

    def computed(self, value: Value, array: Array) -> None:
        if value not in self.boundaries.measured:
            return
        if value.tensor and value.tensor.kind == "constant":
            self.given(value, array)
            return
        found = self.ranges[value] = ValueRange.of(_name(value), array)
        if value not in self.boundaries.results or not (found.nans or found.infinities):
            return
        inputs = self._inputs(value)
        infinite = [x for x in inputs if self.ranges[x].infinities]
        earlier = None
        if infinite and self.infinities:
            # A loop-carried value has no recorded source, so blame the newest infinity.
            earlier = self.infinities.get(infinite[0]) or next(reversed(self.infinities.values()))
        blame = value.blame
        finding = NanFinding(
            _kind(found),
            "op",
            blame.name if blame and blame.forward else found.name,
            blame.op if blame else None,
            _is_backward(value),
            str(blame.origin) if blame and blame.origin else None,
            found,
            tuple(self.ranges[x] for x in inputs),
            self.iterations,
            earlier,
        )
        if found.nans or (self.rejects_infinity and not infinite):
            raise NanError(finding)
        self.infinities.pop(value, None)
        self.infinities[value] = earlier or finding

    def _inputs(self, result: Value) -> list[Value]:
        """The values from outside its op that `result` was computed from."""
        inputs: set[Value] = set()
        seen, pending = {result}, [result]
        while pending:
            for x in set(map(_skip_identities, pending.pop().inputs)) - seen:
                seen.add(x)
                if x.primitive is not p.PARAMETER and _op_of(x) is _op_of(result):
                    pending.append(x)
                elif x in self.ranges:
                    inputs.add(x)
        return sorted(inputs, key=lambda x: x.serial)


def _kind(found: ValueRange) -> Literal["nan", "infinity"]:
    return "nan" if found.nans else "infinity"


def _name(value: Value) -> str:
    if value.tensor:
        return value.tensor.name
    if value.blame is None:
        return "result"
    return f"gradient from {value.blame.name}" if value.blame.forward else value.blame.name
