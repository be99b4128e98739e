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

    def with_rows(self) -> Window:
        """The same over a further, leading axis of size 1."""
        sizes = ([1, *x] for x in (self.kernel, self.stride, self.dilation))
        kernel, stride, dilation = sizes
        return Window(kernel, stride, dilation, self.mode, [(0, 0), *self.margins])

    def arguments(self, axes: str, *, has_mode: bool) -> tuple[list[int], dict[str, Any]]:
        """The integer arguments up to the padding mode, and the fields for Java's gradient.

        Java's configuration either `has_mode`, or has a flag for "same".
        """
        settings = {"stride": self.stride, "dilation": self.dilation, "padding": self.mode}
        require(max(gaps(self.kernel, settings)) < 2)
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


def window_of(node: BoundNode, kernel: list[Any]) -> Window:
    require(all(isinstance(size, int) for size in kernel))
    rank, padding = len(kernel), node.fixed("padding")
    stride = kernel if node["stride"] is None else node.integers("stride", rank)
    dilation = node.integers("dilation", rank)
    if isinstance(padding, str):
        require(padding in _MODES[: 3 if rank == 1 else 2])
        return Window(kernel, stride, dilation, padding, [(0, 0)] * rank)
    entries = padding if isinstance(padding, tuple) else (padding,)
    pairs = [x if isinstance(x, tuple) else (x,) for x in entries * (rank // len(entries))]
    return Window(kernel, stride, dilation, "valid", [(pair[0], pair[-1]) for pair in pairs])


def padded(out: Emitter, x: Ref, window: Window, is_last: bool) -> tuple[Ref, Window]:
    """x with the window's padding as zeros, and the window that then needs none."""
    margins, start = list(window.margins), 1 if is_last else 2
    if window.mode == "same":
        require(x.shape is not None)
        rows = zip(
            (x.shape or ())[start:], window.kernel, window.stride, window.dilation, strict=False
        )
        for axis, (length, size, stride, step) in enumerate(rows):
            require(stride == 1 or isinstance(length, int))
            unused = (length - 1) % stride if isinstance(length, int) else 0
            total = max((size - 1) * step - unused, 0)
            margins[axis] = total // 2, total - total // 2
    if any(map(any, margins)):
        amounts = out.constant([*[(0, 0)] * start, *margins, *[(0, 0)] * is_last], INT32)
        x = out.op("pad", [x, amounts], x.dtype, ints=[0], properties={"mode": "CONSTANT"})
    return x, replace(window, mode="valid", margins=[(0, 0)] * len(margins))
