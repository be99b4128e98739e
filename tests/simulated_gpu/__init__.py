"""A GPU on the host, so that all of the cuda back end runs where there is none.

It stands in for CuPy and cuBLAS, and runs each kernel's PTX over its grid.
"""

import shutil
import subprocess
import sys
import tempfile
import weakref
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from guard_pages import POISON, guarded

from samediff.backends.cuda import arrays, cublas, gpu, sequence
from samediff.backends.cuda.graph_segments import ZERO
from samediff.shapes.sizes import evaluate
from simulated_gpu.blas import WORKSPACE_BYTES, library
from simulated_gpu.device import Device


@contextmanager
def simulated_gpu():
    """Gives the device, whose `ptx` collects the code of every kernel that is loaded."""
    device, lend = Device(), gpu.Gpu.arena

    @contextmanager
    def arena(self, size, keep):
        """No run may rely on what the one before has left."""
        with lend(self, size, keep) as address:
            device.view(address, size)[:] = POISON
            yield address

    gpu.gpu.cache_clear()
    with (
        mock.patch.object(gpu.Gpu, "arena", arena),
        mock.patch.object(sequence, "_functions", weakref.WeakValueDictionary()),
        mock.patch.object(arrays, "_uploads", weakref.WeakValueDictionary()),
        mock.patch.object(cublas, "_library", return_value=library(device)),
        mock.patch.object(cublas, "WORKSPACE_BYTES", WORKSPACE_BYTES),
        mock.patch.object(sequence, "WORKSPACE_BYTES", WORKSPACE_BYTES),
    ):
        assert "cupy" not in sys.modules
        sys.modules["cupy"] = device.cupy()
        try:
            yield device
        finally:
            del sys.modules["cupy"]
            gpu.gpu.cache_clear()


@contextmanager
def temporaries_apart(device, side):
    """Gives each temporary a guard page of its own, in place of a slot of the arena."""
    places_in_arena = sequence.StepSequence.places

    def places(self, sizes):
        found, arena_bytes = places_in_arena(self, sizes)
        # A plan is cached, and so may outlive this block.
        kept = vars(self).setdefault("temporaries", [])
        for buffer, (base, _) in found.buffers.items():
            if base == sequence.ARENA:
                kept.append(device.register(guarded(evaluate(buffer.bytes, sizes), side)))
                found.buffers[buffer] = ZERO, kept[-1].ctypes.data
        return found, arena_bytes

    with mock.patch.object(sequence.StepSequence, "places", places):
        yield


PTXAS = shutil.which("ptxas")


def assemble(codes, architecture):
    """Has NVIDIA's assembler compile the kernels. Gives its report on registers and spills."""
    head, bodies = b"", []
    for number, code in enumerate(codes):
        head, mark, body = code.partition(b".address_size 64")
        head += mark
        bodies.append(body.replace(b"$L__", b"$L%d__" % number))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernels.ptx")
        source.write_bytes(b"".join([head, *bodies]))
        command = [PTXAS, "-v", f"-arch={architecture}", source, "-o", source.with_suffix(".cubin")]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr
