"""Says what a file or folder is, when it is not a model that we read, and what to do about it.

Each description completes the sentence "FILE is ...".
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

# The number of leading bytes that sniffing looks at.
START = 512
GGUF_MAGIC = b"GGUF"

_PYTORCH = "a PyTorch file, which is not read; export the model with torch.onnx.export"
_ARCHIVE = "an archive or a compressed file; unpack it first"
_JAVA = (
    "in SameDiff's {} format, which is not supported; write a .fb file from Java with asFlatFile"
)
_CHECKPOINT = "a TensorFlow checkpoint, which holds weights alone; save the model as a SavedModel"

_DOWNLOADS = {
    rb"version https://(git-lfs|hawser)": (
        "a Git LFS pointer, not the file that it stands for; run `git lfs pull`, or download the "
        "file itself"
    ),
    rb"/annex/objects/": "a git-annex pointer, not the file itself; run `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype html|html|head|body)\b": (
        "an HTML page, such as a server sends for an error, a login or a preview; download the "
        "raw file"
    ),
    rb"(<\?xml[^>]*>\s*)?<Error>": "a server's error message in XML; download the file again",
}
_FORMATS = {
    rb"..\0\0ORTM": "in onnxruntime's own format; use the .onnx file that it was made from",
    rb"..\0\0ET\d\d": f"an ExecuTorch program, {_PYTORCH}",
    GGUF_MAGIC: "a GGUF file, which is read only from a file on disk; load it by its path",
    rb"SDNB": _JAVA.format(".sdnb"),
    rb"\x80\x02\x8a\x0al\xfc\x9cF": _PYTORCH,
    rb"\x80[\x02-\x05][^\0]": (
        "a Python pickle, which is never opened since it can run code; export the model to ONNX, "
        "as with torch.onnx.export or skl2onnx"
    ),
    rb"\x93NUMPY": "a NumPy array, not a model",
    rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": _ARCHIVE,
    rb".{257}ustar(\0|  \0)": _ARCHIVE,
}
# By the name of a member of a zip file.
_MEMBERS = {
    r"(.*/)?(data\.pkl|archive_format|serialized_exported_program\.json)": _PYTORCH,
    r".*\.npy": "an archive of NumPy arrays, not a model",
}
# By a file's own name, where its content says nothing.
_NAMES = {
    r".*\.(index|data-\d+-of-\d+)|checkpoint": f"part of {_CHECKPOINT}",
    r".*\.meta": "a TensorFlow 1 MetaGraph; freeze the graph, or save it as a SavedModel",
    r".*\.onnx[._]data": "the external data of an ONNX model; load the .onnx file beside it",
    r".*\.(pt|pth)|pytorch_model.*\.bin": _PYTORCH,
    r".*\.ml(model|package)": "a Core ML model, which is not read; export its source to ONNX",
}
_MODEL_NAME = r".*\.(samediff|onnx|fb|pb|pbtxt|tflite|gguf|keras|h5|hdf5)"


def _by_start(table: dict[bytes, str], start: bytes) -> str | None:
    return next((x for pattern, x in table.items() if re.match(pattern, start, re.DOTALL)), None)


def _by_name(table: dict[str, str], names: list[str]) -> str | None:
    found = (x for pattern, x in table.items() if any(re.fullmatch(pattern, n) for n in names))
    return next(found, None)


def failed_download(start: bytes) -> str | None:
    """Describe a file that is a pointer or an error page in place of the real download."""
    return _by_start(_DOWNLOADS, start[:START])


def other_format(start: bytes) -> str | None:
    """Describe a file whose first bytes prove that it is in a format that we do not read."""
    return failed_download(start) or _by_start(_FORMATS, start[:START])


def other_archive(names: list[str], starts: Iterable[bytes]) -> str:
    """Describe a zip file by its members' names, or else by the first bytes of some."""
    if found := _by_name(_MEMBERS, names):
        return found
    return _JAVA.format(".sdz") if b"SDNB" in starts else _ARCHIVE


def unrecognised(file: Path, content: bytes) -> str:
    """Describe a file that no format has recognised."""
    from samediff.formats.wire import missing_bytes

    if named := _by_name(_NAMES, [file.name.lower()]):
        return named
    if not content.strip(b"\0"):
        return "all zeros, as a download or a copy that never finished leaves it"
    # An ONNX model starts with its version, and a GraphDef with a node, which starts with its name.
    starts = {rb"\x08[\x01-\x1f]": "an ONNX model", rb"\n[\x80-\xff]*.\n": "a TensorFlow graph"}
    if (kind := _by_start(starts, content[:START])) and (missing := missing_bytes(content)):
        length = f"{len(content):,} bytes of at least {len(content) + missing:,}"
        return f"{kind} that is cut short or damaged: it has {length}"
    if content.startswith(b"\x08\x01\x12"):
        return "a SavedModel's main file, which must be named saved_model.pb and lie in its folder"
    known = "a model in any format that is read"
    text = content[:80].decode(errors="replace")
    if len(text) > 2 and all(c.isprintable() or c.isspace() for c in text) and "\ufffd" not in text:
        return f"not {known}, but text that starts {text!r}"
    return f"not {known}, or it is damaged or cut short"


def folder_without_model(folder: Path) -> str:
    lead = "a folder, but not a SavedModel: it has no saved_model.pb"
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        return f"a folder that cannot be read: {error.strerror}"
    models = [
        name
        for name in names
        if re.fullmatch(_MODEL_NAME, name.lower())
        or any(os.path.isfile(folder / name / x) for x in ("saved_model.pb", "model.onnx"))
    ]
    if models:
        return f"{lead}; name a model within it: {', '.join(map(repr, models[:5]))}"
    weights = {r".*\.safetensors": "weights without a graph or a config.json"}
    if held := _by_name(_NAMES | weights, names):
        return f"{lead}. It holds {held}"
    return f"{lead}, and no other model" if names else f"{lead}, and is empty"
