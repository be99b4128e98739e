"""A row of the comparison with ND4J, and what the rows are written with."""

import inspect
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nd4j.jvm import data_type, java


@dataclass(frozen=True)
class Fault:
    """Something that ND4J gets wrong. The manual lists these, so both texts are for users."""

    # Java's names for the ops, separated by spaces.
    ops: str
    what: str
    # What shows that it is wrong: a worked value, a third library, or its own source.
    evidence: str


@dataclass
class Case:
    """One call, in Java and here. Either side may be left out.

    `op` is a namespace and a method, as in tools/java_names.tsv ("math.tanh", "samediff.concat"),
    or "op." and the name in a file of one that no such method makes ("op.relu_bp"). `java` and
    `ours` are each given that side's `SameDiff` and a placeholder for each input, and give a
    variable or several.
    """

    op: str
    label: str
    inputs: Sequence[np.ndarray]
    java: Callable | None = None
    ours: Callable | None = None
    # False where our namespace means another thing than Java's, as docs/from-java.md says.
    same: bool = True
    # Java throws or gives a wrong value. `expected(*inputs)` then gives the right one, by no code
    # of ours. It may be left out only if Java cannot save the graph.
    fault: Fault | None = None
    expected: Callable | None = None
    # Java gives a wrong gradient, for its own graph or for our file. Finite differences decide.
    gradient_fault: Fault | None = None
    # False at a jump or a kink, where no gradient is the right one, and for the `_bp` ops.
    differentiable: bool = True
    # By default it follows from the narrowest float type.
    tolerance: float | None = None
    # For results that are not unique, such as random draws: `holds(outputs, *inputs)` asserts
    # what must be true of them, and only their types and shapes are compared.
    holds: Callable | None = None

    def __str__(self):
        return f"{self.op}-{self.label}"


_generators = {}


def uniform(*shape, low=-2.0, high=2.0, dtype="float64"):
    """Distinct random numbers, from a stream of the calling module's own.

    They are odd multiples of a power of two, so that they compress well and are never whole.
    """
    caller = Path(inspect.currentframe().f_back.f_code.co_filename).name
    generator = _generators.setdefault(caller, np.random.default_rng(zlib.crc32(caller.encode())))
    count = int(np.prod(shape))
    step = 2.0 ** np.floor(np.log2(min(high - low, 4) / max(256, 4 * count)))
    grid = np.arange(np.ceil(low / step), np.floor(high / step)) * step + step / 2
    return generator.choice(grid, shape, replace=False).astype(dtype)


def native(sd, name, inputs, *, ints=(), floats=(), bools=(), dtypes=()):
    """Adds a custom op by its name, with positional arguments, as ND4J's importers do."""
    op = java.DifferentialFunctionClassHolder.getInstance().getInstance(name)
    op = op.getClass().newInstance()
    op.setSameDiff(sd)
    op.setOwnName(None)
    op.setInstanceId()
    sd.addArgsFor(list(inputs), op)
    op.addIArgument(list(ints))
    op.addTArgument(list(map(float, floats)))
    op.addBArgument(list(bools))
    op.addDArgument(list(map(data_type, dtypes)))
    op.configureFromArguments()
    return op.outputVariables()
