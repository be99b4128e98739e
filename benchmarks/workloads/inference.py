"""Running models, from one tiny call to a batch of images."""

import functools
import itertools
import sys

import numpy as np

from workloads import models
from workloads.base import Workload, graph_function, jax_call

SMALL_MLP = (32, 64, 64, 8)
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


def open_session(model, *, exact=False):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    if exact:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def model_samediff(path):
    import samediff

    sd = samediff.load(path, backend="cpu")
    return sd.function(sd.inputs, sd.outputs)


def model_onnxruntime(path, **options):
    session = open_session(path, **options)
    names = [x.name for x in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def model_openvino(path):
    # Importing its converter would send a usage report.
    sys.modules["openvino.tools.ovc"] = None
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


LOADERS = {"samediff": model_samediff, "onnxruntime": model_onnxruntime, "OpenVINO": model_openvino}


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
        return [function(*batch)[0][:, 0].copy() for batch in batches[1:]]

    call.prepare = prepare
    return call


def _each_runtime(run):
    return {name: functools.partial(run, load) for name, load in LOADERS.items()}


def _minilm(batch, length):
    return Workload(
        lambda: (models.minilm_path(), *models.minilm_inputs(batch, length)),
        _each_runtime(one_shape),
        1.15,
        1e-4,
        flops=models.minilm_flops(batch, length),
    )


def _network(name, multiply_adds, mark=1.1, batch=1):
    return Workload(
        lambda: (models.network_path(name), *models.network_inputs(name, batch)),
        _each_runtime(one_shape),
        mark,
        1e-4,
        flops=2 * batch * multiply_adds,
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
        _each_runtime(new_shapes),
        1.15,
        1e-4,
        flops=sum(models.minilm_flops(*x) for x in unseen_shapes()[1 : SHAPES_PER_CALL + 1]),
    ),
    "ViT-B/16 inference, 197 positions": _network("vit", 17.56e9),
    "Whisper tiny's encoder, 1,500 positions": _network("whisper", 18.47e9),
    "ResNet-50 inference, batch 1": _network("resnet50", 4.09e9),
    "ResNet-50 inference, batch 8": _network("resnet50", 4.09e9, batch=8),
    "MobileNetV2 inference": _network("mobilenet_v2", 0.301e9, 1.2),
    "MobileNetV3-Large inference": _network("mobilenet_v3", 0.217e9, 1.2),
    "ConvNeXt-Tiny inference": _network("convnext", 4.46e9),
    "a YOLO-like detector, 640 x 640": _network("detector", 0, 1),
    "Piper, a sentence of 59 phonemes": Workload(
        lambda: (models.piper_path(), *models.piper_inputs()),
        _each_runtime(one_shape),
        1,
        1e-3,
    ),
}
