"""Builds the steps of a program from its fused groups."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from samediff import primitives as p
from samediff.compiler.capabilities import Capabilities
from samediff.compiler.dumps import Dumps
from samediff.compiler.fusion.grouping import Group, fuse
from samediff.compiler.fusion.ordering import in_running_order
from samediff.compiler.fusion.overwrites import find_overwrites
from samediff.compiler.fusion.printer import format_groups
from samediff.compiler.fusion.roots import (
    choose_fusion_roots,
    is_opaque,
    is_plain_copy,
    is_program_input,
)
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.sizing import BindSize, CheckSizes
from samediff.compiler.loop_ir.steps import (
    HostStep,
    InterleaveKernel,
    Schedule,
    Step,
    provenance_of,
)
from samediff.compiler.lowering.buffers import Storage
from samediff.compiler.lowering.control_flow import control_steps, result_buffer
from samediff.compiler.lowering.copies import Copy, parallel_copies
from samediff.compiler.lowering.custom import lower_custom, padding_border_steps
from samediff.compiler.lowering.custom.store_builder import StoreBuilder
from samediff.compiler.lowering.dense import lower_dense
from samediff.compiler.lowering.dense.site import Site
from samediff.compiler.lowering.groups import GroupBuilder
from samediff.compiler.lowering.outputs import donation_pairs, with_own_buffers
from samediff.compiler.lowering.tiled_regions import tiled_region_steps
from samediff.core.dtypes import Array
from samediff.ir.program import Program
from samediff.ir.regions import RESULT
from samediff.ir.size_statements import BIND_SIZE, failure_of, is_statement, phases
from samediff.ir.traversal import walk
from samediff.ir.value import Label, Primitive, toposort
from samediff.primitives import Value
from samediff.primitives.blocks.interleaving import INTERLEAVE
from samediff.primitives.compiler_only import CONCAT_IN_PLACE, TILED_REGION
from samediff.primitives.control_flow import SCAN, WHILE
from samediff.primitives.views import under_reshapes


def schedule(program: Program, capabilities: Capabilities, dumps: Dumps) -> Schedule:
    """The steps of a program before aliasing: each value has its own buffer, and copies remain."""
    given = {x: Buffer(x.dtype, x.size) for x in (*program.feeds, *program.stored)}
    donated = {program.feeds[position] for position in program.donated}
    read_only = {given[x] for x in given if x not in donated}
    scheduler = _Scheduler(capabilities, dumps, read_only, _values_in_loops(program))
    pairs = donation_pairs(program)
    results = list(map(under_reshapes, program.results))
    successors = {results[position]: feed for position, feed in pairs.items()}
    others = [position for position in range(len(results)) if position not in pairs]
    own = with_own_buffers((results[position] for position in others), successors)
    for position, x in zip(others, own, strict=True):
        results[position] = x
    statements = filter(is_statement, program.outputs)
    steps, outputs = scheduler.schedule_values([*results, *statements], given, successors)
    steps += parallel_copies(
        [Copy({None: 1}, given[x], outputs[i], x.size) for i, x in pairs.items()]
    )
    outputs = [given[pairs[i]] if i in pairs else x for i, x in enumerate(outputs)]
    feeds, stored = ([given[x] for x in each] for each in (program.feeds, program.stored))
    return Schedule(feeds, stored, scheduler.constants, outputs, steps)


def _values_in_loops(program: Program) -> Mapping[Primitive, list[Value]]:
    found = defaultdict(list)
    loops = (x for x in walk(program.outputs) if x.primitive in (SCAN, WHILE))
    for value in walk(y for x in loops for region in x.regions for y in region.results.values()):
        found[value.primitive].append(value)
    return found


class _Scheduler:
    def __init__(
        self,
        capabilities: Capabilities,
        dumps: Dumps,
        read_only: set[Buffer],
        looped: Mapping[Primitive, list[Value]],
    ) -> None:
        self._looped = looped
        self._capabilities, self._dumps, self._read_only = capabilities, dumps, read_only
        self.constants: dict[Buffer, Array] = {}

    def schedule_values(
        self,
        values: Sequence[Value],
        given: Mapping[Value, Buffer],
        successors: Mapping[Value, Value],
        *,
        in_tiled_region: bool = False,
    ) -> tuple[list[Step], list[Buffer]]:
        """See `ScheduleValues`."""
        outputs = [x for x in values if not is_statement(x)]
        read_only = {x for x, buffer in given.items() if buffer in self._read_only}
        overwrites = find_overwrites(toposort(values), read_only)
        roots = choose_fusion_roots(values, overwrites)
        for new, old in successors.items():
            overwrites.setdefault(new, []).append(old)
        # A kernel may use only the sizes that are bound and checked before it.
        in_memory = set(roots)
        groups = [
            group
            for phase in (phases(values) if len(outputs) < len(values) else [roots])
            for group in in_running_order(
                fuse([x for x in phase if x in in_memory], in_memory, overwrites), overwrites
            )
        ]
        self._dumps.write("fusion", functools.partial(format_groups, outputs, groups))
        storage = Storage(roots, [*outputs, *_read_across(groups)], given)
        results: defaultdict[Value, dict[Label, Buffer]] = defaultdict(dict)
        for root in roots:
            if root.primitive is CONCAT_IN_PLACE:
                storage.buffers |= dict.fromkeys(root.inputs, storage.buffer(root))
            if root.primitive is RESULT:
                own, label = results[root.inputs[0]], root.attributes["label"]
                storage.buffers[root] = own.setdefault(label, result_buffer(root))

        steps: list[Step] = []
        for group in groups:
            root = group.statements[0].root
            if group.kind != "alone":
                padded = [x.root for x in group.statements if x.root.primitive is p.PAD]
                steps += [
                    y
                    for x in padded
                    if x in storage.written
                    for y in padding_border_steps(x, storage)
                ]
                steps += GroupBuilder(group, storage, in_tiled_region, self._capabilities).steps()
            elif root in results:
                inputs = [storage.buffer(x) for x in root.inputs]
                build = tiled_region_steps if root.primitive is TILED_REGION else control_steps
                inner = functools.partial(
                    self.schedule_values, in_tiled_region=root.primitive is TILED_REGION
                )
                steps += build(root, inputs, results[root], inner)
            elif is_statement(root):
                steps.append(_statement_step(root, storage))
            elif root.primitive not in (RESULT, CONCAT_IN_PLACE):
                steps += _lone_steps(root, storage, self._capabilities, self._looped)
        buffers = [storage.buffer(x) for x in outputs]
        for x, buffer in storage.buffers.items():
            if x.primitive is p.CONSTANT and is_program_input(x):
                self.constants[buffer] = x.attributes["known_value"]
        return steps, buffers


def _statement_step(statement: Value, storage: Storage) -> Step:
    ops, attributes = provenance_of([statement]), statement.attributes
    if statement.primitive is BIND_SIZE:
        source = storage.buffer(statement.inputs[0])
        return BindSize(ops, attributes["symbol"], source, attributes["position"])
    failure, restarts = (
        functools.partial(failure_of, statement),
        attributes["on_failure"] != "raise",
    )
    return CheckSizes(ops, attributes["guard"], failure, restarts)


def _read_across(groups: Sequence[Group]) -> Iterator[Value]:
    for group in groups:
        own = {statement.root for statement in group.statements}
        for statement in group.statements:
            yield from (value for value, _ in statement.reads if value not in own)


def _lone_steps(
    root: Value,
    storage: Storage,
    capabilities: Capabilities,
    looped: Mapping[Primitive, list[Value]],
) -> list[Step]:
    if is_plain_copy(root):
        return StoreBuilder(root, storage).start_from(root)
    if root.primitive is INTERLEAVE:
        source, packed = (Access(storage.buffer(x), Index()) for x in (*root.inputs, root))
        (rows, blocks, _), units = root.attributes["plane"], root.attributes["units"]
        return [InterleaveKernel(provenance_of([root]), source, packed, rows, blocks, units)]
    if is_opaque(root):
        inputs, output = [storage.buffer(x) for x in root.inputs], storage.buffer(root)
        *operands, result = (Access(x, Index()) for x in (*inputs, output))
        site = Site(root, operands, result, looped.get(root.primitive, ()))
        native = lower_dense(site) if capabilities.dense_kernels else None
        return native or [HostStep(provenance_of([root]), root, inputs, output)]
    return lower_custom(root, storage, capabilities)
