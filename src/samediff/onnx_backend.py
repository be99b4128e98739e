"""This package as a back end of ONNX, following `onnx.backend.base`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from onnx.backend import base

from samediff.core.graph import Graph
from samediff.formats.onnx import reader
from samediff.runtime.function import Function

__all__ = ["Backend", "BackendRep", "prepare"]


class BackendRep(base.BackendRep):
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = Graph()
        reader.import_model(model, graph, Path("model"))
        inputs = [x for x in graph.tensors.values() if x.kind == "placeholder"]
        self._function = Function(graph, inputs, graph.declared_outputs, None)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        return tuple(self._function(*inputs))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        return BackendRep(model)


prepare = Backend.prepare
