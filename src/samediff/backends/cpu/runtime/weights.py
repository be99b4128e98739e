"""Runs a program's setup phase on its weights: constant folding and prepacking."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from samediff.backends.cpu.kernels.gemm.packing import (
    PackKernel,
    reversible_layout,
    with_symbolic_sizes,
)
from samediff.backends.cpu.runtime import weight_store
from samediff.backends.cpu.runtime.allocation import Slabs, aligned_bytes
from samediff.backends.cpu.runtime.loader import load_kernels
from samediff.backends.cpu.runtime.prepacking import Packing, Phases
from samediff.backends.cpu.runtime.sequence import Launch, StepSequence
from samediff.backends.cpu.runtime.setup_jobs import Job, setup_jobs
from samediff.backends.executable import StoredArray, arrays_of
from samediff.backends.llvm.signature import Signature
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Step
from samediff.core import memory
from samediff.core.dtypes import Array, DType
from samediff.graph.lazy_arrays import identity_of
from samediff.primitives.blocks.interleaving import Units, uninterleave
from samediff.shapes.sizes import Symbol, evaluate

_MIN_FREED_BYTES = 1 << 16
# Freed weights go back to the system in about this amount.
_RETURNED_BYTES = 1 << 22
_UNREAD = np.empty(0)

_Unpack: TypeAlias = Callable[[Array], Array]


class _Recipe(NamedTuple):
    sequence: StepSequence
    sizes: dict[Symbol, int]


# Below, a source is a position among the stored arrays and then the constants, and a result is a
# position among the kept arrays.
class _Kept(NamedTuple):
    digest: bytes
    sources: list[int]
    size: int


class _Job(NamedTuple):
    recipe: int
    sources: list[int]
    results: range
    # The sources that no later step reads, each with a result that it can be unpacked from.
    freed: list[tuple[int, int, _Unpack]]


class Weights:
    """Builds a program's resident arrays. It holds none of them, only how to compute them.

    An array that the weight store has is not computed again. A matrix that the main steps read only
    in packed form is freed once packed.
    """

    def __init__(
        self, phases: Phases, stored: Sequence[Buffer], constants: Mapping[Buffer, Array]
    ) -> None:
        jobs = setup_jobs(phases.setup, set(phases.kept))
        kept = {buffer: derivation for job in jobs for buffer, derivation in job.results.items()}
        # The resident buffers of the main steps, in order.
        self.buffers = [*stored, *constants, *kept]
        source = {x: number for number, x in enumerate([*stored, *constants])}
        result = {x: number for number, x in enumerate(kept)}
        self._kept = [
            _Kept(digest, [source[x] for x in sources], evaluate(buffer.bytes, {}))
            for buffer, (digest, sources) in kept.items()
        ]
        self.kept_bytes = sum({(x.digest, *x.sources): x.size for x in self._kept}.values())

        last_reader = {x: number for number, job in enumerate(jobs) for x in job.sources}
        self._constants = [np.ascontiguousarray(x) for x in constants.values()]
        self._constant_identities = [
            hashlib.sha256(array.tobytes()).digest() if buffer in last_reader else None
            for buffer, array in zip(constants, self._constants, strict=True)
        ]
        read = {access.buffer for step in phases.main for access in step.accesses()}
        self._is_read = [x in read for x in stored]

        recipes = [job.recipe for job in jobs]
        examples = dict(zip(recipes, jobs, strict=True))
        self._recipes = _load(examples.values())
        numbers = {recipe: number for number, recipe in enumerate(examples)}
        self._jobs = []
        for job, recipe in zip(jobs, recipes, strict=True):
            first, sources = result[next(iter(job.results))], [source[x] for x in job.sources]
            results = range(first, first + len(job.results))
            self._jobs.append(_Job(numbers[recipe], sources, results, []))

        freeable = {
            x for x in stored if x not in read and evaluate(x.bytes, {}) >= _MIN_FREED_BYTES
        }
        for pack in (x for x in phases.setup if isinstance(x, Packing)):
            matrix, packed = pack.source.buffer, pack.packed.buffer
            if matrix in freeable and packed in kept and (unpack := _inverse_of(pack)):
                freeable.remove(matrix)
                freed = source[matrix], result[packed], unpack
                self._jobs[last_reader[matrix]].freed.append(freed)

    def prepare(self, weights: Sequence[StoredArray]) -> tuple[Array, ...]:
        """An array for each of `buffers`."""
        identities = [*[identity_of(x.version) for x in weights], *self._constant_identities]
        keys: list[Hashable] = [(x.digest, *[identities[i] for i in x.sources]) for x in self._kept]
        arrays = {key: array for key in keys if (array := weight_store.find(key)) is not None}
        missing: dict[Hashable, int] = {
            key: x.size for key, x in zip(keys, self._kept, strict=True) if key not in arrays
        }
        slabs = Slabs(missing.values())
        launches: dict[int, Launch] = {}

        def source(number: int) -> Array:
            if number < len(weights):
                return arrays_of([weights[number]])[0]
            return self._constants[number - len(weights)]

        def run(job: _Job) -> None:
            if job.recipe not in launches:
                sequence, sizes = self._recipes[job.recipe]
                launches[job.recipe] = sequence.at(sizes)
            new, results = dict[Hashable, Array](), []
            for number in job.results:
                if (key := keys[number]) in missing and key not in new:
                    results.append(new.setdefault(key, slabs.take()))
                else:  # calls may be reading the one that exists
                    results.append(aligned_bytes(self._kept[number].size))
            launches[job.recipe]((), tuple(results), tuple(map(source, job.sources)))
            for key, array in new.items():
                weight_store.add(key, array)
                arrays[key] = array
                del missing[key]

        freed = 0
        for job in self._jobs:
            if missing and any(keys[i] in missing for i in job.results):
                run(job)
                freed += sum(self._kept[result].size for _, result, _ in job.freed)
            for number, result, unpack in job.freed:
                weights[number].release(functools.partial(unpack, arrays[keys[result]]))
            if freed > _RETURNED_BYTES:
                memory.return_freed_memory()
                freed = 0
        stored = [source(i) if is_read else _UNREAD for i, is_read in enumerate(self._is_read)]
        return (*stored, *self._constants, *[arrays[key] for key in keys])


def _inverse_of(pack: Packing) -> _Unpack | None:
    """What gives the source's elements from the packed bytes, if those hold all of them."""
    if isinstance(pack, PackKernel):
        layout = reversible_layout(pack)
        return layout.unpack if layout else None
    plane = pack.rows, pack.blocks, sum(pack.units)
    return functools.partial(_uninterleaved, pack.source.buffer.dtype, plane, pack.units)


def _uninterleaved(dtype: DType, plane: Sequence[int], units: Units, packed: Array) -> Array:
    return uninterleave(packed.view(dtype), plane, units).ravel()


def _load(jobs: Iterable[Job]) -> list[_Recipe]:
    """Packing takes its sizes as arguments, so that a few kernels serve matrices of all shapes."""
    examples: dict[object, tuple[Sequence[Step], Job, list[Symbol]]] = {}
    recipes: list[tuple[object, dict[Symbol, int]]] = []
    for job in jobs:
        key: object = len(recipes)
        steps, sizes = job.steps, dict[Symbol, int]()
        if len(steps) == 1 and isinstance(steps[0], PackKernel):
            pack, sizes = with_symbolic_sizes(steps[0])
            steps, key = [pack], Signature(pack).name
        symbols = examples.setdefault(key, (steps, job, list(sizes)))[2]
        recipes.append((key, dict(zip(symbols, sizes.values(), strict=True))))
    # Compiling and linking all the kernels at once is faster.
    _linked = load_kernels({x: Signature(x) for steps, _, _ in examples.values() for x in steps})
    sequences = {
        key: StepSequence(steps, [], list(job.results), job.sources)
        for key, (steps, job, _) in examples.items()
    }
    return [_Recipe(sequences[key], sizes) for key, sizes in recipes]
