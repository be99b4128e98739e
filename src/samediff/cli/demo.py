"""Trains a small CNN on digits, and shows which pixels it responds to."""

from __future__ import annotations

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import samediff
from samediff import SameDiff, Variable
from samediff.cli import digits
from samediff.cli.options import Json
from samediff.cli.reporting import note, print_json
from samediff.core.dtypes import Array
from samediff.training import Adam, initializers

_EPOCHS = 20


def demo(
    folder: Annotated[Path, Option("--to", "-o", metavar="FOLDER", help="Where to write.")] = Path(
        "samediff-demo"
    ),
    as_json: Json = False,
) -> None:
    """Train a CNN on digits, and draw its saliency."""
    started = time.perf_counter()
    folder.mkdir(parents=True, exist_ok=True)
    model, picture = folder / "digits.samediff", folder / "saliency.png"
    source = digits.handwritten if find_spec("sklearn") else digits.generated
    images, test_images, labels, test_labels = source()
    note(f"training on {len(images):,} {source.__name__} digits, and testing on {len(test_images)}")
    sd, loss = _network()
    history = sd.fit(
        {"images": images, "labels": labels},
        loss=loss,
        updater=Adam(3e-3),
        epochs=_EPOCHS,
        batch_size=32,
        seed=0,
    )
    sd.save(model, outputs=["logits"])

    reloaded = samediff.load(model)
    predictions = reloaded.output({"images": test_images})["logits"].argmax(axis=1)
    accuracy = float(np.mean(predictions == test_labels))
    # One digit of each class, whether or not it was classified correctly.
    shown = np.unique(test_labels, return_index=True)[1]
    best = reloaded["logits"].max(axis=1)
    gradients = reloaded.calculate_gradients({"images": test_images[shown]}, ["images"], loss=best)
    if drawn := bool(find_spec("matplotlib")):
        _draw(test_images[shown], gradients["images"], predictions[shown], picture)
    gains = {"handwritten digits": source is digits.generated, "the picture": not drawn}
    if missed := " and ".join(gain for gain, is_missed in gains.items() if is_missed):
        note(f"for {missed}: pip install 'samediff[demo]'")

    seconds = time.perf_counter() - started
    if as_json:
        files = {"model": str(model), "picture": str(picture) if drawn else None}
        scores = {"digits": source.__name__, "test_accuracy": accuracy, "seconds": seconds}
        print_json(scores | files)
        return
    print(f"loss: from {history.losses[0]:.3f} to {history.losses[-1]:.3f} in {_EPOCHS} epochs")
    print(f"test accuracy of the reloaded model: {accuracy:.1%}")
    print(f"wrote {model}{f' and {picture}' * drawn}, {seconds:.1f} s in all")


def _network() -> tuple[SameDiff, Variable]:
    sd, numbers = SameDiff(), np.random.default_rng(0)

    def layer(name: str, *shape: int) -> tuple[Variable, Variable]:
        with sd.name_scope(name):
            weights = sd.var("weights", initializers.relu_normal(shape, seed=numbers))
            return weights, sd.var("bias", np.zeros(shape[-1]), "float32")

    x = sd.placeholder("images", "float32", ("batch", 8, 8, 1))
    labels = sd.placeholder("labels", "int64", ("batch",))
    for name, channels in ("conv1", (1, 16)), ("conv2", (16, 32)):
        x = sd.cnn.conv2d(x, *layer(name, 3, 3, *channels), padding="same", data_format="NHWC")
        x = sd.nn.relu(x)
    x = sd.cnn.max_pooling2d(x, 2, data_format="NHWC")
    weights, bias = layer("dense", 4 * 4 * 32, 10)
    logits = (samediff.flatten_2d(x) @ weights + bias).rename("logits")
    return sd, sd.loss.sparse_softmax_cross_entropy(logits, labels).mean(name="loss")


def _draw(images: Array, gradients: Array, predictions: Array, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3), layout="constrained")
    figure.suptitle(
        "Test digits, and where more ink would raise (red) or lower (blue) the top score"
    )
    grid = figure.subplots(2, len(images), subplot_kw={"xticks": [], "yticks": []})
    for (above, below), image, gradient, prediction in zip(
        grid.T, images, gradients, predictions, strict=True
    ):
        above.imshow(image[..., 0], cmap="gray_r")
        above.set_title(f"read as {prediction}", fontsize=10)
        limit = np.abs(gradient).max()
        below.imshow(gradient[..., 0], cmap="RdBu_r", vmin=-limit, vmax=limit)
    figure.savefig(path, dpi=110)
