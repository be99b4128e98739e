"""The debug mode: a program is first interpreted, and what passes between ops is looked at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from samediff import primitives as p
from samediff.backends.observers import previewer
from samediff.backends.reference.control_flow import Arrays
from samediff.backends.reference.executable import Interpreter
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.core.contexts import holding
from samediff.core.dtypes import Array
from samediff.inspection.findings import NanError, NanFinding, ValueRange
from samediff.ir.program import Program
from samediff.ir.regions import inputs_of
from samediff.ir.value import Blame, Region, Value, toposort
from samediff.primitives.control_flow import COND, INDEX
from samediff.primitives.markers import IDENTITY
from samediff.shapes.sizes import Symbol

_MAX_PREPARED = 32


@contextmanager
def detect_nan(*, infinity: bool = False) -> Iterator[None]:
    """Within this, a call in which an op gives NaN, or `infinity` if set, raises `NanError`."""
    prepared: dict[int, _Checker] = {}

    def preview(program: Program, arrays: Sequence[Array], sizes: Mapping[Symbol, int]) -> None:
        if id(program) not in prepared:
            if len(prepared) >= _MAX_PREPARED:
                prepared.clear()
            prepared[id(program)] = _Checker(program)
        prepared[id(program)].check(arrays, sizes, infinity)

    with holding(previewer, preview):
        yield


def _op_of(value: Value) -> Blame | None:
    """The same for an op's forward and backward passes."""
    return value.blame and (value.blame.forward or value.blame)


def _is_backward(value: Value) -> bool:
    return value.blame is not None and value.blame.forward is not None


def _unmarked(value: Value) -> Value:
    while value.primitive is IDENTITY and value.tensor is None:
        value = value.inputs[0]
    return value


class _Borders:
    """Of a program or one of its regions: which values leave the op that computes them."""

    def __init__(self, outputs: Sequence[Value], control: Value | None = None) -> None:
        values = toposort(outputs)
        leaving = {x for x in outputs if control is None or _op_of(x) is not _op_of(control)}
        crossing = {
            x for reader in values for x in reader.inputs if _op_of(x) is not _op_of(reader)
        }
        named = {x for x in values if x.tensor}
        # Derivatives also read an op's internal values, so in the forward pass only names count.
        self.results = named | leaving | set(filter(_is_backward, crossing))
        self.measured = self.results | crossing
        self.measured |= set(map(_unmarked, self.measured))
        self.parameters = [x for x in values if x.primitive is p.PARAMETER]
        self.regions = {
            region: _Borders(list(region.results.values()), x)
            for x in values
            for region in x.regions
        }


class _Checker:
    def __init__(self, program: Program) -> None:
        outputs = eliminate_dead_results(program.outputs)
        self._program = program
        self._interpreter, self._borders = Interpreter(outputs), _Borders(outputs)

    def check(self, arrays: Sequence[Array], sizes: Mapping[Symbol, int], infinity: bool) -> None:
        known = dict(zip((*self._program.feeds, *self._program.stored), arrays, strict=True))
        watch = _Watch(self._borders, infinity)
        for value in self._borders.parameters:
            watch.given(value, known[value])
        self._interpreter.run(known, sizes, watch)


@dataclass
class _Watch:
    """Follows one run of a program, or of a region."""

    borders: _Borders
    rejects_infinity: bool
    iterations: tuple[int, ...] = ()
    # Where each infinite value's infinity began, the latest last. All regions share this.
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

    def inside(self, control: Value, region: Region, arguments: Arrays) -> _Watch:
        turn = () if control.primitive is COND else (int(arguments[INDEX]),)
        borders, inputs = self.borders.regions[region], inputs_of(control)
        watch = replace(self, borders=borders, iterations=self.iterations + turn, ranges={})
        for label, value in region.parameters.items():
            outer = self.ranges.get(_unmarked(inputs[label])) if label[0] == "outer" else None
            name = value.tensor.name if value.tensor else "loop variable"
            watch.ranges[value] = outer or ValueRange.of(name, arguments[label])
        return watch

    def computed(self, value: Value, array: Array) -> None:
        if value not in self.borders.measured:
            return
        if value.tensor and value.tensor.kind == "constant":
            self.given(value, array)
            return
        found = self.ranges[value] = ValueRange.of(_name(value), array)
        if value not in self.borders.results or not (found.nans or found.infinities):
            return
        inputs = self._inputs(value)
        infinite = [x for x in inputs if self.ranges[x].infinities]
        earlier = None
        if infinite and self.infinities:
            # What a loop carries has lost its history, and is put down to the latest infinity.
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
        """What the op read from outside itself on the way to `result`."""
        inputs: set[Value] = set()
        seen, pending = {result}, [result]
        while pending:
            for x in set(map(_unmarked, pending.pop().inputs)) - seen:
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
