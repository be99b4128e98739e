"""The command that fine-tunes a language model."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from samediff.cli import options
from samediff.cli.array_files import check_target
from samediff.cli.reporting import note
from samediff.cli.training import print_history
from samediff.core.errors import ArgumentError
from samediff.training import Checkpoints

# A name with one of these is meant as a file, so no folder is made under it.
_FILE_SUFFIXES = (
    ".bin",
    ".fb",
    ".ggml",
    ".json",
    ".jsonl",
    ".onnx",
    ".pt",
    ".safetensors",
    ".samediff",
)


def finetune(
    source: Annotated[
        Path,
        Argument(metavar="MODEL", help="A GGUF file, or a model's folder.", show_default=False),
    ],
    data: Annotated[
        Path,
        Argument(
            metavar="DATA",
            help='JSON Lines, each with "text", "messages", or "prompt" and "completion".',
            show_default=False,
        ),
    ],
    target: Annotated[
        Path,
        Option("--to", "-o", metavar="OUT", help="A merged .gguf file, or a folder for PEFT."),
    ],
    adapter: Annotated[
        bool, Option("--adapter", help="Write only the adapters to the .gguf file.")
    ] = False,
    rank: Annotated[
        int | None, Option(min=1, metavar="N", help="The adapters' rank, by default 8.")
    ] = None,
    alpha: Annotated[
        float | None, Option(metavar="X", help="Scales them. By default twice the rank.")
    ] = None,
    modules: Annotated[
        list[str] | None,
        Option("--target", metavar="NAME", help="Adapt only such matrices, as q_proj. Repeats."),
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, metavar="N", help="Passes over the data, by default 3.")
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Examples for each update, by default 1.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(metavar="RATE", help="By default it falls with the size of the data.")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="For the adapters and for shuffling.")
    ] = None,
    validation: Annotated[
        Path | None, Option(metavar="FILE", help="Examples to score after each epoch.")
    ] = None,
    checkpoints: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Keep a checkpoint, from each epoch or every ten minutes."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from that checkpoint, if there is one.")
    ] = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Fine-tune a language model with LoRA, and save the result.

    Example: samediff finetune model.gguf chats.jsonl -o tuned.gguf
    """
    from samediff.cli.json_lines import read_json_lines
    from samediff.formats.decoders.gguf_merged import check_mergeable
    from samediff.text import LanguageModel, saving

    if resume and checkpoints is None:
        raise ArgumentError("--resume needs --checkpoints")
    is_file = saving.is_gguf_name(target)
    _check_output(target, is_file, [source, data, *filter(None, [validation])], force)
    if is_file and adapter:
        saving.check_adapter_path(target)
    examples, held_out = read_json_lines(data), read_json_lines(validation) if validation else None
    model, merges = LanguageModel.load(source), is_file and not adapter
    if merges:
        check_mergeable(model._decoder, "pass --adapter or -o FOLDER")
    listeners = []
    if checkpoints is not None:
        listeners.append(Checkpoints(checkpoints, every_epochs=1, every_seconds=600, keep_last=1))
    history = model.finetune(
        examples,
        rank=rank,
        alpha=alpha,
        targets=modules or None,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        validation_data=held_out,
        listeners=listeners,
        resume=resume,
        seed=seed,
        verbose=True,
    )
    if merges:
        model.save(target)
    else:
        model.save_lora(target)
    note(f"wrote {target}")
    if as_json:
        print_history(target, history)


def _check_output(target: Path, is_file: bool, sources: Sequence[Path], force: bool) -> None:
    if is_file or not target.is_dir():
        check_target(target, sources, force=force)
        if not is_file and (os.path.lexists(target) or target.suffix.lower() in _FILE_SUFFIXES):
            raise ArgumentError(f"{target} must end in .gguf, or be a folder for the adapters")
        if target.exists() and not target.is_file():
            raise ArgumentError(f"cannot write {target}: it is not a regular file")
    folder = target if target.is_dir() else Path(os.path.realpath(target)).parent
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ArgumentError(f"cannot write {target}: {error.strerror}") from None
