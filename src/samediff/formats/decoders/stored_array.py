"""An array that lies in a file until it is needed."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import UINT8, Array, DType
from samediff.core.errors import FormatError
from samediff.formats.reading import opened


def cut_short(file: Path, length: int, needed: int) -> FormatError:
    return FormatError(
        f"{file} is cut short or damaged: it has {length:,} bytes of at least {needed:,}"
    )


@dataclass(frozen=True)
class StoredArray:
    file: Path
    # From when the offset was read.
    status: os.stat_result
    offset: int
    dtype: DType
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        if (end := self.offset + self.nbytes) > self.status.st_size:
            raise cut_short(self.file, self.status.st_size, end)
        # The process may have another working directory by the time of reading.
        object.__setattr__(self, "file", self.file.absolute())

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        """A new array. The file is not mapped, since its pages would count as memory too."""
        limits.check_tensor(self.shape, self.dtype.itemsize, f"a tensor of {self.file}")
        limits.current_usage().add_bytes(self.nbytes)
        content = np.empty(self.nbytes, UINT8)
        with opened(self.file) as stream:
            stream.seek(self.offset)
            stream.readinto(content.data)
            now, then = os.fstat(stream.fileno()), self.status
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise FormatError(f"{self.file} has changed since it was opened; load it again")
        return content.view(self.dtype).reshape(self.shape)
