"""Reads the arrays and attributes of an HDF5 file.

h5py parses it in a child process, since the HDF5 library crashes or hangs on some damaged files.
The child gets the file's bytes and not its path, follows no link, and loads no filter plugin.
"""

from __future__ import annotations

import importlib.util
import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import BFLOAT16, UINT8, Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.core.extras import extra_module
from samediff.formats.layouts import check_layout

_CHILD = Path(__file__).with_name("hdf5_child.py")


@dataclass
class Hdf5:
    """Both are keyed by the path within the file, without a leading slash."""

    arrays: dict[str, Array]
    attributes: dict[str, dict[str, Any]]

    def text(self, path: str, name: str) -> str | None:
        found = self.attributes.get(path, {}).get(name)
        return found if isinstance(found, str) else None

    def names(self, path: str, name: str) -> list[str]:
        """A list of strings. Keras cuts a long one into the attributes NAME0, NAME1 and so on."""
        attributes = self.attributes.get(path, {})
        keys = [name] if name in attributes else [f"{name}{n}" for n in range(len(attributes))]
        parts = [attributes.get(key) or [] for key in keys]
        check_layout(parts, [[str]], name)
        return [each for part in parts for each in part]

    def listed_arrays(self, group: str) -> list[tuple[str, Array]]:
        """The arrays that a group lists as its `weight_names`, in that order."""
        names = self.names(group, "weight_names")
        if missing := [name for name in names if f"{group}/{name}" not in self.arrays]:
            raise FormatError(f"the weight {missing[0]!r} is missing")
        return [(name, self.arrays[f"{group}/{name}"]) for name in names]


def read_hdf5(content: bytes, label: object) -> Hdf5:
    if importlib.util.find_spec("h5py") is None:
        extra_module("h5py", "reading a Keras model", "keras")
    damaged = f"{label} is an HDF5 file that is damaged or cut short"
    # The child finds h5py where this process does.
    environment = {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
    environment |= {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", str(_CHILD), str(len(content))]
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    child = subprocess.Popen(
        command, env=os.environ | environment, stderr=subprocess.DEVNULL, **pipes
    )
    try:
        with child:
            try:
                return _receive(child, content, label, damaged)
            finally:
                child.kill()
    except (BrokenPipeError, EOFError):
        raise FormatError(f"{damaged}: the HDF5 library failed on it") from None


def _receive(child: Any, content: bytes, label: object, damaged: str) -> Hdf5:
    child.stdin.write(content)
    child.stdin.flush()
    if not (line := child.stdout.readline()).endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    if "error" in header:
        raise FormatError(f"{damaged}: {header['error']}")
    if header["foreign"]:
        raise UnsupportedError(
            f"{header['foreign'][0]!r} in {label} is a link, or keeps its data in another file; "
            "these are never followed"
        )
    for each in header["datasets"]:
        item_size = np.dtype(each["dtype"]).itemsize
        limits.check_tensor(each["shape"], item_size, f"the weight {each['name']!r}")
        count = max(math.prod(each["shape"]), math.prod(each["chunks"] or [0]))
        limits.current_usage().add_bytes(count * item_size)
    child.stdin.write(b"\n")
    child.stdin.flush()
    arrays = {}
    for each in header["datasets"]:
        array = np.empty(each["shape"], each["dtype"])
        if array.size and child.stdout.readinto(array.reshape(-1).view(UINT8)) < array.nbytes:
            raise EOFError
        # HDF5 has no bfloat16, which Keras stores as opaque pairs of bytes.
        array = array.view(BFLOAT16) if array.dtype == "V2" else array
        arrays[each["name"]] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return Hdf5(arrays, header["attributes"])
