"""Damages a sample: its bytes, or its structure, with the checksums made right again."""

import contextlib
import functools
import json
import pickle
import struct

import numpy as np
import onnx
import tensorflow_files
from google.protobuf import text_format

from fuzzing.edits import by_kind, edit, edited_bytes, edited_elements
from samediff.formats.flatgraph.codec import decode, encode
from samediff.formats.native import container
from samediff.formats.native.arrays import GRAPH
from samediff.formats.tensorflow.messages import BundleEntry, GraphDef, SavedModel
from samediff.formats.tensorflow.sorted_table import read_table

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


def _edited(tree, donor, rng):
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        edit(tree, donor, rng)
    return tree


@functools.lru_cache(8)
def _parts(parse, content):
    return by_kind(parse(content))


@functools.lru_cache(8)
def _pickled_flat(content):
    """Unpickling is much quicker than decoding."""
    return pickle.dumps(decode(content))


def _message(kind, content, donor, rng):
    return _edited(kind.FromString(content), _parts(kind.FromString, donor), rng)


def _binary(kind):
    return lambda *given: _message(kind, *given).SerializeToString(deterministic=True)


def _graph_def(content, donor, rng):
    if rng.random() < 0.05:
        return edited_bytes(text_format.MessageToBytes(GraphDef.FromString(content)), rng)
    return _binary(GraphDef)(content, donor, rng)


def _flat(content, donor, rng):
    while True:
        # A number may not fit its field.
        with contextlib.suppress(TypeError, OverflowError, AttributeError, struct.error):
            flat = pickle.loads(_pickled_flat(content))
            return bytes(encode(_edited(flat, _parts(decode, donor), rng)))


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
        _edited(own, by_kind(given), rng)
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


def _json(content, donor, rng):
    return json.dumps(_edited(json.loads(content), _parts(json.loads, donor), rng)).encode()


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
    "fb": _flat,
    "onnx": _binary(onnx.ModelProto),
    "graphdef": _graph_def,
    "gguf": _gguf,
    "transformers": _json,
    "genai": _binary(onnx.ModelProto),
    "savedmodel": _binary(SavedModel),
}
