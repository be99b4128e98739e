"""Reads an opened Keras file into a graph."""

from __future__ import annotations

from samediff.formats.keras.compiling import add_training
from samediff.formats.keras.files import KerasFile
from samediff.formats.keras.importer import Importer
from samediff.formats.keras.structure import read_structure
from samediff.formats.keras.weights import assign_weights
from samediff.formats.node import UserConverters
from samediff.graph.graph import Graph


def import_model(file: KerasFile, graph: Graph, converters: UserConverters) -> None:
    model = read_structure(file, converters)
    importer = Importer(graph, file, converters)
    importer.check(model)
    assign_weights(model, file)
    importer.convert(model)
    add_training(importer, model, converters)
