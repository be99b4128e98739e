"""The rows that `make bench-nd4j` runs, with ND4J's two AVX2 builds as the peers.

Each graph is built through Java's own namespaces, and its arrays stay in the JVM. It is timed
there too, so the driver costs it nothing.
"""

import dataclasses
import functools
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np

from workloads import elementwise, inference, training
from workloads.base import Workload, graph_function

BUILDS = {"ND4J": "linux-x86_64-avx2", "ND4J with oneDNN": "linux-x86_64-onednn-avx2"}
MARK = 3
# For Java's compiler to reach the code of each op.
WARM_UP_SECONDS = 10


def _java_call(java, results, target, method, *arguments):
    """`results()` gives the arrays that are compared, and the method is what is timed."""
    from nd4j.jvm import to_numpy

    def call():
        return list(map(to_numpy, results()))

    call.seconds = functools.partial(java.Driver.secondsPerCall, target, method, arguments)
    call.warm_up_seconds = WARM_UP_SECONDS
    return call


def _graph_call(java, sd, feeds, names):
    def results():
        found = sd.output(feeds, names)
        return [found[name] for name in names]

    return _java_call(java, results, sd, "output", feeds, names)


def _op_call(java, name, arrays, outputs):
    """One kernel, which writes into given outputs."""
    builder = java.DynamicCustomOp.builder(name).addInputs(list(map(java.array, arrays)))
    op, executioner = builder.addOutputs(outputs).build(), java.Nd4j.getExecutioner()
    return _java_call(java, lambda: executioner.exec(op), executioner, "exec", op)


def division(java, *arrays):
    """Java has no gradient for this op, so both are written out."""
    sd, feeds = java.SameDiff.create(), {f"in{i}": java.array(x) for i, x in enumerate(arrays)}
    x, y, incoming = (sd.placeHolder(k, "FLOAT", x.shape()) for k, x in feeds.items())
    quotient, dx = (java.DivideNoNan(sd, each, y).outputVariable() for each in (x, incoming))
    names = [each.name() for each in (quotient, dx, dx.mul(quotient).sum([0]).neg())]
    return _graph_call(java, sd, feeds, names)


def zeta(java, x, q):
    return _op_call(java, "zeta", [x, q], [np.empty_like(x)])


def backprop_inputs():
    x, y, incoming = elementwise.division_inputs()
    return x, y + 1, incoming


def backprop(java, x, y, incoming):
    return _op_call(java, "divide_bp", [x, y, incoming], [np.empty_like(x), np.empty_like(y)])


def backprop_samediff(*arrays):
    return graph_function(arrays, lambda sd, *inputs: sd.math.div_bp(*inputs))


def shapes(java, a, b):
    return _op_call(java, "broadcast_dynamic_shape", [a, b], [np.empty_like(a)])


def shapes_samediff(*arrays):
    import samediff

    return graph_function(arrays, lambda sd, a, b: [samediff.broadcast_dynamic_shape(a, b)])


def _dense(sd, x, *weights):
    """Not through `nn.linear`, which with oneDNN gives wrong results once memory is reused."""
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = sd.nn().relu(x.mmul(w).add(b), 0)
    return x.mmul(weights[-2]).add(weights[-1])


def _lenet(java, sd, x, weights):
    convolution = java.Conv2DConfig.builder().kH(5).kW(5).build()
    pooling = java.Pooling2DConfig.builder().kH(2).kW(2).sH(2).sW(2).build()
    for kernel, bias in (weights[:2], weights[2:4]):
        x = sd.nn().relu(sd.cnn().conv2d(x, kernel, bias, convolution), 0)
        x = sd.cnn().maxPooling2d(x, pooling)
    return _dense(sd, x.reshape([-1, 800]), *weights[4:])


def _lstm(java, sd, x, weights):
    wx, wh, bias, w, b = weights
    stored = java.LSTMLayerWeights.builder().weights(wx).rWeights(wh).bias(bias).build()
    config = java.LSTMLayerConfig.builder().lstmdataformat("NTS").directionMode("FWD")
    config = config.gateAct("SIGMOID").cellAct("TANH").outAct("TANH")
    (last,) = sd.rnn().lstmLayer(x, stored, config.retFullSequence(False).retLastH(True).build())
    return _dense(sd, last, w, b)


_LOGITS = {
    training.Mlp: lambda java, sd, x, weights: _dense(sd, x, *weights),
    training.LeNet: _lenet,
    training.Lstm: _lstm,
}


def steps(java, model, weights, batches):
    sd = java.SameDiff.create()
    x = sd.placeHolder("x", "FLOAT", model.input_shape)
    labels = sd.placeHolder("labels", "FLOAT", model.input_shape[0], training.CLASSES)
    # Java can differentiate a convolution only with kernels in its default layout.
    weights = [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w for w in weights]
    logits = _LOGITS[type(model)](java, sd, x, [sd.var(f"w{i}", w) for i, w in enumerate(weights)])
    sd.loss().softmaxCrossEntropy("loss", labels, logits, None)
    config = java.TrainingConfig.builder().updater(java["config.Adam"](training.RATE))
    sd.setTrainingConfig(config.dataSetFeatureMapping("x").dataSetLabelMapping("labels").build())
    one_hot = np.eye(training.CLASSES, dtype=np.float32)
    sets = [java["linalg.dataset.MultiDataSet"](x, one_hot[y]) for x, y in batches]
    following = itertools.cycle(sets)

    def results():
        batch = next(following)
        loss = sd.outputSingle({"x": batch.getFeatures(0), "labels": batch.getLabels(0)}, "loss")
        sd.fit(batch)
        return [loss]

    return _java_call(java, results, sd, "fit", sets[0])


def minilm(java, path, *arrays):
    """From the file that we write, since Java's own importer fails on this model."""
    import samediff

    model = samediff.load(path)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "minilm.fb"))
        sd = java.SameDiff.load(Path(folder, "minilm.fb"), False)
    feeds = dict(zip(model.inputs, map(java.array, arrays), strict=True))
    return _graph_call(java, sd, feeds, list(model.outputs))


def _started(contender, build, *inputs):
    from nd4j.jvm import Jvm

    return contender(Jvm(build, threads=len(os.sched_getaffinity(0))), *inputs)


def _against(contender, workload):
    peers = {name: functools.partial(_started, contender, x) for name, x in BUILDS.items()}
    contenders = {"samediff": workload.contenders["samediff"], **peers}
    return dataclasses.replace(workload, contenders=contenders, mark=MARK)


def _rows(contender, workloads, part):
    return {name: _against(contender, x) for name, x in workloads.items() if part in name}


_BACKPROP = Workload(backprop_inputs, {"samediff": backprop_samediff}, MARK, 1e-5, bytes=12 << 22)
_SHAPES = Workload(
    lambda: (np.int32([8, 1, 6, 1]), np.int32([7, 1, 5])), {"samediff": shapes_samediff}, MARK, 0
)
WORKLOADS = {
    **_rows(division, elementwise.WORKLOADS, "divide_no_nan"),
    "div_bp, 4096 x 1024 by 1024": _against(backprop, _BACKPROP),
    "one call of broadcast_dynamic_shape": _against(shapes, _SHAPES),
    **_rows(zeta, elementwise.WORKLOADS, "zeta"),
    **_rows(steps, training.WORKLOADS, "Adam step"),
    **_rows(minilm, inference.WORKLOADS, "MiniLM inference"),
}
