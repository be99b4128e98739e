"""Writes a diagram as SVG. It has no style sheet or ids, so many can share a notebook."""

from __future__ import annotations

import html
import itertools
import unicodedata
from collections.abc import Iterator

from samediff.core.text import printable
from samediff.inspection.diagram import Box, Chip, Diagram, Style
from samediff.inspection.layout import Layout, Vertex, lay_out

# Fill and border.
_COLOURS: dict[Style, tuple[str, str]] = {
    "placeholder": ("#dcecfb", "#3b7dbd"),
    "variable": ("#fdebc8", "#c98a1b"),
    "constant": ("#f1f1f1", "#a3a3a3"),
    "op": ("#ffffff", "#59636e"),
    "output": ("#dcf3e0", "#35894a"),
    "scope": ("#ece6f8", "#7558b3"),
}
_INK, _SOFT_INK, _ARROW = "#1f2328", "#4d5660", "#7a848f"
_TITLE_SIZE, _TEXT_SIZE, _LINE = 12, 10, 14
_MARGIN, _PADDING, _LAYER_GAP = 16, 8, 34
_CHIP_HEIGHT, _CHIP_PITCH, _CHIP_GAP = 28, 32, 12
_HEAD, _PORT_PITCH = 7, 16
_MAX_CHARACTERS, _MAX_CHIP_CHARACTERS = 80, 36
# A monospace font makes widths known without the font at hand.
_FONT, _ADVANCE = "'DejaVu Sans Mono', Menlo, Consolas, monospace", 0.61


def to_svg(diagram: Diagram) -> str:
    widths = list(map(_box_width, diagram.boxes))
    extents = [
        (width / 2 + (_chips_width(box) + _CHIP_GAP if box.chips else 0), width / 2)
        for box, width in zip(diagram.boxes, widths, strict=True)
    ]
    layout = lay_out(extents, diagram.arrows)
    boxes = dict(zip(layout.boxes, diagram.boxes, strict=True))
    page = _Page(layout, boxes, len(diagram.notes) * _LINE + _PADDING * bool(diagram.notes))
    rights = (vertex.x + vertex.right for layer in layout.layers for vertex in layer)
    width = max([*rights, *(_width(note, _TEXT_SIZE) for note in diagram.notes)]) + 2 * _MARGIN
    size = f'width="{width:.0f}" height="{page.height + 2 * _MARGIN:.0f}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
            f'viewBox="0 0 {width:.0f} {page.height + 2 * _MARGIN:.0f}" font-family="{_FONT}">',
            f'<rect {size} fill="white"/>',
            f'<g transform="translate({_MARGIN} {_MARGIN})">',
            *(
                f'<text y="{_LINE * number}" font-size="{_TEXT_SIZE}" fill="{_INK}">{note}</text>'
                for number, note in enumerate(map(_escaped, diagram.notes), 1)
            ),
            *dict.fromkeys(page.arrows()),
            *("".join(_box(box, vertex.x, page.middle(vertex))) for vertex, box in boxes.items()),
            "</g>",
            "</svg>\n",
        ]
    )


class _Page:
    """The vertical positions. Arrows bend only between layers, so they never cross a box."""

    def __init__(self, layout: Layout, boxes: dict[Vertex, Box], top: float) -> None:
        self._layout, self._boxes = layout, boxes
        self._bands: list[tuple[float, float]] = []
        self.height = top
        for layer in layout.layers:
            own = [boxes[vertex] for vertex in layer if vertex in boxes]
            tallest = max((max(_height(x), len(x.chips) * _CHIP_PITCH) for x in own), default=0)
            self._bands.append((top, top + tallest))
            self.height = top + tallest
            reach = max((abs(a.x - b.x) for a in layer for b in a.below), default=0)
            top += tallest + _LAYER_GAP + min(reach / 12, 2 * _LAYER_GAP)

    def middle(self, vertex: Vertex) -> float:
        return sum(self._bands[vertex.layer]) / 2

    def _half_height(self, vertex: Vertex) -> float:
        return _height(self._boxes[vertex]) / 2 if vertex in self._boxes else 0

    def arrows(self) -> Iterator[str]:
        for route, points_up in self._layout.routes:
            for upper, lower in itertools.pairwise(route):
                # An arrow that points up starts beside those that point down.
                x0 = upper.x + _PORT_PITCH * (points_up and not upper.is_bend)
                x1 = _port(upper, lower) + _HEAD * (points_up and not lower.is_bend)
                y0 = self.middle(upper) + self._half_height(upper)
                y1 = self.middle(lower) - self._half_height(lower)
                start = self._bands[upper.layer][1] + _HEAD * points_up
                end = self._bands[lower.layer][0] - _HEAD
                turn = (start + end) / 2
                curve = f"C{x0:.1f} {turn:.1f} {x1:.1f} {turn:.1f} {x1:.1f} {end:.1f}"
                yield _line(f"M{x0:.1f} {y0:.1f}V{start:.1f}{curve}V{y1:.1f}")
                if points_up and not upper.is_bend:
                    yield _head(x0, y0, _HEAD)
                elif not points_up and not lower.is_bend:
                    yield _head(x1, y1, -_HEAD)


def _port(upper: Vertex, lower: Vertex) -> float:
    """The x at which an arrow enters a vertex. Arrows enter in the order of their sources."""
    count = len(lower.above)
    place = sum(other.x < upper.x for other in lower.above)
    return lower.x + (place - (count - 1) / 2) * min(_PORT_PITCH, 1.6 * lower.right / count)


def _line(path: str) -> str:
    return f'<path d="{path}" fill="none" stroke="{_ARROW}" stroke-width="1.2"/>'


def _head(x: float, y: float, rise: float) -> str:
    return f'<path d="M{x:.1f} {y:.1f}l-3.5 {rise}h7z" fill="{_ARROW}"/>'


def _box(box: Box, x: float, y: float) -> Iterator[str]:
    width, height = _box_width(box), _height(box)
    left, top = x - width / 2, y - height / 2
    for number, chip in enumerate(box.chips):
        middle = y + (number - (len(box.chips) - 1) / 2) * _CHIP_PITCH
        entry = min(max(middle, top + _PADDING), top + height - _PADDING)
        yield _line(f"M{left - _CHIP_GAP:.1f} {middle:.1f}L{left:.1f} {entry:.1f}")
        yield from _chip(chip, left - _CHIP_GAP, middle, _chips_width(box))
    yield f'<g class="{box.style}"><title>{_escaped(box.title)}</title>'
    yield _rectangle(left, top, width, height, box.style)
    baseline = top + _PADDING / 2 + _TITLE_SIZE
    yield _text(printable(box.title, _MAX_CHARACTERS), x, baseline, is_title=True)
    for number, line in enumerate(box.lines, 1):
        yield _text(printable(line, _MAX_CHARACTERS), x, baseline + number * _LINE)
    yield "</g>"


def _chip(chip: Chip, right: float, y: float, width: float) -> Iterator[str]:
    yield f'<g class="{chip.style}"><title>{_escaped(chip.text)}</title>'
    yield _rectangle(right - width, y - _CHIP_HEIGHT / 2, width, _CHIP_HEIGHT, chip.style)
    for text, drop in ((chip.text, -2), (chip.detail, 9)) if chip.detail else ((chip.text, 3),):
        yield _text(printable(text, _MAX_CHIP_CHARACTERS), right - width / 2, y + drop)
    yield "</g>"


def _rectangle(x: float, y: float, width: float, height: float, style: Style) -> str:
    fill, border = _COLOURS[style]
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} rx="5" fill="{fill}" stroke="{border}"/>'


def _text(text: str, x: float, y: float, *, is_title: bool = False) -> str:
    font = f'font-size="{_TEXT_SIZE}" fill="{_SOFT_INK}"'
    if is_title:
        font = f'font-size="{_TITLE_SIZE}" font-weight="bold" fill="{_INK}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="middle" {font}>{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _width(text: str, size: int, limit: int | None = None) -> float:
    wide = (unicodedata.east_asian_width(c) in "WF" for c in printable(text, limit))
    return size * sum(1.1 if is_wide else _ADVANCE for is_wide in wide)


def _box_width(box: Box) -> float:
    lines = (_width(line, _TEXT_SIZE, _MAX_CHARACTERS) for line in box.lines)
    return max(_width(box.title, _TITLE_SIZE, _MAX_CHARACTERS), *lines) + 2 * _PADDING


def _chips_width(box: Box) -> float:
    texts = (text for chip in box.chips for text in (chip.text, chip.detail))
    return max(_width(text, _TEXT_SIZE, _MAX_CHIP_CHARACTERS) for text in texts) + _PADDING


def _height(box: Box) -> float:
    return _LINE * (1 + len(box.lines)) + _PADDING + 2
