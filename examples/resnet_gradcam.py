"""Classifies an image with ResNet-50's ONNX file, and shows where it looked (Grad-CAM).

    pip install '.[plot]'
    python examples/resnet_gradcam.py MODEL.onnx IMAGE [--out gradcam.png] [--label N]

Any ImageNet classifier will do that takes NCHW images, ends in logits, and has a feature map.
With torchvision, this writes one:

    model = torchvision.models.resnet50(weights="DEFAULT").eval()
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), "resnet50.onnx")
"""

import argparse

import matplotlib
import numpy as np
from PIL import Image, ImageOps

import samediff

SIDE = 224
# ImageNet's statistics for red, green and blue.
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def last_feature_map(sd):
    """The last intermediate with a height and a width: what the global pooling is given."""
    maps = [x for x in sd.variables(kind="array") if x.ndim == 4 and x.shape[2:] != (1, 1)]
    if not maps:
        raise SystemExit("the model has no feature map")
    return maps[-1]


def add_gradcam(sd, label=None):
    """Extend the model with a heat map for a class, by default the likeliest (Selvaraju, 2017)."""
    logits, features = sd[sd.outputs[0]], last_feature_map(sd)
    score = logits.max(axis=1) if label is None else logits[:, label]
    importance = sd.grad(score, features).mean(axis=(2, 3), keepdims=True)
    heat = samediff.nn.relu((importance * features).sum(axis=1))
    heat = samediff.math.divide_no_nan(heat, heat.max(axis=(1, 2), keepdims=True))
    return samediff.nn.softmax(logits), samediff.image.image_resize(heat[..., None], (SIDE, SIDE))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("--out", default="gradcam.png")
    parser.add_argument("--label", type=int, help="the class to explain (default: the likeliest)")
    args = parser.parse_args()

    photo = ImageOps.exif_transpose(Image.open(args.image)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(photo, (SIDE, SIDE))) / 255
    sd = samediff.load(args.model)
    explain = sd.function(sd.inputs, add_gradcam(sd, args.label))
    (probabilities,), (heat,) = explain(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None])

    for label in np.argsort(-probabilities)[:5]:
        print(f"class {label:4}: {probabilities[label]:.3f}")
    overlay = (pixels + matplotlib.colormaps["inferno"](heat[..., 0])[..., :3]) / 2
    Image.fromarray((np.hstack([pixels, overlay]) * 255).round().astype("uint8")).save(args.out)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
