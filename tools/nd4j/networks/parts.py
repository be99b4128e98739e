"""Short names for what many networks are made of."""

import re

import numpy as np

from nd4j.networks.network import Built, Network, New

# The length of a sequence.
TIME = 5
MASKED = {"masks": [(TIME,)], "label_masks": [(TIME,)]}
# For the layers that Java gets wrong, or fails on, in float64.
FLOAT32 = {"dtype": "float32", "tolerance": 2e-5}


def dense(size=3, **calls):
    return Built("DenseLayer", nOut=size, **calls)


def output(kind="OutputLayer", loss=None, size=2, **calls):
    """An output layer, whose loss is a `New` or else the mean squared error."""
    sizes = {} if kind.endswith("LossLayer") else {"nOut": size}
    return Built(kind, loss or New("LossMSE"), **sizes, **calls)


def lstm(kind="LSTM", **calls):
    return Built(kind, nOut=2, **calls)


def convolution(kind="ConvolutionLayer", kernel=(2, 2), **calls):
    return Built(kind, kernelSize=kernel, **{"nOut": 2, **calls})


def one_hot(random, shape):
    chosen = random.integers(shape[1], size=(shape[0], *shape[2:]))
    return np.moveaxis(np.eye(shape[1])[chosen], -1, 1)


def flat(*layers, **options):
    return Network(list(layers), (3,), input_type=("feedForward", 3), **options)


def sequence(*layers, layout="NCW", **options):
    shape = (3, TIME) if layout == "NCW" else (TIME, 3)
    return Network(list(layers), shape, input_type=("recurrent", 3, TIME, layout), **options)


def image(*layers, layout="NCHW", size=(4, 6), **options):
    """The layers, and then the loss of each pixel unless they end in an output layer."""
    shape = (2, *size) if layout == "NCHW" else (*size, 2)
    if "Output" not in layers[-1].class_name and "Loss" not in layers[-1].class_name:
        layers += (output("CnnLossLayer", format=layout),)
    return Network(list(layers), shape, input_type=("convolutional", *size, 2, layout), **options)


def volume(*layers, layout="NCDHW", **options):
    shape = (2, 3, 2, 4) if layout == "NCDHW" else (3, 2, 4, 2)
    if "Output" not in layers[-1].class_name:
        layers += (Built("Cnn3DLossLayer", layout, lossFunction=New("LossMSE")),)
    input_type = "convolutional3D", layout, 3, 2, 4, 2
    return Network(list(layers), shape, input_type=input_type, **options)


def only(checks, reason):
    return {"checks": checks, "reason": reason}


def limited(networks, names, checks, reason, **changes):
    """Compares less of the networks whose names match a pattern."""
    chosen = [x for name, x in networks.items() if re.fullmatch(names, name)]
    assert chosen, names
    for each in chosen:
        vars(each).update(checks=checks, reason=reason, **changes)
