"""The arguments that ND4J's convolutions and poolings share: sizes, steps and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff.core.errors import FormatError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Long, Ref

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


def margins_of(node: BoundNode, rank: int) -> list[tuple[int, int]]:
    """The padding before and after each axis, other than that of a mode."""
    padding = node.fixed("padding")
    if isinstance(padding, str):
        require(padding in _MODES[: 3 if rank == 1 else 2])
        return [(0, 0)] * rank
    entries = padding if isinstance(padding, tuple) else (padding,)
    pairs = [x if isinstance(x, tuple) else (x,) for x in entries * (rank // len(entries))]
    return [(pair[0], pair[-1]) for pair in pairs]


def padded(node: BoundNode, x: Ref, margins: Sequence[tuple[int, int]], is_last: bool) -> Ref:
    rows = [(0, 0), *margins, (0, 0)] if is_last else [(0, 0), (0, 0), *margins]
    amounts = node.out.constant(rows)
    return node.out.op("pad", [x, amounts], x.dtype, ints=[0], properties={"mode": "CONSTANT"})


def write_window(
    node: BoundNode, axes: str, kernel: list[Any], padding: list[int], *, has_mode: bool = True
) -> tuple[list[int], dict[str, Any]]:
    """The integer arguments up to the padding mode, and the fields for Java's gradient.

    Java's configuration either `has_mode`, or has a flag for "same".
    """
    require(all(isinstance(size, int) for size in kernel))
    rank, mode = len(axes), node["padding"] if node["padding"] in _MODES else "valid"
    stride = kernel if node["stride"] is None else node.integers("stride", rank)
    groups = {"k": kernel, "s": stride, "p": padding, "d": node.integers("dilation", rank)}
    require(max(gaps(kernel, {"stride": stride, "dilation": groups["d"], "padding": mode})) < 2)
    fields: dict[str, Any] = {
        letter + axis * (rank > 1): Long(size)
        for letter, sizes in groups.items()
        for axis, size in zip(axes, sizes, strict=True)
    }
    ints = [*map(int, fields.values()), _MODES.index(mode)]
    fields |= {"paddingMode": mode.upper()} if has_mode else {"isSameMode": mode == "same"}
    return ints, fields
