"""The order of the axes of images and weights, written with one letter for each axis."""

from __future__ import annotations

from dataclasses import dataclass

from samediff import primitives as p
from samediff.core.errors import ArgumentError, ShapeError
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.guards import show, show_shape
from samediff.shapes.sizes import Shape, Size


def require_axes(x: Value, letters: str, what: str) -> None:
    if x.ndim != len(letters):
        raise ShapeError(
            f"{what} must have {len(letters)} axes ({letters}), got shape {show_shape(x.shape)}"
        )


def require_channels(x: Value, channels: Size) -> None:
    """Checks the channels, which come last, against those that the weights take."""
    if not guards.equal(x.shape[-1], channels, assume=True):
        raise ShapeError(
            f"the input has {show(x.shape[-1])} channels, but the weights take {show(channels)}"
        )


def reorder(x: Value, letters: str, wanted: str) -> Value:
    """x, whose axes are named by `letters`, with them in the `wanted` order."""
    return p.transpose(x, [letters.index(letter) for letter in wanted])


@dataclass(frozen=True)
class Layout:
    """A batch of images with the spatial axes "W", "HW" or "DHW"."""

    spatial: str
    letters: str

    @classmethod
    def of(cls, x: Value, spatial: str, data_format: str) -> Layout:
        first, last = f"NC{spatial}", f"N{spatial}C"
        if data_format not in (first, last):
            raise ArgumentError(f"data_format must be {first!r} or {last!r}, got {data_format!r}")
        require_axes(x, data_format, "the input")
        return cls(spatial, data_format)

    @property
    def start(self) -> int:
        """The first spatial axis."""
        return self.letters.index(self.spatial)

    @property
    def channel_axis(self) -> int:
        return self.letters.index("C")

    def image(self, x: Value) -> Shape:
        return x.shape[self.start : self.start + len(self.spatial)]

    def to_channels_last(self, x: Value) -> Value:
        return reorder(x, self.letters, f"N{self.spatial}C")

    def from_channels_last(self, x: Value) -> Value:
        return reorder(x, f"N{self.spatial}C", self.letters)

    def weights(self, weights: Value, weights_format: str) -> Value:
        """The weights as (spatial..., inputs, outputs)."""
        wanted = f"{self.spatial}IO"
        if not isinstance(weights_format, str) or sorted(weights_format) != sorted(wanted):
            raise ArgumentError(
                f"weights_format must be an order of the letters {wanted}, got {weights_format!r}"
            )
        require_axes(weights, weights_format, "the weights")
        return reorder(weights, weights_format, wanted)
