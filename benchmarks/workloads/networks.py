"""Networks in PyTorch, to export to ONNX. Only the exporter's process imports this."""

import check_onnx_models as checks
import torch
import torchvision
import transformers
from torch import nn


def resnet50():
    return checks.Positional(checks.resnet50(), ["pixel_values"])


def vit():
    model = transformers.AutoModelForImageClassification.from_pretrained(
        "google/vit-base-patch16-224"
    )
    return checks.Positional(model, ["pixel_values"])


def whisper():
    encoder = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return checks.Positional(encoder, ["input_features"])


def mobilenet_v2():
    return _seeded(torchvision.models.mobilenet_v2)


def mobilenet_v3():
    return _seeded(torchvision.models.mobilenet_v3_large)


def convnext():
    return _seeded(torchvision.models.convnext_tiny)


def detector():
    return _seeded(_Detector)


def _seeded(make):
    """Random weights that all differ, and batch statistics that keep activations near 1."""
    torch.manual_seed(0)
    model = make()
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) / 100
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def _conv(inputs, outputs, size=1, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class _CrossStage(nn.Module):
    """Half of the channels go through residual blocks, and every stage is concatenated."""

    def __init__(self, inputs, outputs, depth=1):
        super().__init__()
        half = outputs // 2
        self.first, self.last = _conv(inputs, outputs), _conv((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(_conv(half, half, 3), _conv(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class _Detector(nn.Module):
    """A YOLO-like net: a backbone, pyramid pooling, paths up and down, and three heads."""

    def __init__(self):
        super().__init__()
        self.stem = _conv(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_conv(n // 2, n, 3, 2), _CrossStage(n, n, depth))
            for n, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]
        )
        self.narrow, self.widen = _conv(256, 128), _conv(512, 256)
        self.up = nn.ModuleList(_CrossStage(3 * n, n) for n in (128, 64))
        self.strided = nn.ModuleList(_conv(n, n, 3, 2) for n in (64, 128))
        self.down = nn.ModuleList(_CrossStage(3 * n, 2 * n) for n in (64, 128))
        self.heads = nn.ModuleList(
            nn.Sequential(_conv(n, 80, 3), _conv(80, 80, 3), nn.Conv2d(80, 84, 1))
            for n in (64, 128, 256)
        )

    def forward(self, x):
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pooled = [self.narrow(levels[-1])]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        levels = [*levels[2:4], self.widen(torch.cat(pooled, 1))]
        for i, block in zip((1, 0), self.up, strict=True):
            larger = nn.functional.interpolate(levels[i + 1], scale_factor=2.0)
            levels[i] = block(torch.cat([larger, levels[i]], 1))
        for i, strided, block in zip((1, 2), self.strided, self.down, strict=True):
            levels[i] = block(torch.cat([strided(levels[i - 1]), levels[i]], 1))
        found = torch.cat(
            [head(x).flatten(2) for head, x in zip(self.heads, levels, strict=True)], 2
        )
        return torch.cat([found[:, :4], found[:, 4:].sigmoid()], 1)
