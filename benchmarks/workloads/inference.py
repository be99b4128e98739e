"""Running models, from one tiny call to a batch of images."""

import functools
import itertools

import numpy as np

from workloads import models
from workloads.base import Workload, graph_function, jax_call

SMALL_MLP = (32, 64, 64, 8)
RESNET50_FLOPS = 8.2e9
SHAPES_PER_CALL = 100


def small_mlp_inputs():
    numbers = np.random.default_rng(0)
    layers = [
        [numbers.standard_normal(shape, np.float32) / 6 for shape in (sizes, sizes[1])]
        for sizes in itertools.pairwise(SMALL_MLP)
    ]
    return numbers.standard_normal((1, SMALL_MLP[0]), np.float32), layers


def small_mlp(relu, layers, x):
    for weights, bias in layers[:-1]:
        x = relu(x @ weights + bias)
    return [x @ layers[-1][0] + layers[-1][1]]


def small_mlp_samediff(x, layers):
    def build(sd, x):
        stored = [
            (sd.var(f"w{i}", weights), sd.var(f"b{i}", bias))
            for i, (weights, bias) in enumerate(layers)
        ]
        return small_mlp(sd.nn.relu, stored, x)

    return graph_function([x], build)


def small_mlp_jax(x, layers):
    import jax

    return jax_call(functools.partial(small_mlp, jax.nn.relu, layers), [x])


def small_mlp_onnxruntime(x, layers, *, bound=False):
    import onnx
    import onnxruntime

    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        mlp (float[1, {SMALL_MLP[0]}] x) => (float[1, {SMALL_MLP[-1]}] y) {{
            a = Gemm(x, w0, b0)  b = Relu(a)  c = Gemm(b, w1, b1)  d = Relu(c)  y = Gemm(d, w2, b2)
        }}""")
    for i, layer in enumerate(layers):
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, layer, [f"w{i}", f"b{i}"]))
    session = open_session(model.SerializeToString())
    if not bound:
        return functools.partial(session.run, ["y"], {"x": x})
    results, binding = [np.empty((1, SMALL_MLP[-1]), np.float32)], session.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(x))
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(results[0]))
    return lambda: session.run_with_iobinding(binding) or results


def open_session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def model_samediff(path):
    import samediff

    sd = samediff.load(path, backend="cpu")
    return sd.function(sd.inputs, sd.outputs)


def model_onnxruntime(path):
    session = open_session(path)
    names = [x.name for x in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


LOADERS = {"samediff": model_samediff, "onnxruntime": model_onnxruntime}


def one_shape(load, path, *arrays):
    return functools.partial(load(path), *arrays)


def unseen_shapes():
    """Batches of 1 to 8 and lengths of 4 to 131, each once, in an order that all agree on."""
    shapes = list(itertools.product(range(1, 9), range(4, 132)))
    return [shapes[i] for i in np.random.default_rng(0).permutation(len(shapes))]


def new_shapes(load, path):
    """Every call is a model that has run just once, on a hundred shapes that are new to it."""
    batches = [models.minilm_inputs(*shape) for shape in unseen_shapes()[: SHAPES_PER_CALL + 1]]
    function = None

    def prepare():
        nonlocal function
        function = load(path)
        function(*batches[0])

    def call():
        return [function(*batch)[0] for batch in batches[1:]]

    call.prepare = prepare
    return call


def _against_onnxruntime(run):
    return {name: functools.partial(run, load) for name, load in LOADERS.items()}


def _minilm(batch, length):
    return Workload(
        lambda: (models.minilm_path(), *models.minilm_inputs(batch, length)),
        _against_onnxruntime(one_shape),
        1.1,
        1e-4,
        flops=models.minilm_flops(batch, length),
    )


def _resnet50(batch):
    return Workload(
        lambda: (models.resnet50_path(), *models.resnet50_inputs(batch)),
        _against_onnxruntime(one_shape),
        1.1,
        1e-4,
        flops=batch * RESNET50_FLOPS,
    )


WORKLOADS = {
    "one call of a 32-64-64-8 MLP at batch 1": Workload(
        small_mlp_inputs,
        {
            "samediff": small_mlp_samediff,
            "onnxruntime": small_mlp_onnxruntime,
            "onnxruntime, bound": functools.partial(small_mlp_onnxruntime, bound=True),
            "jax.jit": small_mlp_jax,
        },
        3,
        1e-5,
        flops=2 * sum(a * b for a, b in itertools.pairwise(SMALL_MLP)),
    ),
    "MiniLM inference, 1 x 128": _minilm(1, 128),
    "MiniLM inference, 8 x 128": _minilm(8, 128),
    "MiniLM over 100 shapes not seen before": Workload(
        lambda: (models.minilm_path(),),
        _against_onnxruntime(new_shapes),
        1.0,
        1e-4,
        flops=sum(models.minilm_flops(*x) for x in unseen_shapes()[1 : SHAPES_PER_CALL + 1]),
    ),
    "ResNet-50 inference, batch 1": _resnet50(1),
    "ResNet-50 inference, batch 8": _resnet50(8),
    "Piper, a sentence of 59 phonemes": Workload(
        lambda: (models.piper_path(), *models.piper_inputs()),
        _against_onnxruntime(one_shape),
        1,
        1e-3,
    ),
}
