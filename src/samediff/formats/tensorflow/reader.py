"""Recognises a GraphDef, in binary or as text, and reads it into a graph."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from samediff.core.errors import FormatError
from samediff.formats.tensorflow.graph_def import flow_nodes
from samediff.formats.tensorflow.importer import Importer
from samediff.formats.tensorflow.messages import GraphDef
from samediff.graph.graph import Graph

_TEXT_START = re.compile(rb"(?:\s|#[^\n]*+)*+(?:node|library|versions)\s*:?\s*[{<\[]")


def parse(content: bytes, file: Path) -> Any:
    """The GraphDef, or None if these bytes are not one."""
    try:
        if _TEXT_START.match(content):
            definition = text_format.Parse(content.decode(), GraphDef(), allow_unknown_field=True)
        else:
            definition = GraphDef.FromString(content)
    except DecodeError:
        return None
    except (text_format.ParseError, ValueError) as error:
        raise FormatError(f"{file} is not a valid TensorFlow graph: {error}") from None
    return definition if definition.node and all(x.name and x.op for x in definition.node) else None


def import_graph(definition: Any, graph: Graph, file: Path) -> None:
    import_all(Importer(graph, file, definition, flow_nodes(definition.node), {}))


def import_all(importer: Importer) -> None:
    """Convert every node. The outputs are those of the nodes that nothing reads."""
    graph, structure = importer.graph, importer.structure
    with graph.scope(importer.prefix):
        importer.walk().convert_all(importer.name_output)
    read = {x for node in structure.order for x in structure.sources(node)}
    last = [x for x in structure.nodes.values() if x not in read and x.name in graph.tensors]
    # A loop has an exit for each of its variables, wanted or not.
    tensors = [graph.tensors[x.name] for x in [x for x in last if x.role != "exit"] or last]
    importer.finish([x for x in tensors if x.kind == "array"] or tensors)
