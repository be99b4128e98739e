"""Turns what a model was compiled with into the graph's losses and training configuration."""

from __future__ import annotations

from samediff.formats.keras.importer import Importer
from samediff.formats.keras.specs import LayerSpec


def add_training(importer: Importer, model: LayerSpec) -> None:
    importer.graph.losses += [x.tensor for x in importer.losses]
