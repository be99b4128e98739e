"""Writes small Keras files, laid out as Keras writes them, without Keras, and reads recorded ones.

dense = layer("Dense", "dense", tensor("x"), units=2, use_bias=False, weights=[kernel])
double = op("Multiply", "double", tensor("dense"), 2)
sd = samediff.load(write(folder / "m.keras", functional({"x": (3,)}, dense, double)))
"""

import functools
import io
import json
import lzma
import re
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

_WEIGHTS = "_weights"


@functools.cache
def _recorded():
    content = lzma.decompress((Path(__file__).parents[2] / "samples" / "keras.zip.xz").read_bytes())
    return zipfile.ZipFile(io.BytesIO(content))


def recorded_names():
    """The files that Keras itself wrote."""
    return [name for name in _recorded().namelist() if not name.endswith(".npz")]


def recorded_file(name):
    """Its content, and its inputs followed by its outputs."""
    arrays = np.load(io.BytesIO(_recorded().read(f"{name}.npz")))
    return _recorded().read(name), list(arrays.values())


def tensor(name, call=0, position=0):
    """A result of a layer, as Keras 3 writes it among a call's arguments."""
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, position]}}


def op(class_name, name, *args, kwargs=None, **config):
    """An op of Keras 3 that is called once."""
    nodes = [{"args": list(args), "kwargs": kwargs or {}}] if args or kwargs else []
    config = {"name": name, **config}
    return {"class_name": class_name, "name": name, "config": config, "inbound_nodes": nodes}


def layer(class_name, name, *args, weights=(), kwargs=None, nodes=None, **config):
    """A layer that is called once, or else as its `nodes` say.

    `weights` is a list of arrays, or a dict by the paths that they have in the file.
    """
    entry = op(class_name, name, *args, kwargs=kwargs, **{"trainable": True, **config})
    return entry | {_WEIGHTS: weights} | ({} if nodes is None else {"inbound_nodes": nodes})


def input_layer(name, shape, dtype="float32"):
    return op("InputLayer", name, batch_shape=[None, *shape], dtype=dtype)


def functional(inputs, *layers, outputs=None, dtype="float32"):
    """`inputs` has the shapes without the batch. By default the last layer gives the output."""
    outputs = outputs or [layers[-1]["name"]]
    config = {
        "name": "model",
        "layers": [*(input_layer(name, shape, dtype) for name, shape in inputs.items()), *layers],
        "input_layers": [[name, 0, 0] for name in inputs],
        "output_layers": [[x, 0, 0] if isinstance(x, str) else x for x in outputs],
    }
    return {"class_name": "Functional", "config": config}


def sequential(*layers):
    return {"class_name": "Sequential", "config": {"name": "model", "layers": list(layers)}}


def write(path, model, version="3.16.0", *, members=None, **attributes):
    """Write a `.keras` archive, with more `members`, or else an `.h5` file with more attributes."""
    config = model["config"]
    layers = config["layers"] if isinstance(config, dict) else config
    text = json.dumps(_without_weights(model))
    if path.suffix != ".keras":
        with h5py.File(path, "w") as file:
            file.attrs.update({"model_config": text, "keras_version": version, **attributes})
            for each in layers:
                group = file.create_group(f"model_weights/{each['config']['name']}")
                named = _by_path(each, "weight_{}:0")
                group.attrs["weight_names"] = [name.encode() for name in named]
                group.update(named)
        return path
    counts = Counter()
    with h5py.File(weights := io.BytesIO(), "w") as file:
        for each in (x for x in layers if _WEIGHTS in x):
            stem = re.sub(
                r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", each["class_name"]
            ).lower()
            group = file.create_group(f"layers/{stem}{f'_{counts[stem]}' if counts[stem] else ''}")
            group.update(_by_path(each, "vars/{}"))
            counts[stem] += 1
    members = {
        "metadata.json": json.dumps({"keras_version": version}),
        "config.json": text,
        "model.weights.h5": weights.getvalue(),
        **(members or {}),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def _by_path(entry, pattern):
    weights = entry.get(_WEIGHTS, ())
    if not isinstance(weights, dict):
        weights = {pattern.format(number): x for number, x in enumerate(weights)}
    return {name: x if isinstance(x, np.ndarray) else np.float32(x) for name, x in weights.items()}


def _without_weights(item):
    if isinstance(item, dict):
        return {key: _without_weights(x) for key, x in item.items() if key != _WEIGHTS}
    return list(map(_without_weights, item)) if isinstance(item, list | tuple) else item
