"""The user's graph: named tensors, and nodes that each hold one whole op."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal, TypeAlias

from samediff.core import limits
from samediff.core.dtypes import Array, DType, name_of
from samediff.core.errors import ArgumentError, GraphError, ShapeError, UnknownNameError, suggestion
from samediff.core.locks import GRAPH_STATE, held_during_fork
from samediff.core.origin import ImportedNode, Origin
from samediff.core.text import printable
from samediff.graph.lazy_arrays import ArrayField, LazyArray, PrepackedArray, identity_of
from samediff.graph.random_state import RandomState
from samediff.graph.sources import NodeSource
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol

Kind: TypeAlias = Literal["placeholder", "variable", "constant", "array"]
DeclaredShape: TypeAlias = tuple[int | str | None, ...]

_serials = itertools.count()


@dataclass(frozen=True)
class Definition:
    """What an op computes: a function over primitives."""

    name: str
    function: Callable[..., Any]
    # The parameter whose tensors the op takes derivatives with respect to.
    differentiates_by: str | None = None
    # An op of the catalogue takes complex tensors only if it says so.
    takes_complex: bool = True


@dataclass(frozen=True)
class Input:
    """Among a node's arguments, a reference to one of its input tensors."""

    position: int


@dataclass(frozen=True, eq=False)
class Number:
    """An operand that is a Python number. Being weakly typed, it takes another's dtype."""

    value: complex

    # Compared by repr, since 1, 1.0 and True are different operands, and so are 0.0 and -0.0.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Number) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(self.value)


@dataclass(frozen=True)
class StaticType:
    """What is known of a tensor before anything runs."""

    dtype: DType
    shape: Shape | None
    # The elements of a small integer tensor, such as a shape vector, in row-major order.
    known_value: tuple[Size, ...] | None = None

    @property
    def declared_shape(self) -> DeclaredShape | None:
        return None if self.shape is None else tuple(map(_declared_size, self.shape))

    def __str__(self) -> str:
        shape = self.declared_shape
        text = "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)
        return f"{name_of(self.dtype)}[{printable(text)}]"


def _declared_size(size: Size) -> int | str | None:
    if isinstance(size, int):
        return size
    atom = sizes.as_atom(size)
    return atom.name if isinstance(atom, Symbol) else None


@dataclass(eq=False, repr=False)
class Tensor:
    """A value in a graph."""

    graph: Graph
    name: str
    kind: Kind
    type: StaticType
    origin: Origin
    producer: Node | None = None
    # Read-only, and never changed while it is held, so its identity serves as its version.
    array: ArrayField = ArrayField()  # noqa: RUF009
    # The `Variable` through which users see this tensor.
    handle: Any = None
    # Whether a stored array is a learned parameter, if its model file or its importer says.
    is_parameter: bool | None = None
    # Training has changed the array, so a save must not silently omit it.
    is_trained: bool = False
    # The importer chose what to convert by this constant's value, so the value is fixed.
    is_folded: bool = False
    # An optional input: a feed may take the place of its value, which is stored or computed.
    is_default: bool = False
    # A placeholder that only losses read.
    is_label: bool = False
    # Its name in the file, if the importer gave it a more telling one. It is found by both.
    alias: str | None = None

    @property
    def version(self) -> Array | LazyArray | None:
        """The stored array or its lazy form, for comparing by identity without materialising."""
        stored: Array | LazyArray | None = vars(self)["array"]
        return stored

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph.find, (self.graph, self.name)

    def require_changeable(self) -> None:
        if self.is_folded:
            raise GraphError(
                f"{self.name!r} cannot be changed: its value decided how the model was converted, "
                "such as which branch was kept; change it in the model's file, and load that again"
            )

    def release(
        self, version: Array | LazyArray, rebuild: Callable[[], Array]
    ) -> Array | LazyArray:
        """Replace a constant's array by a lazy one whose elements `rebuild` gives, and return that.

        If the tensor is not a fixed constant, or no longer holds `version`, this returns `version`.
        """
        if self.kind != "constant" or self in self.graph.step_updates:
            return version
        with self.graph.lock:
            held = self.version
            if isinstance(held, PrepackedArray) and held.identity is identity_of(version):
                # The form that it had may be one that no function reads any more.
                held.rebuild = rebuild
                return held
            if held is not version or isinstance(held, LazyArray):
                return version
            lazy = vars(self)["array"] = PrepackedArray(held, rebuild)
        return lazy


@dataclass(eq=False, repr=False)
class Node:
    """One use of an op. `arguments` hold literals, `Input`s, `Number`s and tuples of them."""

    definition: Definition
    inputs: tuple[Tensor, ...]
    arguments: Mapping[str, Any]
    origin: Origin
    outputs: tuple[Tensor, ...] = ()
    # The name of a primitive in this node that has no VJP rule, if a gradient would reach one.
    underivable: str | None = None
    # The node's random stream: a number, unique in the graph, that is mixed into its random key.
    stream: int = 0
    source: NodeSource | None = None
    # The names of the checkpoints that it is in, the outermost first.
    checkpoints: tuple[str, ...] = ()
    serial: int = field(default_factory=lambda: next(_serials))

    def move_to_end(self) -> None:
        """Order this node after all existing ones."""
        self.serial = next(_serials)


class Graph:
    """Owns the names and the state. Each tensor links to its producer, so there is no node list."""

    def __init__(self, backend: str | None = None) -> None:
        self.backend = backend
        # Guards the stored arrays and the training state. It is held only to read or write them,
        # never while compiling or computing gradients, so a call waits at most for an update.
        self.lock = held_during_fork(threading.RLock(), GRAPH_STATE)
        self._step_locks: dict[int, threading.RLock] = {}
        # While workers train the graph: copies their weights and training state into this process.
        self.fetch_state: Callable[[], None] | None = None
        self.random_state = RandomState()
        # The runtime's compiled functions, which live as long as the graph.
        self.compiled: dict[Hashable, Any] = {}
        # The memo of type inference.
        self.inferred: dict[Hashable, Any] = {}
        self.tensors: dict[str, Tensor] = {}
        self.declared_outputs: list[Tensor] = []
        self.losses: list[Tensor] = []
        # Why the graph lacks the loss that its file has, such as that it was the user's own code.
        self.missing_loss: str | None = None
        # ND4J never checks feeds against declared shapes, and its models rely on that.
        self.checks_feed_shapes = True
        # In an ONNX file, sizes of one name need not be equal.
        self.checks_size_names = True
        self.metadata: dict[str, str] = {}
        # Counts assignments to stored arrays, so a compiled function can cheaply detect a change.
        self.assignments = 0
        # While the body of a branch or loop is recorded: the tensors added to it so far.
        self.body_tensors: list[Tensor] | None = None
        # Counts edits, after which whatever was compiled is out of date.
        self.edits = 0
        # Results that an edit left unused. They can still be computed, but are not outputs.
        self.superseded: set[Tensor] = set()
        # The training state. The configuration and the progress are plain JSON data.
        self.training_config: dict[str, Any] | None = None
        self.training_progress: dict[str, Any] = {}
        self.updater_state: dict[Tensor, Mapping[str, Array]] = {}
        # Earlier weights that a run may go back to, such as its best, under a listener's label.
        self.kept_weights: dict[str, dict[Tensor, Array]] = {}
        # Stored tensors, such as running statistics, and what each training step sets them to.
        self.step_updates: dict[Tensor, Tensor] = {}
        # The random stream of the next node.
        self.streams = 0
        self._symbols: dict[str, Symbol] = {}
        self._prefix = ""
        self._next_suffix: dict[str, int] = {}

    def add_placeholder(
        self, name: str, dtype: DType, shape: Sequence[int | str | None] | None, origin: Origin
    ) -> Tensor:
        if not isinstance(shape, tuple | list | None):
            raise ShapeError(f"placeholder {name!r}: the shape must be a tuple, got {shape!r}")
        known = None if shape is None else tuple(self._size(size, name) for size in shape)
        if known and isinstance(origin, ImportedNode):
            limits.check_tensor(known, dtype.itemsize, f"the input {origin.name!r}")
        tensor = Tensor(self, "", "placeholder", StaticType(dtype, known), origin)
        self.register([tensor], name)
        return tensor

    def _size(self, declared: object, owner: str) -> Size:
        if declared is None:
            return sizes.unknown()
        if isinstance(declared, str) and declared:
            return self._symbols.setdefault(declared, Symbol(declared)).size
        if (
            isinstance(declared, Integral)
            and not isinstance(declared, bool)
            and int(declared) >= -1
        ):
            # -1 is ND4J's way to write an unknown size.
            return sizes.unknown() if int(declared) == -1 else int(declared)
        raise ShapeError(
            f"placeholder {owner!r}: a size is an int, a name or None, got {declared!r}"
        )

    def add_stored(self, name: str, kind: Kind, array: Array, origin: Origin) -> Tensor:
        """Add a variable or constant. The array must be contiguous, read-only and not shared."""
        tensor = Tensor(self, "", kind, StaticType(array.dtype, array.shape), origin, array=array)
        self.register([tensor], name)
        return tensor

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        outer = self._prefix
        self._prefix += _checked_name(name) + "/"
        try:
            yield
        finally:
            self._prefix = outer

    def register(
        self, tensors: Sequence[Tensor], name: str | Sequence[str] | None, default: str = ""
    ) -> None:
        """Add tensors under new names in the current scope: `a`, `a:1`, `a:2` and so on."""
        count = len(tensors)
        if isinstance(name, list | tuple):
            if len(name) != count or len(set(name)) != count:
                raise ArgumentError(f"{count} different names are needed, got {list(name)}")
            names = [self._prefix + _checked_name(each) for each in name]
        elif name is None and default:
            names = self._default_names(self._prefix + default, count)
        else:
            names = _numbered(self._prefix + _checked_name(name), count)
        for each in names:
            self._require_free(each)
        for tensor, each in zip(tensors, names, strict=True):
            tensor.name = each
            self.tensors[each] = tensor
        if self.body_tensors is not None:
            self.body_tensors += tensors

    def _default_names(self, stem: str, count: int) -> list[str]:
        while True:
            suffix = self._next_suffix.get(stem, 0)
            self._next_suffix[stem] = suffix + 1
            names = _numbered(f"{stem}_{suffix}" if suffix else stem, count)
            if not any(each in self.tensors for each in names):
                return names

    def _require_free(self, name: str) -> None:
        if name in self.tensors:
            raise GraphError(
                f"duplicate name {name!r}: it belongs to what was made by "
                f"{self.tensors[name].origin}"
            )

    def rename(self, tensor: Tensor, name: str) -> None:
        """Give `tensor` exactly this name, whatever the current scope."""
        if _checked_name(name) != tensor.name:
            self._require_free(name)
            self.tensors[name] = self.tensors.pop(tensor.name)
            self._rename_in_groups(tensor.name, name)
            tensor.name, tensor.alias = name, None

    def _rename_in_groups(self, old: str, new: str) -> None:
        """The training configuration's groups list their weights by name."""

        def renamed(group: Any) -> Any:
            match group:
                case {"weights": [*names]} if old in names:
                    return {**group, "weights": [new if x == old else x for x in names]}
            return group

        config = self.training_config or {}
        if isinstance(config.get("groups"), list):
            config["groups"] = list(map(renamed, config["groups"]))

    def find(self, name: str) -> Tensor:
        if name not in self.tensors:
            if known := [x for x in self.tensors.values() if x.alias == name]:
                return known[0]
            hint = suggestion(name, list(self.tensors))
            raise UnknownNameError(f"the graph has no variable named {name!r}{hint}")
        return self.tensors[name]

    def assign(self, tensor: Tensor, array: Array) -> None:
        with self.lock:
            # Counted first, so a thread that sees the new array also sees that calls are stale.
            self.assignments += 1
            tensor.array = array

    def step_lock(self) -> AbstractContextManager[Any]:
        """The lock that serialises training steps. A forked child gets a lock of its own."""
        process, locks = os.getpid(), self._step_locks
        return locks.get(process) or locks.setdefault(process, threading.RLock())

    @contextmanager
    def frozen_state(self) -> Iterator[None]:
        """Within this context, the weights and training state are in this process and fixed."""
        with self.lock:
            if self.fetch_state is None:
                yield
                return
        with self.step_lock():
            if self.fetch_state is not None:
                self.fetch_state()
            with self.lock:
                yield

    def inputs(self) -> list[Tensor]:
        """The placeholders, but for labels."""
        return [x for x in self.tensors.values() if x.kind == "placeholder" and not x.is_label]

    def feedable(self) -> list[str]:
        """The names of the placeholders and the optional inputs."""
        return [name for name, x in self.tensors.items() if x.kind == "placeholder" or x.is_default]

    def outputs(self) -> list[Tensor]:
        """The outputs that a file declared, or else the results that nothing uses."""
        if self.declared_outputs:
            return list(self.declared_outputs)
        nodes = toposort_nodes(self.tensors.values())
        used = {tensor for node in nodes for tensor in node.inputs} | self.superseded
        return [tensor for node in nodes for tensor in node.outputs if tensor not in used]


def toposort_nodes(tensors: Iterable[Tensor]) -> list[Node]:
    """The nodes that `tensors` depend on, each after those that it reads."""
    found: set[Node] = set()
    pending = list(tensors)
    while pending:
        node = pending.pop().producer
        if node is not None and node not in found:
            found.add(node)
            pending.extend(node.inputs)
    return sorted(found, key=lambda node: node.serial)


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}:{position}" if position else name for position in range(count)]


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"a name must be a non-empty string, got {name!r}")
    return name
