"""`SameDiff` and `load`."""

from __future__ import annotations

from os import PathLike

from samediff import (
    bitwise,
    cnn,
    fft,
    image,
    linalg,
    loss,
    math,
    nn,
    rnn,
)
from samediff.facade.adapting import Adapting
from samediff.facade.control import ControlFlow
from samediff.facade.derivatives import Derivatives
from samediff.facade.edits import Editing
from samediff.facade.files import Files
from samediff.facade.fitting import Fitting
from samediff.facade.inspection import Inspection
from samediff.facade.steps import TrainingSteps
from samediff.random import GraphRandom


class SameDiff(
    Derivatives, ControlFlow, Editing, TrainingSteps, Fitting, Adapting, Files, Inspection
):
    """A typed computation graph. Its methods take a Variable or its name.

    `backend` is the default for everything that the graph runs: "cpu", "cuda" or "reference".
    """

    bitwise, linalg, loss, math, nn = bitwise, linalg, loss, math, nn
    cnn, fft, image, rnn = cnn, fft, image, rnn

    @property
    def random(self) -> GraphRandom:
        """The random ops, bound to this graph and its seed."""
        return GraphRandom(self._graph)


def load(
    path: str | PathLike[str],
    *,
    verify: bool = True,
    backend: str | None = None,
    signature: str | None = None,
    mmap: bool = False,
) -> SameDiff:
    """Open a model file, whose format is recognised by its content.

    The graph does not depend on the file afterwards, unless `mmap` asks for the weights of a
    `.samediff` file to be views of it. Checksums are checked unless `verify` is False.

    The weights of an ONNX file or a frozen TensorFlow graph become constants. Of a
    SavedModel folder, one `signature` is read: by default `serving_default`, or the only one.
    A SameDiff `.fb` file keeps its variables and its training state.
    """
    from samediff import formats

    sd = SameDiff(backend=backend)
    formats.read_into(sd._graph, path, verify=verify, signature=signature, mapped=mmap)
    return sd
