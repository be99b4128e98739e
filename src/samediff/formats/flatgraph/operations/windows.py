"""The arguments that ND4J's convolutions and poolings share: sizes, steps and padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from samediff.core.dtypes import INT32
from samediff.core.errors import FormatError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Emitter, Long, Ref
from samediff.ops.cnn.window import Slide, Window as Geometry

_MODES = ("valid", "same", "causal")


def data_format(axes: str, channels_last: int) -> str:
    return f"N{axes}C" if channels_last else f"NC{axes}"


def read_window(call: Call, axes: str, *more: int) -> tuple[list[int], dict[str, Any], list[int]]:
    """The kernel's size, our settings, and the arguments that follow the padding mode."""
    rank = len(axes)
    ints = call.ints(4 * rank + 1, *more)
    kernel, stride, padding, dilation = (ints[rank * i : rank * (i + 1)] for i in range(4))
    if min(*stride, *dilation) < 1:
        raise FormatError(f"its strides {stride} and dilations {dilation} must be positive")
    mode = chosen(_MODES[: 3 if rank == 1 else 2], ints[4 * rank], "padding mode")
    padding_or_mode = padding if mode == "valid" else mode
    settings = {"stride": stride, "padding": padding_or_mode, "dilation": dilation}
    return kernel, settings, ints[4 * rank + 1 :]


def gaps(kernel: Sequence[Any], settings: dict[str, Any]) -> list[int]:
    """For each axis, the elements between windows in "same" mode, where ND4J centres them.

    Its padding is then negative, where ours stops at 0.
    """
    rows = zip(kernel, settings["stride"], settings["dilation"], strict=True)
    is_same = settings["padding"] == "same"
    return [
        max(s - (k - 1) * d - 1, 0) if is_same and isinstance(k, int) else 0 for k, s, d in rows
    ]


def without_skipped(call: Call, x: Any, kernel: Sequence[Any], settings: dict[str, Any]) -> Any:
    """The input without the elements before ND4J's first window."""
    between, layout = gaps(kernel, settings), settings["data_format"]
    if max(between) < 2:
        return x
    begin: list[Any] = [0] * len(layout)
    steps = zip(between, settings["stride"], strict=True)
    for axis, (gap, stride) in enumerate(steps, 1 if layout.endswith("C") else 2):
        left_over = gap - (-call.add("size_at", x, axis)) % stride
        begin[axis] = call.add("maximum", left_over, 0) // 2
    return call.add("slice", x, begin, [-1] * len(layout))


@dataclass(frozen=True)
class Window:
    """The fixed settings of a node that is written."""

    kernel: list[int]
    stride: list[int]
    dilation: list[int]
    mode: str
    # The padding before and after each axis, other than that of the mode.
    margins: list[tuple[int, int]]

    @property
    def is_even(self) -> bool:
        return all(before == after for before, after in self.margins)

    def with_rows(self) -> Window:
        """The same over a further, leading axis of size 1."""
        sizes = ([1, *x] for x in (self.kernel, self.stride, self.dilation))
        kernel, stride, dilation = sizes
        return Window(kernel, stride, dilation, self.mode, [(0, 0), *self.margins])

    def arguments(self, axes: str, *, has_mode: bool) -> tuple[list[int], dict[str, Any]]:
        """The integer arguments up to the padding mode, and the fields for Java's gradient.

        Java's configuration either `has_mode`, or has a flag for "same".
        """
        groups = self.kernel, self.stride, [x for x, _ in self.margins], self.dilation
        fields: dict[str, Any] = {
            letter + axis * (len(axes) > 1): Long(size)
            for letter, sizes in zip("kspd", groups, strict=True)
            for axis, size in zip(axes, sizes, strict=True)
        }
        ints = [*map(int, fields.values()), _MODES.index(self.mode)]
        if has_mode:
            return ints, fields | {"paddingMode": self.mode.upper()}
        return ints, fields | {"isSameMode": self.mode == "same"}

    def is_known_to_nd4j(self) -> bool:
        """Whether ND4J has this mode, and means the same by it."""
        settings = {"stride": self.stride, "dilation": self.dilation, "padding": self.mode}
        modes = _MODES[: 3 if len(self.kernel) == 1 else 2]
        return self.mode in modes and max(gaps(self.kernel, settings)) < 2

    def over(self, x: Ref, is_last: bool, *, ceil_mode: bool = False) -> list[Slide]:
        """The windows along each axis of x. Its sizes must be fixed, where they matter."""
        require(x.shape is not None)
        image = (x.shape or ())[1 if is_last else 2 :][: len(self.kernel)]
        sizes_matter = (ceil_mode or self.mode != "valid") and max(self.stride) > 1
        require(not sizes_matter or all(isinstance(size, int) for size in image))
        spans = [size * step for size, step in zip(self.kernel, self.dilation, strict=True)]
        lengths = tuple(image if sizes_matter else spans)
        padding = self.margins if self.mode == "valid" else self.mode
        settings = self.kernel, self.stride, padding, self.dilation
        return list(Geometry.over(lengths, *settings, ceil_mode=ceil_mode).slides)

    def with_margins(self, slides: Sequence[Slide]) -> Window:
        """The same windows, with all their padding as amounts."""
        margins: list[Any] = [(x.before, x.after + x.overhang) for x in slides]
        return replace(self, mode="valid", margins=margins)


def window_of(node: BoundNode, kernel: list[Any]) -> Window:
    require(all(isinstance(size, int) for size in kernel))
    rank, padding = len(kernel), node.fixed("padding")
    stride = kernel if node["stride"] is None else node.integers("stride", rank)
    dilation = node.integers("dilation", rank)
    if isinstance(padding, str):
        return Window(kernel, stride, dilation, padding, [(0, 0)] * rank)
    entries = padding if isinstance(padding, tuple) else (padding,)
    pairs = [x if isinstance(x, tuple) else (x,) for x in entries * (rank // len(entries))]
    return Window(kernel, stride, dilation, "valid", [(pair[0], pair[-1]) for pair in pairs])


def padded(
    out: Emitter, x: Ref, window: Window, is_last: bool, fill: float = 0.0
) -> tuple[Ref, Window]:
    """x with the window's margins, and the window that then needs none."""
    if any(map(any, window.margins)):
        rows = [(0, 0), *window.margins, (0, 0)] if is_last else [(0, 0), (0, 0), *window.margins]
        fields = {"mode": "CONSTANT", "constant": fill}
        x = out.op(
            "pad",
            [x, out.constant(rows, INT32)],
            x.dtype,
            ints=[0],
            floats=[fill],
            properties=fields,
        )
    return x, replace(window, margins=[(0, 0)] * len(window.margins))
