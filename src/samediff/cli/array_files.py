"""Reads and writes files of arrays."""

from __future__ import annotations

import io
import re
import tokenize
import urllib.parse
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from samediff.cli.csv_output import write_csv
from samediff.cli.reporting import widened
from samediff.core import limits
from samediff.core.dtypes import BFLOAT16, COMPLEX, LOW_BIT, STRING, Array
from samediff.core.errors import ArgumentError, FeedError, SameDiffError
from samediff.formats.archives import BOUNDED_METHODS
from samediff.formats.atomic import write_atomically
from samediff.formats.reading import reading
from samediff.formats.sniffing import START, failed_download

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", ".csv")


def read_arrays(path: Path) -> Array | dict[str, Array] | None:
    """The array of a .npy file, or the arrays of an archive. None if it is neither."""
    with reading(path, FeedError):
        return _read_arrays(path)


def _read_arrays(path: Path) -> Array | dict[str, Array] | None:
    import safetensors.numpy

    with path.open("rb") as file:
        start = file.read(START)
    if found := failed_download(start) if start else "empty":
        raise FeedError(f"{path} is {found}")
    try:
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        if start.startswith(b"PK\x03\x04"):
            return _read_archive(path)
        if start[7:9] == b"\0{":
            return safetensors.numpy.load_file(path)
    except SameDiffError:
        raise
    except (
        ValueError,
        TypeError,
        EOFError,
        OverflowError,
        OSError,
        SyntaxError,
        tokenize.TokenError,
        # zipfile raises this for a password, and for a method or version that it lacks.
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
        safetensors.SafetensorError,
    ) as error:
        pickled = "object" in str(error).lower()
        cause = (
            "it holds Python objects, which are never unpickled"
            if pickled
            else f"it is damaged or cut short ({error})"
        )
        raise FeedError(f"cannot read {path}: {cause}") from None
    if path.suffix.lower() in (".npy", ".npz", ".safetensors"):
        raise FeedError(f"{path} is damaged, or is not a {path.suffix} file")
    return None


def _read_archive(path: Path) -> dict[str, Array]:
    limits.current_usage().file_sizes[path] = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if not all(
            x.filename.endswith(".npy") and x.compress_type in BOUNDED_METHODS for x in members
        ):
            raise FeedError(
                f"cannot read {path}: it is a workbook or another archive; save it as CSV or .npz"
            )
        limits.current_usage().add_bytes(sum(x.file_size for x in members))
        return {
            x.filename.removesuffix(".npy"): np.lib.format.read_array(archive.open(x))
            for x in members
        }


def check_target(target: Path, sources: Iterable[Path], *, force: bool) -> None:
    """Check, before any work is done, that `target` can be written and is not an input."""
    if target.is_dir():
        raise ArgumentError(f"cannot write {target}: it is a folder")
    if not target.parent.is_dir():
        raise ArgumentError(f"cannot write {target}: there is no folder {target.parent}")
    if not force and target.exists() and any(x.exists() and x.samefile(target) for x in sources):
        raise ArgumentError(f"{target} is also an input; choose another name, or pass --force")


def check_format(target: Path, count: int) -> None:
    """Check that the suffix of `target` names a format that can hold `count` arrays."""
    suffix = target.suffix.lower()
    if suffix not in ARRAY_SUFFIXES:
        raise ArgumentError(f"{target} must end in one of {', '.join(ARRAY_SUFFIXES)}")
    if suffix in (".npy", ".csv") and count != 1:
        raise ArgumentError(f"{target} can hold one array, not {count}; use .npz")


def write_arrays(target: Path, arrays: Mapping[str, Array]) -> None:
    import safetensors.numpy

    suffix, content = target.suffix.lower(), io.BytesIO()
    if suffix in (".csv", ".safetensors") and any(x.dtype in COMPLEX for x in arrays.values()):
        raise ArgumentError(f"{target} cannot hold complex numbers; use .npy or .npz")
    if suffix == ".csv":
        write_csv(target, list(arrays.values()))
        return
    if suffix == ".safetensors":
        if any(x.dtype == STRING for x in arrays.values()):
            raise ArgumentError(f"{target} cannot hold strings; use .npz")
        plain = {name: widened(x) if x.dtype in LOW_BIT else x for name, x in arrays.items()}
        if "__metadata__" in plain:
            raise ArgumentError(f"{target} cannot hold an array named __metadata__; use .npz")
        content.write(safetensors.numpy.save(plain))
    elif suffix == ".npz":
        # np.savez takes names as keywords, and so cannot write one called "file".
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{_member_name(name)}.npy", "w", force_zip64=True) as member:
                    np.save(member, _for_numpy(array))
    else:
        np.save(content, _for_numpy(*arrays.values()))
    write_atomically(target, [content.getbuffer()])


def _member_name(name: str) -> str:
    """`name`, percent-encoded if a zip cannot hold it or it would unpack outside its folder."""
    escapes = ".." in re.split(r"[/\\]", name) or re.match(r"[/\\]|[A-Za-z]:[/\\]", name)
    if escapes or not name.isprintable():
        return urllib.parse.quote(name, safe="", errors="surrogatepass")
    return name


def _for_numpy(array: Array) -> Array:
    """An array that `np.save` can write: it has no ml_dtypes, and would pickle our strings."""
    if array.dtype == STRING:
        return np.array(array.tolist(), str).reshape(array.shape)
    return widened(array) if array.dtype in LOW_BIT | {BFLOAT16} else array
