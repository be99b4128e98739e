"""The compiler's stages in order: the passes over the primitive IR, lowering and aliasing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from samediff.compiler.capabilities import Capabilities
from samediff.compiler.dumps import Dumps
from samediff.compiler.loop_ir.printer import format_schedule
from samediff.compiler.loop_ir.steps import Schedule
from samediff.compiler.lowering.copies import with_copy_kernels
from samediff.compiler.lowering.schedule import schedule
from samediff.compiler.memory.aliasing import alias_buffers
from samediff.compiler.passes.attention import fuse_attention
from samediff.compiler.passes.block_products import expand_blocks, form_block_products
from samediff.compiler.passes.checkpoints import inline_checkpoints
from samediff.compiler.passes.concat_elimination import eliminate_concats
from samediff.compiler.passes.contractions import form_contractions
from samediff.compiler.passes.dead_code import eliminate_dead_results
from samediff.compiler.passes.quantised_products import form_narrow_products
from samediff.compiler.passes.simplify import simplify
from samediff.compiler.passes.small_products import expand_small_products
from samediff.compiler.passes.window_reductions import form_window_reductions
from samediff.core import progress, settings
from samediff.ir.printer import format_program
from samediff.ir.program import Program
from samediff.ir.traversal import GraphPass
from samediff.ir.verifier import VerificationError, verify


@dataclass(frozen=True)
class Pass:
    name: str
    run: GraphPass
    is_supported: Callable[[Capabilities], bool] = lambda capabilities: True


PASSES = (
    Pass("checkpoints", inline_checkpoints),
    # Early, so that no later pass spends time on a loop's unused histories.
    Pass("dead-results", eliminate_dead_results),
    Pass("simplify", simplify),
    Pass("dead-results-again", eliminate_dead_results),
    Pass("quantised-products", form_narrow_products, lambda able: able.narrow_operands),
    Pass("block-products", form_block_products, lambda able: able.narrow_operands),
    Pass("block-expansion", expand_blocks),
    # Attention is matched on plain matmuls, so it comes before they become contractions.
    Pass("attention", fuse_attention, lambda capabilities: capabilities.tiled_regions),
    Pass("window-reductions", form_window_reductions, lambda able: able.window_kernels),
    Pass("small-products", expand_small_products),
    Pass("contractions", form_contractions),
    # Last, since no rewrite knows the primitives that it makes.
    Pass("concat-elimination", eliminate_concats),
)


def compile_program(
    program: Program, capabilities: Capabilities, dumps: Dumps | None = None
) -> Schedule:
    """The steps that compute a program, for a back end with these capabilities."""
    dumps = dumps or Dumps()
    _inspect(program, program, "traced", dumps)
    for done, each in enumerate(PASSES):
        progress.report("optimising", done, len(PASSES) + 1)
        if each.is_supported(capabilities):
            before, program = program, replace(program, outputs=tuple(each.run(program.outputs)))
            _inspect(program, before, each.name, dumps)
    progress.report("optimising", len(PASSES), len(PASSES) + 1)
    scheduled = schedule(program, capabilities, dumps)
    if settings.aliases_buffers():
        scheduled = alias_buffers(scheduled, program.donated)
    scheduled = replace(scheduled, steps=with_copy_kernels(scheduled.steps))
    dumps.write("loop-ir", functools.partial(format_schedule, scheduled))
    return scheduled


def _inspect(program: Program, before: Program, stage: str, dumps: Dumps) -> None:
    dumps.write(stage, functools.partial(format_program, program))
    if settings.verifies_ir():
        try:
            verify(program, like=before)
        except VerificationError as error:
            error.add_note(f"in the stage {stage!r}")
            raise
