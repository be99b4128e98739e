"""The geometry of a sliding window, read from an op's settings.

A tap is one element of a window.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import BOOL, Scalar
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.settings import Sizes, read_size, read_sizes
from samediff.primitives import Value
from samediff.primitives.windows import WindowSpec, overlap_add, windows
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show, show_shape
from samediff.shapes.sizes import Shape, Size

# One amount, or for each spatial axis an amount or a pair (before, after).
Margins: TypeAlias = Sizes | Sequence[Sizes]
Padding: TypeAlias = str | Margins

_MODES = ("valid", "same", "same_lower", "causal")

_LONGEST_STEP = 2**63 - 1


def per_axis(setting: Sizes, rank: int, what: str, *, least: int = 1) -> list[Size]:
    """A size for each of `rank` axes, from that many or from one."""
    found = read_sizes(setting, what)
    if len(found) not in (1, rank):
        raise ArgumentError(f"{what} must be one integer or {rank}, got {len(found)}")
    if not all(guards.at_most(least, size, assume=True) for size in found):
        raise ArgumentError(f"{what} must be at least {least}, got {show_shape(tuple(found))}")
    return found if len(found) == rank else found * rank


def fixed_per_axis(setting: Sizes, rank: int, what: str) -> list[int]:
    found = [guards.concrete(size, guess=1) for size in per_axis(setting, rank, what)]
    if max(found, default=1) > _LONGEST_STEP:
        raise ArgumentError(f"{what} must be at most {_LONGEST_STEP}, got {max(found)}")
    return found


def fixed_size(setting: Sizes, what: str) -> int:
    return fixed_per_axis(read_size(setting, what), 1, what)[0]


def read_margins(setting: Margins, rank: int, what: str) -> list[tuple[Size, Size]]:
    """(before, after) for each of `rank` axes."""
    if isinstance(setting, Value) and setting.ndim == 2:
        rows = range(guards.concrete(setting.shape[0], guess=rank))
        setting = [p.reshape(p.narrow(setting, 0, row, 1), setting.shape[1:]) for row in rows]
    if not isinstance(setting, Sequence) or isinstance(setting, str):
        return [(size, size) for size in per_axis(setting, rank, what, least=0)]
    if len(setting) != rank:
        raise ArgumentError(
            f"{what} must have an amount or a pair (before, after) for each of {rank} spatial "
            f"axes, got {len(setting)} entries"
        )
    pairs = (per_axis(entry, 2, what, least=0) for entry in setting)
    return [(before, after) for before, after in pairs]


def _read_padding(padding: Padding, rank: int) -> Sequence[str | tuple[Size, Size]]:
    if not isinstance(padding, str):
        return read_margins(padding, rank, "padding")
    if padding not in _MODES:
        raise ArgumentError(f"padding must be amounts or one of {_MODES}, got {padding!r}")
    return [(0, 0) if padding == "valid" else padding] * rank


def _halves(total: Size, mode: str) -> tuple[Size, Size]:
    before = total // 2 if mode == "same" else total - total // 2
    return before, total - before


def _span(taps: Size, dilation: int) -> Size:
    return (taps - 1) * dilation + 1


@dataclass(frozen=True)
class Slide:
    """The windows along one axis: tap k of window i is at i * stride + k * dilation - before."""

    length: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size
    # How far beyond the padding the last window reaches.
    overhang: Size = 0

    @property
    def padded(self) -> Size:
        return self.before + self.length + self.after + self.overhang


def _slide(
    length: Size,
    taps: Size,
    stride: int,
    dilation: int,
    padding: str | tuple[Size, Size],
    ceil_mode: bool,
) -> Slide:
    span = _span(taps, dilation)
    if isinstance(padding, str):
        count = sizes.ceil_div(length, stride)
        needed = sizes.maximum((count - 1) * stride + span - length, 0)
        before, after = (span - 1, 0) if padding == "causal" else _halves(needed, padding)
        return Slide(length, taps, stride, dilation, before, after, count)
    before, after = padding
    room = before + length + after - span
    count = room // stride + 1
    overhang: Size = 0
    if ceil_mode:
        # The further window must start before the padding at the end does.
        starts = sizes.ceil_div(before + length, stride)
        count = sizes.maximum(count, sizes.minimum(sizes.ceil_div(room, stride) + 1, starts))
        overhang = sizes.maximum((count - 1) * stride - room, 0)
    if not guards.at_most(1, count, assume=True):
        raise ShapeError(
            f"a window that spans {show(span)} does not fit a padded size of {show(room + span)}"
        )
    return Slide(length, taps, stride, dilation, before, after, count, overhang)


def _transposed_slide(
    count: Size,
    taps: Size,
    stride: int,
    dilation: int,
    padding: str | tuple[Size, Size],
    extra: Size,
) -> Slide:
    span = _span(taps, dilation)
    if isinstance(padding, str):
        excess = sizes.maximum(span - stride, 0)
        before, after = (0, excess) if padding == "causal" else _halves(excess, padding)
        length = count * stride + extra
    else:
        before, after = padding
        length = (count - 1) * stride + span - before - after + extra
    if not guards.at_most(0, length, assume=True):
        raise ShapeError(f"the padding leaves an output size of {show(length)}")
    return Slide(length, taps, stride, dilation, before, sizes.maximum(after - extra, 0), count)


@dataclass(frozen=True)
class Window:
    """Windows over neighbouring axes of an array, of which `start` is the first.

    In the view, those axes are replaced by (kernel..., counts...) or, with `taps_last`, by
    (counts..., kernel...). Kernels loop in the order of the view.
    """

    slides: Sequence[Slide]

    @classmethod
    def over(
        cls,
        image: Shape,
        kernel: Sequence[Size],
        stride: Sizes,
        padding: Padding,
        dilation: Sizes,
        *,
        ceil_mode: bool = False,
    ) -> Window:
        """The windows of a convolution or a pooling over an image of this shape."""
        rows = zip(image, *_read_settings(kernel, stride, padding, dilation), strict=True)
        return cls([_slide(n, k, s, d, pad, ceil_mode) for n, k, s, d, pad in rows])

    @classmethod
    def giving(
        cls,
        counts: Shape,
        kernel: Sequence[Size],
        stride: Sizes,
        padding: Padding,
        dilation: Sizes,
        output_padding: Sizes,
    ) -> Window:
        """The windows of a transposed convolution, whose counts determine the image size."""
        extras = per_axis(output_padding, len(counts), "output_padding", least=0)
        settings = _read_settings(kernel, stride, padding, dilation)
        return cls([_transposed_slide(*row) for row in zip(counts, *settings, extras, strict=True)])

    @property
    def image(self) -> Shape:
        return tuple(slide.length for slide in self.slides)

    @property
    def kernel(self) -> Shape:
        return tuple(slide.taps for slide in self.slides)

    @property
    def counts(self) -> Shape:
        return tuple(slide.count for slide in self.slides)

    @property
    def padded(self) -> Shape:
        return tuple(slide.padded for slide in self.slides)

    def mirrored(self) -> Window | None:
        """The windows that give the input's gradient, as a convolution with the flipped kernel.

        None unless the stride is 1 and there are about as many windows as elements.
        """
        slides = []
        for x in self.slides:
            before, after = (_span(x.taps, x.dilation) - 1 - side for side in (x.before, x.after))
            may_crop = min(sizes.bounds(n)[0] for n in (before, after)) < 0
            if x.stride != 1 or x.overhang != 0 or may_crop:
                return None
            if sizes.bounds(5 * x.length - 6 * x.count)[0] > 0:
                return None
            slides.append(Slide(x.count, x.taps, 1, x.dilation, before, after, x.length))
        return Window(slides)

    def tap_axes(self, start: int) -> range:
        return range(start, start + len(self.slides))

    def drop_taps(self, reduced: Value, start: int) -> Value:
        """Remove the tap axes from the result of a reduction over them."""
        shape = reduced.shape
        return p.reshape(reduced, shape[:start] + shape[start + len(self.slides) :])

    def pad(self, x: Value, start: int, fill: Scalar = 0) -> Value:
        """A padded copy of x, in row-major order."""
        shape = x.shape[:start] + self.padded + x.shape[start + len(self.slides) :]
        padded = p.pad(x, self._corner(start, x.ndim), [1] * x.ndim, shape)
        if fill == 0:
            return padded
        ones = (1,) * (x.ndim - start - len(self.slides))
        inside = self.pad(p.full((*self.image, *ones), True, BOOL), 0)
        return p.select(inside, padded, fill)

    def view(self, x: Value, start: int, *, fill: Scalar = 0, taps_last: bool = False) -> Value:
        """The windows of x."""
        if self.padded != self.image:
            x = self.pad(x, start, fill)
        inner = self.counts + self.kernel if taps_last else self.kernel + self.counts
        shape = x.shape[:start] + inner + x.shape[start + len(self.slides) :]
        return windows(x, self._window_strides(start, x.ndim, taps_last), shape)

    def add_up(self, parts: Value, start: int, *, taps_last: bool = False) -> Value:
        """The transpose of `view`: each element is the sum of the taps that fall on it."""
        leading, trailing = parts.shape[:start], parts.shape[start + 2 * len(self.slides) :]
        rank = parts.ndim - len(self.slides)
        strides = self._window_strides(start, rank, taps_last)
        total = overlap_add(parts, strides, leading + self.padded + trailing)
        shape = leading + self.image + trailing
        return p.strided_slice(total, self._corner(start, rank), [1] * rank, shape)

    def _corner(self, start: int, rank: int) -> list[Size]:
        corner: list[Size] = [0] * rank
        corner[start : start + len(self.slides)] = [slide.before for slide in self.slides]
        return corner

    def _window_strides(self, start: int, rank: int, taps_last: bool) -> WindowSpec:
        moves = [(axis, slide.stride) for axis, slide in enumerate(self.slides, start)]
        taps = [(axis, slide.dilation) for axis, slide in enumerate(self.slides, start)]
        strides = [(axis, 1) for axis in range(rank)]
        strides[start : start + len(self.slides)] = moves + taps if taps_last else taps + moves
        return tuple(strides)


def _read_settings(
    kernel: Sequence[Size], stride: Sizes, padding: Padding, dilation: Sizes
) -> tuple[Sequence[Size], list[int], list[int], Sequence[str | tuple[Size, Size]]]:
    rank = len(kernel)
    if not all(guards.at_most(1, taps, assume=True) for taps in kernel):
        raise ShapeError(f"the kernel {show_shape(tuple(kernel))} is empty")
    return (
        kernel,
        fixed_per_axis(stride, rank, "stride"),
        fixed_per_axis(dilation, rank, "dilation"),
        _read_padding(padding, rank),
    )
