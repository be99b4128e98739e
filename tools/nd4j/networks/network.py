"""A description of one network, and what Deeplearning4j computes for it."""

import functools
import zipfile
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from dl4j_pack import STEPS, Batch, Recording

from nd4j.jvm import class_path, data_type, java, to_numpy

EXAMPLES = 3
_ALL = "outputs score gradients steps"
_PACKAGES = (
    "org/deeplearning4j/nn/conf/",
    "org/deeplearning4j/nn/layers/util/Identity",
    "org/deeplearning4j/nn/multilayer/",
    "org/deeplearning4j/preprocessors/",
    "org/nd4j/linalg/",
)


@functools.cache
def _class_names():
    jars = (x for x in class_path("linux-x86_64") if x.name.startswith(("nd4j-api", "deepl")))
    paths = [path for jar in jars for path in zipfile.ZipFile(jar).namelist()]
    return [x.removesuffix(".class").replace("/", ".") for x in paths if x.startswith(_PACKAGES)]


def java_class(name):
    return java[next(x for x in _class_names() if x.endswith(f".{name}"))]


class New:
    """A Java object that is yet to be made. Each keyword is a method, and a tuple its arguments."""

    def __init__(self, class_name, *arguments, **calls):
        self.class_name, self.arguments, self.calls = class_name, arguments, calls

    def made(self):
        return configured(java_class(self.class_name)(*_made(self.arguments)), self.calls)


class Built(New):
    """An object that comes from the builder of its class."""

    def made(self):
        builder = New(f"{self.class_name}$Builder", *self.arguments, **self.calls)
        return builder.made().build()


def _made(item):
    if isinstance(item, list | tuple):
        return list(map(_made, item))
    return item.made() if isinstance(item, New) else item


def configured(target, calls):
    for method, arguments in calls.items():
        getattr(target, method)(*_made(arguments if isinstance(arguments, tuple) else [arguments]))
    return target


@dataclass
class Network:
    """A list of layers, or a dict from the name of a vertex to the vertex and its inputs' names."""

    layers: list | dict
    # The shape of one example, or a list of them for the inputs "x", "y" and "z" of a graph.
    shape: tuple | list
    _: KW_ONLY
    # The method of `InputType` and its arguments, if the layers do not state their input sizes.
    input_type: tuple | None = None
    preprocessors: dict = field(default_factory=dict)
    outputs: tuple = ("out",)
    # Calls on the builder of the whole network's defaults, and on that of its list or graph.
    settings: dict = field(default_factory=dict)
    list_settings: dict = field(default_factory=dict)
    dtype: str = "float64"
    # Inputs are indices below this number.
    vocabulary: int = 0
    # Changes the drawn inputs, and makes labels from a generator and an output's shape.
    inputs: object = None
    labels: object = None
    # The shape of one example's mask, for each input and for each output.
    masks: tuple | None = None
    label_masks: tuple | None = None
    normalizer: New | None = None
    # Whether the masks have a gap within a sequence, besides the padding at its end.
    has_gap: bool = True
    # What is compared. Anything else needs a `reason`. "differences" takes the gradients from
    # differences of Java's score.
    checks: str = _ALL
    reason: str = ""
    tolerance: float = 1e-6
    step: float = 1e-5

    @property
    def is_graph(self):
        return isinstance(self.layers, dict)

    @property
    def shapes(self):
        return self.shape if isinstance(self.shape, list) else [self.shape]

    def build(self):
        defaults = {"updater": New("config.Adam", 0.02), "activation": "TANH", "seed": 1}
        defaults |= {"dataType": data_type(self.dtype), **self.settings}
        builder = New("NeuralNetConfiguration$Builder", **defaults).made()
        model = self._graph(builder) if self.is_graph else self._sequence(builder)
        model.init()
        return model

    def _input_type(self):
        method, *arguments = self.input_type
        return getattr(java_class("InputType"), method)(*arguments)

    def _sequence(self, builder):
        builder = configured(builder.list(), self.list_settings)
        for layer in self.layers:
            builder.layer(layer.made())
        for index, preprocessor in self.preprocessors.items():
            builder.inputPreProcessor(index, preprocessor.made())
        if self.input_type:
            builder.setInputType(self._input_type())
        return java_class("MultiLayerNetwork")(builder.validateOutputLayerConfig(False).build())

    def _graph(self, builder):
        builder = builder.graphBuilder().addInputs(*"xyz"[: len(self.shapes)])
        for name, (vertex, *inputs) in self.layers.items():
            add = builder.addVertex if vertex.class_name.endswith("Vertex") else builder.addLayer
            add(name, vertex.made(), *inputs)
        if self.input_type:
            builder.setInputTypes([self._input_type() for _ in self.shapes])
        builder.setOutputs(*self.outputs).validateOutputLayerConfig(False)
        return java["org.deeplearning4j.nn.graph.ComputationGraph"](builder.build())


class _Model:
    """One interface to both kinds of network. Java may write to its inputs, so each call copies."""

    def __init__(self, model, is_graph):
        self.model, self._is_graph = model, is_graph

    def outputs(self, batch):
        if self._is_graph:
            return list(map(to_numpy, self.model.output(False, batch.inputs, batch.masks)))
        if not batch.masks:
            return [to_numpy(self.model.output(batch.inputs[0]))]
        return [to_numpy(self.model.output(batch.inputs[0], False, batch.masks[0], None))]

    def data(self, batch):
        parts = batch.inputs, batch.labels, batch.masks, batch.label_masks
        if self._is_graph:
            return java["org.nd4j.linalg.dataset.MultiDataSet"](*parts)
        return java["org.nd4j.linalg.dataset.DataSet"](*(x and x[0] for x in parts))

    def differentiate(self, batch):
        """The score without its penalties, and the gradients of the sum over examples."""
        model = self.model
        if self._is_graph:
            model.setInputs(batch.inputs)
            model.setLabels(batch.labels)
            model.setLayerMaskArrays(batch.masks, batch.label_masks)
        else:
            model.setInput(batch.inputs[0])
            model.setLabels(batch.labels[0])
            model.setLayerMaskArrays(*(x and x[0] for x in (batch.masks, batch.label_masks)))
        model.computeGradientAndScore()
        score = model.score() - model.calcRegularizationScore(True)
        gradients, weights = model.gradient().gradientForVariable(), model.paramTable()
        return score, {name: to_numpy(x) for name, x in gradients.items() if name in weights}

    def differences(self, batch, step):
        """The same as `differentiate`, by central differences."""
        found = {}
        for name, weight in self.model.paramTable().items():
            center, slopes = to_numpy(weight), []
            for change in step * np.eye(center.size).reshape(-1, *center.shape):
                scores = []
                for moved in center + change, center - change:
                    weight.assign(moved)
                    scores.append(self.model.score(self.data(batch)))
                slopes.append(EXAMPLES * (scores[0] - scores[1]) / (2 * step))
            weight.assign(center)
            found[name] = np.reshape(slopes, center.shape)
        return self.model.score(self.data(batch)), found

    def train(self, batch):
        for _ in range(STEPS):
            self.model.fit(self.data(batch))

    def weights(self):
        return {name: to_numpy(x) for name, x in self.model.paramTable().items()}


def _drawn(random, shape, dtype):
    """Numbers of few digits, which keep the pack small."""
    return (random.integers(-500, 500, shape) / 512 + 1 / 1024).astype(dtype)


def _mask(shape, dtype, has_gap):
    if shape == (1,):
        return np.array([[1], [0], [1]], dtype)
    mask = np.ones((EXAMPLES, np.prod(shape)), dtype)
    mask[1, -2:] = mask[2, 1 if has_gap else -1] = 0
    return mask.reshape(-1, *shape)


def _batches(network, model, random):
    shapes, dtype = [(EXAMPLES, *x) for x in network.shapes], network.dtype
    inputs = [_drawn(random, x, dtype) for x in shapes]
    if network.vocabulary:
        inputs = [random.integers(network.vocabulary, size=x).astype(dtype) for x in shapes]
    inputs = list(map(network.inputs, inputs)) if network.inputs else inputs
    draw = network.labels or (lambda random, shape: _drawn(random, shape, dtype))
    labels = [draw(random, y.shape).astype(dtype) for y in model.outputs(Batch(inputs))]
    masks, label_masks = (
        each and [_mask(x, dtype, network.has_gap) for x in each]
        for each in (network.masks, network.label_masks)
    )
    masked = [Batch(inputs, labels, masks, label_masks)] if masks or label_masks else []
    return [Batch(inputs, labels), *masked]


def record(name, network, file):
    """Has Java train the network a little and save it. The results are those of the saved file."""
    assert network.reason or network.checks == _ALL
    random, serializer = np.random.default_rng(0), java["org.deeplearning4j.util.ModelSerializer"]
    first, checks = _Model(network.build(), network.is_graph), network.checks.split()
    for key, weight in first.model.paramTable().items():
        drawn = _drawn(random, weight.shape(), network.dtype)
        weight.assign(np.abs(drawn) + 0.5 if key.endswith("_var") else drawn)
    batches = _batches(network, first, random)
    if "steps" in checks:
        first.train(batches[-1])
        first.model.incrementEpochCount()
    serializer.writeModel(first.model, file, "steps" in checks)
    normalized = None
    if network.normalizer:
        normalizer, data = network.normalizer.made(), first.data(batches[0])
        normalizer.fit(data)
        normalizer.preProcess(data)
        serializer.addNormalizerToModel(file, normalizer)
        parts = data.getFeatures(), data.getLabels()
        normalized = Batch(*(list(map(to_numpy, x if network.is_graph else [x])) for x in parts))

    def restored():
        kind = "ComputationGraph" if network.is_graph else "MultiLayerNetwork"
        return _Model(getattr(serializer, f"restore{kind}")(file, True), network.is_graph)

    for batch in batches:
        batch.outputs = restored().outputs(batch)
        if "gradients" in checks:
            score, batch.gradients = restored().differentiate(batch)
        elif "differences" in checks:
            score, batch.gradients = restored().differences(batch, network.step)
        batch.score = score if "score" in checks else None
    trained = {}
    if "steps" in checks:
        (last := restored()).train(batches[-1])
        trained = last.weights()
    with zipfile.ZipFile(file) as archive:
        members = {x: archive.read(x) for x in archive.namelist()}
    return Recording(name, members, batches, trained, normalized, network.tolerance)
