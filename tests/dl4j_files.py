"""Writes small Deeplearning4j zips, in the spelling of the last release."""

import io
import json
import struct
import zipfile

import numpy as np

LAYERS = "org.deeplearning4j.nn.conf.layers."
SGD = {"@class": "org.nd4j.linalg.learning.config.Sgd", "learningRate": 0.5}
MSE = {"@class": "org.nd4j.linalg.lossfunctions.impl.LossMSE"}
TANH = {"@class": "org.nd4j.linalg.activations.impl.ActivationTanH"}


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def text(string):
    return struct.pack(">H", len(string)) + string.encode()


def array_bytes(array, mode="MIXED_DATA_TYPES"):
    """As `Nd4j.write` writes an array in C order."""
    array = np.asarray(array)

    def buffer(elements, kind):
        count = struct.pack(">i" if mode == "JAVACPP" else ">q", elements.size)
        swapped = elements.astype(elements.dtype.newbyteorder(">"))
        return text(mode) + count + text(kind) + swapped.tobytes()

    strides = [x // array.itemsize for x in array.strides]
    header = np.array([array.ndim, *array.shape, *strides, 0, 1, ord("c")])
    kind = {2: "HALF", 4: "FLOAT", 8: "DOUBLE"}[array.itemsize]
    return buffer(header, "LONG") + buffer(array, kind)


def layer(class_name, **fields):
    whole = class_name if class_name.startswith("com.") else LAYERS + class_name
    return {"@class": whole, "iupdater": SGD, **fields}


def output(inputs, size=1, **fields):
    return layer("OutputLayer", **{"nin": inputs, "nout": size, "lossFn": MSE, **fields})


def members_of(configuration, parameters):
    return {
        "configuration.json": json.dumps(configuration).encode(),
        "coefficients.bin": array_bytes(parameters),
    }


def sequence(layers, parameters, *, each=None, members=None, **fields):
    """`each` goes into every layer's settings, and `fields` into the network's."""
    confs = [{"layer": x, **(each or {})} for x in layers]
    return zipped(members_of({"confs": confs, **fields}, parameters) | (members or {}))


def layer_vertex(inner):
    return {"@class": "org.deeplearning4j.nn.conf.graph.LayerVertex", "layerConf": {"layer": inner}}


def graph(vertices, parameters, outputs, **fields):
    """`vertices` gives each name's vertex, and then its inputs. The network's input is "x"."""
    configuration = {
        "networkInputs": ["x"],
        "networkOutputs": outputs,
        "vertices": {name: x[0] for name, x in vertices.items()},
        "vertexInputs": {name: list(x[1:]) for name, x in vertices.items()},
    }
    return zipped(members_of(configuration | fields, parameters))
