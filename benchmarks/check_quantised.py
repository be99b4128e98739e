"""Checks the memory that quantised files take, and tunes int8 MiniLM beside the float32 one.

    python benchmarks/check_quantised.py FOLDER

FOLDER holds the files that `check_round_trips.py` has written.
"""

import gc
import sys
from pathlib import Path

import numpy as np
from check_round_trips import apart
from onnx_files import prompt
from workloads import models, quantised

import samediff
from samediff.backends.cpu.runtime import weight_store

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import minilm_finetune as example

MOST_GROWTH, LEAST_COSINE = 1.15, 0.9
TARGETS = "onnx::MatMul_*"
# Model-written and model-labelled, like the example's own.
HELD_OUT = {
    "weather": [
        "Hail is expected this evening.",
        "The heatwave should break by Sunday.",
        "Low cloud and drizzle will linger over the hills.",
        "It is freezing outside.",
    ],
    "cooking": [
        "Chop the parsley finely.",
        "Bake for twenty minutes, until golden.",
        "The soup needs a squeeze of lemon.",
        "Melt the butter over a low flame.",
    ],
    "travel": [
        "The coach to Madrid is delayed.",
        "Please fasten your seat belt for landing.",
        "We booked a room near the harbour.",
        "Which platform does the express leave from?",
    ],
}


def weight_bytes(path, inputs):
    """What the graph and the store of packed weights hold after a call."""
    sd = samediff.load(path)
    function = sd.function(sd.inputs, sd.outputs)
    function(*inputs)
    gc.collect()
    held = [x.tensor.version for x in sd.variables(kind="constant")]
    held += [reference() for reference in weight_store._arrays.values()]
    return sum(x.nbytes for x in held if isinstance(x, np.ndarray))


def check_memory(folder):
    files = {
        "int8 MiniLM": (models.quantised_minilm_path(), models.minilm_inputs(1, 16)),
        "int8 ResNet-50": (quantised.static_path("resnet50"), models.network_inputs("resnet50")),
        "4-bit SmolLM2": (folder / "SmolLM2-4-bits" / "model.onnx", prompt()),
        "float16 MobileNetV2": (
            folder / "MobileNetV2-float16" / "model.onnx",
            models.network_inputs("mobilenet_v2"),
        ),
    }
    ratios = []
    for name, (path, inputs) in files.items():
        in_file = sum(x.stat().st_size for x in Path(path).parent.glob(f"{Path(path).name}*"))
        ratios.append(apart(weight_bytes, path, inputs) / in_file)
        print(f"{name}: the weights take {ratios[-1]:.2f} times the file's {in_file:,} bytes")
    return max(ratios) <= MOST_GROWTH


def adapters_gradients(path):
    sd = samediff.load(path)
    factors, loss = sd.add_lora(TARGETS, rank=8), example.add_head(sd)
    # B starts at zero, which would leave A no gradient.
    for b in factors[1::2]:
        b.value = np.random.default_rng(b.shape).normal(0, 0.01, b.shape)
    gradients = sd.calculate_gradients(next(example.batches(0)), factors, loss=loss)
    return [x / np.linalg.norm(x) for x in gradients.values()]


def accuracy(sd):
    feeds = example.feeds_for(text for texts in HELD_OUT.values() for text in texts)
    labels = [label for label, texts in enumerate(HELD_OUT.values()) for _ in texts]
    return (sd["logits"].eval(feeds).argmax(1) == labels).mean()


def check_tuning():
    paths = models.minilm_path(), models.quantised_minilm_path()
    cosines = list(map(np.vdot, *map(adapters_gradients, paths)))
    print(f"the gradients' cosines: least {min(cosines):.3f}, median {np.median(cosines):.3f}")
    in_floats, in_int8 = (accuracy(example.tuned(x)) for x in (False, True))
    print(f"the example's accuracy: {in_floats:.2f} from float32, {in_int8:.2f} from int8")
    return min(cosines) > LEAST_COSINE and in_int8 >= in_floats


if __name__ == "__main__":
    results = check_memory(Path(sys.argv[1])), check_tuning()
    sys.exit(0 if all(results) else "a mark is missed")
