"""We read what ND4J's importers make of TensorFlow's and ONNX's test graphs.

Where Java cannot import a graph, or then gives another result than its source does, the file says
nothing about the right result, and the case is skipped. These files are not recorded, since they
come from others' data.
"""

import functools
import io
import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from nd4j_pack import assert_agree
from onnx.backend.test.case.node import collect_testcases

import samediff
from nd4j import graphs
from nd4j.jvm import DATA_TYPES, JavaError, java

TENSORFLOW_PACK = Path(__file__).parents[3] / "shared" / "data" / "tf-graphs.zip"
# As in the scorers of those graphs.
TOLERANCE = 1e-3
_IMPORTERS = "org.nd4j.samediff.frameworkimport"


def _tensorflow_cases():
    if not TENSORFLOW_PACK.exists():
        return []
    with zipfile.ZipFile(TENSORFLOW_PACK) as pack:
        paths = [x for x in pack.namelist() if x.endswith("/case.json")]
        is_fixed = {x: json.loads(pack.read(x))["compare"] == "values" for x in paths}
    return [x.removesuffix("/case.json") for x in paths if is_fixed[x]]


@functools.cache
def _onnx_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = [x for x in collect_testcases(None) if "expanded" not in x.name]

    def has_plain_arrays(case):
        arrays = [x for side in case.data_sets[0] for x in side]
        return all(isinstance(x, np.ndarray | np.generic) and x.dtype in DATA_TYPES for x in arrays)

    return {x.name: x for x in cases if has_plain_arrays(x)}


@pytest.fixture(autouse=True)
def forgotten_objects():
    """Here they are kept, since an importer is slow to make."""


@functools.cache
def _importer(name, stops):
    return java[f"{_IMPORTERS}.{name}"]()


def _check(importer, source, feeds, expected, backend):
    file = source.with_name("imported.fb")
    try:
        sd = _importer(importer, java.stops).runImport(str(source), feeds, False)
        sd.save(file, False)
        theirs = graphs.run_in_java(sd, feeds, expected)
    except JavaError as error:
        pytest.skip(f"Java cannot import or run it: {str(error)[:100]}")
    if not graphs.agrees(theirs, expected, TOLERANCE):
        pytest.skip("Java's result is not the source's")
    loaded = samediff.load(file, backend=backend)
    given = {name: x for name, x in feeds.items() if name in loaded.inputs}
    assert_agree(loaded.output(given, list(expected)), expected, TOLERANCE)


@pytest.mark.parametrize("name", _tensorflow_cases())
def test_from_tensorflow(name, tmp_path, backend, ledger):
    with zipfile.ZipFile(TENSORFLOW_PACK) as pack:
        model = json.loads(pack.read(f"{name}/case.json"))["model"]
        source = Path(pack.extract(f"{name}/{model}", tmp_path))
        feeds, expected = (
            dict(np.load(io.BytesIO(pack.read(f"{name}/{x}.npz")))) for x in ("inputs", "outputs")
        )
    _check("tensorflow.importer.TensorflowFrameworkImporter", source, feeds, expected, backend)
    ledger.agreed("imported by Java from TensorFlow", name.partition("/")[0])


@pytest.mark.parametrize("name", _onnx_cases())
def test_from_onnx(name, tmp_path, backend, ledger):
    case, source = _onnx_cases()[name], tmp_path / "model.onnx"
    graph = case.model.graph
    # Java's importer drops a node that has no name.
    for position, node in enumerate(graph.node):
        node.name = f"node{position}"
    source.write_bytes(case.model.SerializeToString())
    feeds, expected = (
        {x.name: np.asarray(array) for x, array in zip(declared, arrays, strict=True)}
        for declared, arrays in zip((graph.input, graph.output), case.data_sets[0], strict=True)
    )
    _check("onnx.importer.OnnxFrameworkImporter", source, feeds, expected, backend)
    ledger.agreed("imported by Java from ONNX", graph.node[-1].op_type)
