"""What every reader does around a file, a node and the files that a model refers to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from samediff.core import limits
from samediff.core.error_translation import as_own_error
from samediff.core.errors import AllocationError, FormatError, LimitError, SameDiffError
from samediff.core.origin import ImportedNode, importing
from samediff.formats.sniffing import START, failed_download


@contextmanager
def reading(label: object, kind: type[SameDiffError] = FormatError) -> Iterator[None]:
    """Within this the limits are counted, and only our own errors get out."""
    try:
        try:
            with limits.tallying():
                yield
        except (SameDiffError, Warning):
            raise
        except Exception as error:
            raise as_own_error(error, kind, f"{label} is malformed") from error
    except (LimitError, AllocationError) as error:
        error.cause = f"cannot read {label}: {error.cause}"
        raise


@contextmanager
def converting(origin: ImportedNode, op_type: str) -> Iterator[None]:
    """Within this, what is added to a graph and what goes wrong are put down to one node."""
    try:
        try:
            with importing(origin):
                limits.tally().add_node()
                yield
        except (SameDiffError, Warning):
            raise
        except Exception as error:
            raise as_own_error(error, FormatError, "the node is malformed") from error
    except SameDiffError as error:
        # A node inside a sub-graph or function says more than the one that holds it.
        inner = error.origin if isinstance(error.origin, ImportedNode) else origin
        error.blame(error.op or op_type, inner)
        raise


def companion(model_file: Path, location: str) -> Path:
    """The file of weights that a model names. It must be a regular one in the model's folder."""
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
        limits.tally().file_sizes[file] = stream.seek(0, os.SEEK_END)
    return file
