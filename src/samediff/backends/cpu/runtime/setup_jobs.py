"""Divides a program's setup phase into independent jobs, and names each result by its derivation.

Two programs that derive an array in the same way from the same weights give it the same name, so
they can share it. After an assignment, only the jobs whose results have new names must run.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from samediff.backends.llvm.signature import Signature
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import Step


class Derivation(NamedTuple):
    """How a buffer is computed: a digest of the steps, and the given buffers that they read."""

    digest: bytes
    sources: tuple[Buffer, ...]


class Job(NamedTuple):
    """Steps that share no computed buffer with the rest of the setup."""

    steps: list[Step]
    sources: list[Buffer]
    results: dict[Buffer, Derivation]

    @property
    def recipe(self) -> tuple[object, ...]:
        """Equal for jobs that are the same function of their sources, as in repeated layers."""
        results = self.results.values()
        return tuple((x.digest, *map(self.sources.index, x.sources)) for x in results)


def setup_jobs(steps: Sequence[Step], kept: Collection[Buffer]) -> list[Job]:
    signatures = {step: Signature(step) for step in steps}
    derivations, jobs = _derivations(signatures), []
    for group in _connected(signatures):
        written = (x for step in group for x in step.written())
        results = {x: derivations[x] for x in written if x in kept}
        sources = dict.fromkeys(x for result in results.values() for x in result.sources)
        jobs.append(Job(group, list(sources), results))
    return jobs


def _derivations(signatures: Mapping[Step, Signature]) -> dict[Buffer, Derivation]:
    found: dict[Buffer, Derivation] = {}
    for step, signature in signatures.items():
        sources: dict[Buffer, int] = {}
        written = step.written()
        parts: list[object] = [signature.name]
        for argument in signature.arguments:
            if not isinstance(argument, Buffer):
                parts.append(argument)
                continue
            digest, read = found.get(argument) or (b"", () if argument in written else (argument,))
            numbers = [sources.setdefault(x, len(sources)) for x in read]
            parts.append((argument.count, digest, numbers))
        for number, buffer in enumerate(written):
            digest = hashlib.sha256(repr((parts, number)).encode()).digest()
            found[buffer] = Derivation(digest, tuple(sources))
    return found


def _connected(signatures: Mapping[Step, Signature]) -> list[list[Step]]:
    """The groups of steps that computed buffers connect, each in the program's order."""
    users: defaultdict[object, list[Step]] = defaultdict(list)
    for step, signature in signatures.items():
        for argument in signature.arguments:
            users[argument].append(step)
    unvisited: dict[object, list[Step]] = {x: users[x] for s in signatures for x in s.written()}
    group_of: dict[Step, list[Step]] = {}
    groups: list[list[Step]] = []
    for step in signatures:
        if step not in group_of:
            groups.append([])
            pending = [step]
            while pending:
                group_of[member := pending.pop()] = groups[-1]
                pending += (y for x in signatures[member].arguments for y in unvisited.pop(x, ()))
        group_of[step].append(step)
    return groups
