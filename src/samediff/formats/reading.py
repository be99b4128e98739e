"""Limits, error translation and data-file checks that all readers share."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from samediff.core import limits
from samediff.core.error_translation import translate_error
from samediff.core.errors import (
    AllocationError,
    ArgumentError,
    FormatError,
    LimitError,
    ModelNotFoundError,
    SameDiffError,
)
from samediff.core.origin import ImportedNode, importing
from samediff.formats.sniffing import START, failed_download

# What errors call a model that was not given by its path.
IN_MEMORY = Path("<model>")


@contextmanager
def translating(kind: type[SameDiffError], lead: str) -> Iterator[None]:
    """Turn an error that is not one of ours into `kind`, with a message that starts with `lead`."""
    try:
        yield
    except (SameDiffError, Warning):
        raise
    except Exception as error:
        raise translate_error(error, kind, lead) from error


@contextmanager
def reading(label: object, kind: type[SameDiffError] = FormatError) -> Iterator[None]:
    """Enforce the resource limits while a file is read, and turn foreign errors into `kind`."""
    try:
        with translating(kind, f"{label} is malformed"), limits.tracking_usage():
            yield
    except (LimitError, AllocationError) as error:
        error.cause = f"cannot read {label}: {error.cause}"
        raise


@contextmanager
def converting(origin: ImportedNode, op_type: str) -> Iterator[None]:
    """Attribute the tensors added and the errors raised in this block to one node of a file."""
    try:
        with translating(FormatError, "the node is malformed"), importing(origin):
            limits.current_usage().add_node()
            yield
    except SameDiffError as error:
        # A node inside a sub-graph or function is a more precise origin than its parent.
        inner = error.origin if isinstance(error.origin, ImportedNode) else origin
        error.blame(error.op or op_type, inner)
        raise


def as_path(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected the path of a file, got {type(path).__name__}")
    if "\0" in str(file := Path(os.fsdecode(path))):
        raise ArgumentError(f"a path cannot hold a NUL, got {path!r}")
    return file


@contextmanager
def opened(file: Path) -> Iterator[BufferedReader]:
    try:
        with file.open("rb") as stream:
            yield stream
    except SameDiffError:
        raise
    except FileNotFoundError:
        link = f": it links to {os.readlink(file)}, which is missing" if file.is_symlink() else ""
        raise ModelNotFoundError(f"there is no file {file}{link}") from None
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None


def companion(model_file: Path, location: str) -> Path:
    """The path of a data file that a model names: a regular file in the model's folder."""
    if model_file is IN_MEMORY:
        raise FormatError(f"its data is in the file {location!r}, so load the model by its path")
    folder, relative = model_file.parent, Path(location)
    outside = FormatError(f"its data, {location!r}, is outside the model's folder")
    if "\0" in location or relative.is_absolute() or ".." in relative.parts:
        raise outside
    file = Path(os.path.realpath(folder / relative))
    # In a download cache, the model and its data are both links into one other folder.
    if not any(file.is_relative_to(x) for x in (folder.resolve(), model_file.resolve().parent)):
        raise outside
    if not os.path.isfile(file):
        raise FormatError(f"there is no file {folder / relative}; copy it along with the model")
    with file.open("rb") as stream:
        if found := failed_download(stream.read(START)):
            raise FormatError(f"{folder / relative} is {found}")
        limits.current_usage().file_sizes[file] = stream.seek(0, os.SEEK_END)
    return file
