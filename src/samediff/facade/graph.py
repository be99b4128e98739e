"""`SameDiff` and `load`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO

from samediff.facade.control import ControlFlow
from samediff.facade.derivatives import Derivatives
from samediff.facade.edits import Editing
from samediff.facade.files import Files
from samediff.facade.fitting import Fitting
from samediff.facade.inspection import Inspection
from samediff.facade.steps import TrainingSteps

if TYPE_CHECKING:
    from onnx import ModelProto

    from samediff import bitwise, cnn, fft, image, linalg, loss, math, nn, rnn
    from samediff.random import GraphRandom


class _Namespace:
    """A class attribute that is the op namespace of the same name, imported on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._module = f"samediff.{name}"

    def __get__(self, instance: object, owner: type) -> ModuleType:
        return importlib.import_module(self._module)


class SameDiff(Derivatives, ControlFlow, Editing, TrainingSteps, Fitting, Files, Inspection):
    """A typed computation graph, which can be run, differentiated, trained, edited and saved.

    Add inputs with `placeholder` and weights with `var`, and apply ops to them. Methods that take a
    Variable also take its name. The op namespaces are attributes, as in `sd.nn.relu(x)`.

    Args:
        backend: The default back end for everything that the graph runs: "cpu", "cuda" or
            "reference" (NumPy). If None, the process's default applies.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> x = sd.placeholder("x", "float32", ("batch", 2))
        >>> w = sd.var("w", [[1], [-1]], "float32")
        >>> y = sd.nn.relu(x @ w, name="y")
        >>> sd.output({"x": [[3.0, 1.0]]})
        {'y': array([[2.]], dtype=float32)}
    """

    if TYPE_CHECKING:
        bitwise, linalg, loss, math, nn = bitwise, linalg, loss, math, nn
        cnn, fft, image, rnn = cnn, fft, image, rnn
    else:
        bitwise, cnn, fft, image, linalg, loss, math, nn, rnn = (_Namespace() for _ in range(9))

    @property
    def random(self) -> GraphRandom:
        """The random ops, bound to this graph and its seed."""
        from samediff.random import GraphRandom

        return GraphRandom(self._graph)


def load(
    path: str | PathLike[str] | bytes | BinaryIO | ModelProto,
    *,
    verify: bool = True,
    backend: str | None = None,
    signature: str | None = None,
    mmap: bool = False,
    follow_training_mode: bool = False,
    converters: Mapping[str, Callable[[Any], Any]] | None = None,
) -> SameDiff:
    """Read a model from its file or folder, whose format is recognised by the content.

    The weights of an ONNX file, a frozen TensorFlow graph or a TensorFlow Lite file become
    constants; `convert_to_variables` makes them trainable. A SavedModel keeps its variables. A
    `.samediff`, SameDiff `.fb`, Keras or Deeplearning4j file keeps its training state as well. A
    language model, as a GGUF file or a folder of transformers or onnxruntime-genai, gives its graph
    from "input_ids" to "logits".

    Args:
        path: The model's file or folder. Or else the file's bytes, a file object that is
            open for reading them, or an `onnx.ModelProto`.
        verify: Whether to check the checksums.
        backend: The graph's default back end: "cpu", "cuda" or "reference".
        signature: For a SavedModel or a TensorFlow Lite file, the signature to read. By default
            `serving_default`, or the only one.
        mmap: For a `.samediff` file, map the weights into memory instead of reading them. Only then
            does the graph depend on the file afterwards.
        follow_training_mode: For an ONNX file, let its batch norms and dropouts act as PyTorch's do
            in training, and as for inference otherwise. By default they keep the file's mode.
        converters: For a Keras, Deeplearning4j or TensorFlow Lite file, functions that build its
            custom layers or ops, by their class or their own name. Each gets the node, and returns
            its result.

    Returns:
        The graph.

    Raises:
        ModelNotFoundError: There is no such file.
        FormatError: The file is damaged, or is not a model.

    Examples:
        >>> import pathlib, tempfile
        >>> sd = samediff.SameDiff()
        >>> y = (sd.placeholder("x", "float32", (None,)) * 2).rename("y")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     sd.save(pathlib.Path(folder, "model.samediff"))
        ...     model = samediff.load(pathlib.Path(folder, "model.samediff"))
        >>> model.output({"x": [4.0]})
        {'y': array([8.], dtype=float32)}
    """
    from samediff import formats

    sd = SameDiff(backend=backend)
    formats.read_into(
        sd._graph,
        path,
        verify=verify,
        signature=signature,
        mapped=mmap,
        follows_mode=follow_training_mode,
        converters=converters,
    )
    return sd
