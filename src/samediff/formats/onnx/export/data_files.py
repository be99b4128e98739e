"""The external data files of large models: a free name for a new one, and removal of an old one.

Copies of a model share its data file, so a file is removed only if a save of ours wrote it and
no model in the folder refers to it any more.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from pathlib import Path

import onnx

from samediff.core.errors import SaveError

# The last bytes of each data file that we write. No tensor includes them, so runtimes ignore them.
SIGNATURE = b"external data written by samediff\n"
_CHUNK = 1 << 22
# The tag of `ir_version`, with which protobuf starts a serialised model.
_MODEL_START = b"\x08"


def reserve(model: Path) -> Path:
    """A new, empty file beside the model, under a name that no other file has or refers to."""
    for number in itertools.count():
        data = model.with_name(f"{model.name}.{number}.data" if number else f"{model.name}.data")
        if os.path.lexists(data) or _is_referred_to(data):
            continue
        try:
            data.touch(exist_ok=False)
        except FileExistsError:
            continue
        except OSError as error:
            failure = SaveError(f"cannot save {data}: {error.strerror or error}")
            failure.errno = error.errno
            raise failure from None
        break
    return data


def written_for(model: Path) -> list[Path]:
    """The data files that we wrote for the model that is now at this path."""
    pattern = re.compile(re.escape(model.name) + r"(\.\d+)?\.data")
    with contextlib.suppress(OSError):
        beside = [x for x in model.parent.iterdir() if pattern.fullmatch(x.name)]
        return [x for x in beside if _is_signed(x) and _refers_to(model, x)]
    return []


def remove_if_unused(data: Path) -> None:
    """Deletes a data file, unless a file beside it refers to it or cannot be read."""
    with contextlib.suppress(OSError):
        if not any(_refers_to(x, data) for x in data.parent.iterdir()):
            data.unlink()


def _is_signed(data: Path) -> bool:
    if data.is_symlink() or not data.is_file():
        return False
    with data.open("rb") as stream:
        stream.seek(max(0, data.stat().st_size - len(SIGNATURE)))
        return stream.read() == SIGNATURE


def _is_referred_to(data: Path) -> bool:
    with contextlib.suppress(OSError):
        return any(_refers_to(x, data) for x in data.parent.iterdir())
    return False


def _refers_to(file: Path, data: Path) -> bool:
    """Searches for the bytes of a `location` entry, since parsing would hold the whole model."""
    if not file.is_file():
        return False
    entries = [
        onnx.StringStringEntryProto(key="location", value=folder + data.name).SerializeToString()
        for folder in ("", "./")
    ]
    with file.open("rb") as stream:
        if stream.read(1) != _MODEL_START:
            return False
        window = b""
        while chunk := stream.read(_CHUNK):
            window = window[-len(entries[-1]) :] + chunk
            if any(entry in window for entry in entries):
                return True
    return False
