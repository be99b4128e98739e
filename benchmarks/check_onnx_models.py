"""Holds three pretrained ONNX models against onnxruntime's outputs and PyTorch's gradients.

    python benchmarks/check_onnx_models.py FOLDER [minilm] [resnet50] [distilgpt2]

Each is read from FOLDER/NAME/model.onnx, which is first downloaded or exported if it is missing.
"""

import argparse
import itertools
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from check_minilm import CHECKPOINT, TOLERANCE, example

import samediff
from samediff.training import Adam

STEPS = 5


def minilm():
    return transformers.AutoModel.from_pretrained(CHECKPOINT, add_pooling_layer=False)


def resnet50():
    return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def distilgpt2():
    return transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation="eager", use_cache=False
    )


def text(numbers, shape):
    mask = np.arange(shape[1]) < numbers.integers(-(-shape[1] // 2), shape[1] + 1, (shape[0], 1))
    return {
        "input_ids": numbers.integers(1000, 30000, shape),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": numbers.integers(0, 2, shape),
    }


def images(numbers, shape):
    return {"pixel_values": numbers.standard_normal((*shape, 3, 224, 224), np.float32)}


@dataclass(frozen=True)
class Model:
    original: Callable
    inputs: tuple[str, ...]
    draw: Callable
    # Gradients and training use the first.
    shapes: list[tuple[int, ...]]
    # From tensors in the file to the modules that they are results of. Token ids have no gradient,
    # so their vectors count as the input.
    tensors: dict[str, str]


LENGTHS = [(2, 9), (1, 1), (3, 17), (1, 128), (5, 5)]
MODELS = {
    "minilm": Model(
        minilm,
        ("input_ids", "attention_mask", "token_type_ids"),
        text,
        LENGTHS,
        {
            example.WORD_VECTORS: "embeddings.word_embeddings",
            "/encoder/layer.2/output/LayerNorm/Add_1_output_0": "encoder.layer.2.output",
        },
    ),
    "resnet50": Model(
        resnet50,
        ("pixel_values",),
        images,
        [(2,), (1,), (3,)],
        {
            "pixel_values": "",
            "/model/resnet/encoder/stages.1/layers.3/activation/Relu_output_0": (
                "resnet.encoder.stages.1"
            ),
        },
    ),
    "distilgpt2": Model(
        distilgpt2,
        ("input_ids", "attention_mask"),
        text,
        LENGTHS,
        {
            "/model/transformer/wte/Gather_output_0": "transformer.wte",
            "/model/transformer/h.2/mlp/c_proj/Reshape_1_output_0": "transformer.h.2.mlp.c_proj",
        },
    ),
}


class Positional(torch.nn.Module):
    """A model with its inputs in order, and only its first output."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def make_file(name, path, original, feeds):
    path.parent.mkdir(parents=True, exist_ok=True)
    if name == "minilm":
        shutil.copyfile(example.model_path(), path)
        return
    axes = {0: "batch"} | ({1: "sequence"} if "input_ids" in feeds else {})
    torch.onnx.export(
        original,
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=["logits"],
        dynamic_axes=dict.fromkeys([*feeds, "logits"], axes),
        opset_version=17,
        dynamo=False,
    )


def match_the_exporter(model):
    """It folds batch norm into convolutions, and stores a tied weight twice."""
    for module in list(model.modules()):
        if hasattr(module, "convolution") and hasattr(module, "normalization"):
            pair = module.convolution, module.normalization
            module.convolution = torch.nn.utils.fuse_conv_bn_eval(*pair)
            module.normalization = torch.nn.Identity()
    if hasattr(model, "lm_head"):
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    model.requires_grad_()


def pair_weights(weights, model):
    """(Our weight, PyTorch's, whether it is transposed), matched by value."""
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            value = parameter.detach().numpy()
            flips = (True, False) if isinstance(module, torch.nn.Linear) else (False,)
            for flipped, ours in itertools.product(flips, weights):
                theirs = value.T if flipped else value
                if ours.shape == theirs.shape and np.allclose(ours.value, theirs, 1e-4, 1e-5):
                    yield ours, parameter, flipped
                    break
            else:
                raise SystemExit(f"the file has no weight like that of {module}")


def share_kinks(model, results):
    """Make each ReLU take the side that ours took, where its input is zero but for rounding.

    Of millions of inputs a few are, and there either slope is right.
    """
    ours = iter(results)

    def hook(module, given, result):
        x = given[0]
        is_close = x.abs() < 1e-6 * x.abs().max()
        return x * torch.where(is_close, torch.from_numpy(next(ours) > 0), x > 0)

    for module in model.modules():
        if isinstance(module, torch.nn.ReLU):
            module.register_forward_hook(hook)


def torch_gradients(original, feeds, modules, parameters, cotangent):
    """By the results of the modules, where "" is the input, and by the parameters."""
    inputs = [torch.from_numpy(x).requires_grad_(x.dtype.kind == "f") for x in feeds.values()]
    results = {"": inputs[0]}
    for name in filter(None, modules):
        original.model.get_submodule(name).register_forward_hook(
            lambda module, given, result, name=name: results.update({name: result})
        )
    target = (original(*inputs) * torch.from_numpy(cotangent)).sum()
    found = torch.autograd.grad(target, [*(results[name] for name in modules), *parameters])
    return [x.numpy() for x in found]


def relative(got, want, floor=0.0):
    return np.abs(got - want).max() / max(np.abs(want).max(), floor)


def gradient_errors(sd, model, original, feeds, cotangent):
    match_the_exporter(original.model)
    weights = sd.convert_to_variables()
    ours, theirs, flips = zip(*pair_weights(weights, original.model), strict=True)
    slopes = sd.grad(sd[sd.outputs[0]] * cotangent, [*model.tensors, *ours])
    relus = [x for x in sd.variables(kind="array") if x.name.endswith("/Relu_output_0")]
    results = sd.function(list(feeds), [*slopes, *relus])(*feeds.values())
    got = results[: len(slopes)]
    share_kinks(original, results[len(slopes) :])
    want = torch_gradients(original, feeds, model.tensors.values(), theirs, cotangent)
    # The key biases have a true gradient of zero, so no scale can be less than rounding noise.
    floor = 1e-3 * max(np.abs(x).max() for x in want[2:])
    by_weights = zip(got[2:], want[2:], flips, strict=True)
    return {
        "the input": relative(got[0], want[0]),
        "an intermediate": relative(got[1], want[1]),
        f"{len(ours)} weights": np.max(
            [relative(a, b.T if flipped else b, floor) for a, b, flipped in by_weights]
        ),
    }


def losses(sd, feeds, labels):
    """Of a few steps that teach every weight to call the output's last axis by these labels."""
    loss = sd.loss.sparse_softmax_cross_entropy(sd[sd.outputs[0]], labels).mean()
    step = sd.train_step(loss=loss, updater=Adam(1e-5))
    return [float(step(feeds)) for _ in range(STEPS)]


def checks(name, path):
    """Yields what was measured, and whether that passes."""
    model, numbers = MODELS[name], np.random.default_rng(0)
    drawn = [model.draw(numbers, shape) for shape in model.shapes]
    batches = [{key: batch[key] for key in model.inputs} for batch in drawn]
    original = Positional(model.original(), model.inputs).eval()
    if not path.exists():
        make_file(name, path, original, batches[0])

    start = time.process_time()
    sd = samediff.load(path, backend="cpu")
    forward = sd.function(model.inputs, sd.outputs)
    outputs = [forward(*batches[0].values())[0]]
    seconds = time.process_time() - start
    outputs += [forward(*feeds.values())[0] for feeds in batches[1:]]
    session = onnxruntime.InferenceSession(path)
    error = np.max(
        [relative(y, session.run(None, x)[0]) for x, y in zip(batches, outputs, strict=True)]
    )
    yield f"outputs at {len(batches)} shapes against onnxruntime: {error:.1e}", error <= TOLERANCE
    yield f"compilations for those: {forward.compilations}", forward.compilations == 1
    is_native = "host steps: none" in forward.explain()
    yield f"no host step; {seconds:.1f} CPU seconds to the first result", is_native

    cotangent = numbers.standard_normal(outputs[0].shape, np.float32)
    for label, error in gradient_errors(sd, model, original, batches[0], cotangent).items():
        yield f"gradient for {label} against PyTorch: {error:.1e}", error <= TOLERANCE

    *rows, classes = outputs[0].shape
    found = losses(sd, batches[0], numbers.integers(0, classes, rows))
    falls = all(after < before for before, after in itertools.pairwise(found))
    yield f"loss over {STEPS} steps: {found[0]:.2f} to {found[-1]:.2f}", falls


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(MODELS)}")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"unknown model {min(unknown)}")
    failed = False
    for name in args.names or MODELS:
        for label, passed in checks(name, args.folder / name / "model.onnx"):
            print("ok    " if passed else "FAILED", f"{name}: {label}", flush=True)
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
