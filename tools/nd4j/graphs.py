"""Builds a case as a graph on either side, and runs a graph in Java."""

import numpy as np
from nd4j_pack import assert_agree, is_float

import samediff
from nd4j.jvm import JavaError, data_type, java, to_numpy

_TOLERANCES = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 1e-5, "float64": 1e-9}


def tolerance_of(case, outputs):
    if case.holds:
        return None
    arrays = [*case.inputs, *outputs.values()]
    return case.tolerance or max([_TOLERANCES.get(x.dtype.name, 0) for x in arrays], default=0)


def feeds_of(case):
    return {f"in{i}": np.asarray(x) for i, x in enumerate(case.inputs)}


def named(results):
    results = results if isinstance(results, list | tuple) else [results]
    return {f"out{i}": x for i, x in enumerate(results)}


def build_in_java(case):
    sd = java.SameDiff.create()
    inputs = [
        sd.placeHolder(k, data_type(x.dtype), list(x.shape)) for k, x in feeds_of(case).items()
    ]
    return sd, [x.rename(name).name() for name, x in named(case.java(sd, *inputs)).items()]


def build_here(case, backend, shape_of=np.shape):
    sd = samediff.SameDiff(backend=backend)
    inputs = [sd.placeholder(name, x.dtype, shape_of(x)) for name, x in feeds_of(case).items()]
    results = named(case.ours(sd, *inputs))
    # An op without a tensor input computes at once.
    return sd, [
        (x.rename(name) if isinstance(x, samediff.Variable) else sd.constant(name, x)).name
        for name, x in results.items()
    ]


def run_in_java(sd, feeds, names):
    found = sd.output(feeds, list(names))
    if missing := [name for name in names if found.get(name) is None]:
        raise JavaError(f"no value for {missing}")
    return {name: to_numpy(found[name]) for name in names}


def gradients_in_java(sd, feeds, names):
    """Those of "loss". Java leaves out an input that it does not differentiate."""
    sd.setLossVariables(["loss"])
    sd.createGradFunction(list(names))
    found = sd.calculateGradients(feeds, list(names))
    return {name: to_numpy(x) for name, x in found.items() if x is not None}


def train_in_java(sd, feeds, epochs):
    """As `nd4j_pack.train` does here."""
    config = sd.getTrainingConfig()
    config.setDataSetFeatureMapping(list(feeds))
    config.setDataSetLabelMapping([])
    batch = java["linalg.dataset.MultiDataSet"](list(feeds.values()), [])
    batches = java.TestMultiDataSetIterator(1, batch, batch)
    sd.fit(batches, epochs)


def loss_weights(case, outputs):
    """The loss sums each float output times these. A case without a gradient has none."""
    has_input = any(is_float(x) and x.size for x in feeds_of(case).values())
    if not (case.differentiable and has_input) or case.holds:
        return {}
    return {
        name: ((np.arange(x.size) * 7 + i) % 11 / 8 - 0.5625).reshape(x.shape).astype(x.dtype)
        for i, (name, x) in enumerate(outputs.items())
        if is_float(x) and x.size
    }


def add_loss_in_java(sd, weights):
    terms = [sd.getVariable(name).mul(sd.constant(x)).sum() for name, x in weights.items()]
    total = terms[0]
    for term in terms[1:]:
        total = total.add(term)
    total.rename("loss")


def add_loss_here(sd, weights):
    terms = [(sd[name] * x).sum() for name, x in weights.items()]
    sum(terms[1:], terms[0]).rename("loss")


def assert_matches_differences(forward, feeds, weights, gradients):
    """Holds each gradient against central differences of `forward`, in one direction."""
    for name, gradient in gradients.items():
        x = feeds[name]
        step, tolerance = (2.0**-17, 1e-5) if x.dtype == float else (2.0**-9, 2e-2)
        direction = np.random.default_rng(0).choice([-1, -0.5, 0.5, 1], x.shape)
        losses = []
        for moved in (x + step * direction, x - step * direction):
            outputs = forward(feeds | {name: np.asarray(moved, x.dtype)})
            losses.append(sum((outputs[k].astype(float) * w).sum() for k, w in weights.items()))
        slopes = (gradient.astype(float) * direction).sum(), (losses[0] - losses[1]) / (2 * step)
        assert_agree(*({f"slope along {name}": np.asarray(s)} for s in slopes), tolerance)


def agrees(results, expected, tolerance):
    try:
        assert_agree(results, expected, tolerance)
    except AssertionError:
        return False
    return True
