"""Damages a sample: its bytes, or its structure, with the checksums made right again."""

import contextlib
import functools
import json
import struct

import numpy as np
import onnx
import tensorflow_files
from google.protobuf import text_format

from fuzzing import containers
from fuzzing.edits import by_kind, edited, edited_bytes, edited_elements, edited_json
from samediff.formats import flat_tables, tflite
from samediff.formats.flatgraph.codec import decode, encode
from samediff.formats.native import container
from samediff.formats.native.arrays import GRAPH
from samediff.formats.tensorflow.messages import BundleEntry, GraphDef, SavedModel
from samediff.formats.tensorflow.sorted_table import read_table
from samediff.formats.tflite import schema as tflite_schema

_INDEX = "variables/variables.index"


def damaged(sample, donor, rng):
    """The sample's files. Parts of the donor, which is of the same format, may be put in."""
    files = dict(sample.files)
    name = next(iter(files))
    if sample.format not in _EDITORS or rng.random() < 0.15:
        name = rng.choice(list(files))
        files[name] = edited_bytes(files[name], rng)
    elif _INDEX in files and rng.random() < 0.4:
        files[_INDEX] = _index(files[_INDEX], rng)
    else:
        is_genai = sample.format == "genai"
        name = "model.onnx" if is_genai else name
        parts = donor.files[name] if is_genai else next(iter(donor.files.values()))
        files[name] = _EDITORS[sample.format](files[name], parts, rng)
    return files


@functools.lru_cache(8)
def _parts(parse, content):
    return by_kind(parse(content))


def _message(kind, content, donor, rng):
    return edited(kind.FromString(content), _parts(kind.FromString, donor), rng)


def _binary(kind):
    return lambda *given: _message(kind, *given).SerializeToString(deterministic=True)


def _graph_def(content, donor, rng):
    if rng.random() < 0.05:
        return edited_bytes(text_format.MessageToBytes(GraphDef.FromString(content)), rng)
    return _binary(GraphDef)(content, donor, rng)


def _flat(parse, write, content, donor, rng):
    while True:
        # A number may not fit its field.
        with contextlib.suppress(TypeError, OverflowError, AttributeError, struct.error):
            return bytes(write(edited(parse(content), _parts(parse, donor), rng)))


def _parse_tflite(content):
    return flat_tables.decode(tflite_schema.Model, content)


def _write_tflite(model):
    return flat_tables.encode(model, tflite.IDENTIFIER)


def _native(content, donor, rng):
    entries, others = (
        {
            k: x.tobytes()
            for k, x in container.open_entries(
                np.frombuffer(each, "uint8"), "", verify=False
            ).items()
        }
        for each in (content, donor)
    )
    name, draw = rng.choice(list(entries)), rng.random()
    if draw < 0.1:
        entries[name] = edited_elements(entries[name], rng)
    elif draw < 0.13:
        entries[GRAPH] = edited_bytes(entries[GRAPH], rng)
    else:
        document, other = json.loads(entries[GRAPH]), json.loads(others[GRAPH])
        part = rng.choice(("nodes", "nodes", "nodes", "values", None))
        own, given = ({part: x[part]} if part else x for x in (document, other))
        edited(own, by_kind(given), rng)
        entries[GRAPH] = json.dumps(document).encode()
    return native_file(entries)


def native_file(entries):
    """A `.samediff` file of these bytes, by name, with the right checksums."""
    parts = {
        name: container.Entry(np.dtype("uint8"), (len(x),), [memoryview(x)])
        for name, x in entries.items()
    }
    return b"".join(container.pieces(parts))


def _gguf(content, donor, rng):
    """Damages the header, which ends soon after the name of the last tensor."""
    end = content.rindex(b".weight") + 40
    return edited_bytes(content[:end], rng) + content[end:]


def _index(content, rng):
    entries = read_table(content)
    key, other = rng.choices(list(entries), k=2)
    if not key or not other or rng.random() < 0.2:
        entries[key] = edited_bytes(entries[key], rng)
    else:
        entries[key] = _binary(BundleEntry)(entries[key], entries[other], rng)
    return tensorflow_files.table(entries)


_EDITORS = {
    "samediff": _native,
    "fb": functools.partial(_flat, decode, encode),
    "tflite": functools.partial(_flat, _parse_tflite, _write_tflite),
    "h5": containers.hdf5,
    "keras": containers.archive,
    "dl4j": containers.archive,
    "onnx": _binary(onnx.ModelProto),
    "graphdef": _graph_def,
    "gguf": _gguf,
    "transformers": edited_json,
    "genai": _binary(onnx.ModelProto),
    "savedmodel": _binary(SavedModel),
}
