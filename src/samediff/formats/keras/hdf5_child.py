"""The program that parses an HDF5 file for `hdf5.py`. It imports nothing of this package.

It reads the file's bytes from standard input, and writes one line of JSON: the attributes, and each
dataset's type and shape. After one more byte of input, it writes the datasets' elements.
"""

from __future__ import annotations

import io
import json
import sys
from typing import Any

# The HDF5 library can loop for ever on a damaged file.
_LEAST_SECONDS, _BYTES_PER_SECOND = 4, 2_000_000


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float) else None


def _describe(file: Any) -> dict[str, Any]:
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    foreign = [name for name, link in links.items() if not isinstance(link, h5py.HardLink)]
    objects = {"": file} | {name: file[name] for name in links if not foreign}
    datasets = {name: x for name, x in objects.items() if isinstance(x, h5py.Dataset)}
    foreign += [name for name, x in datasets.items() if x.external or x.is_virtual]
    return {
        "foreign": foreign,
        "attributes": {
            name: {key: _plain(value) for key, value in x.attrs.items()}
            for name, x in objects.items()
        },
        "datasets": [
            {"name": name, "dtype": x.dtype.str, "shape": x.shape, "chunks": x.chunks}
            for name, x in datasets.items()
            if x.dtype.kind in "biufV" and not x.dtype.hasobject and x.shape is not None
        ],
    }


def main(length: int) -> None:
    if sys.platform != "win32":
        import resource

        seconds = _LEAST_SECONDS + length // _BYTES_PER_SECOND
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not 0 <= (most := resource.getrlimit(resource.RLIMIT_CPU)[1]) <= seconds:
            resource.setrlimit(resource.RLIMIT_CPU, (seconds, most))
    import h5py

    source, sink = sys.stdin.buffer, sys.stdout.buffer
    content = io.BytesIO(source.read(length))
    try:
        file = h5py.File(content, "r")
        header = _describe(file)
    except Exception as error:
        header = {"error": str(error) or type(error).__name__}
    sink.write(json.dumps(header).encode() + b"\n")
    sink.flush()
    if source.read(1):
        for each in header["datasets"]:
            sink.write(file[each["name"]][...].tobytes())
        sink.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
