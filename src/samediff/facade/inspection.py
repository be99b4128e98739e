"""Profiling, debugging and drawing."""

from __future__ import annotations

import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from samediff.core.errors import ArgumentError
from samediff.facade.base import Feeds, GraphFacade, Named

if TYPE_CHECKING:
    from samediff.inspection import NanFinding, Profile


class Inspection(GraphFacade):
    def profile(
        self, feeds: Feeds = None, outputs: Named | Sequence[Named] | None = None, *, runs: int = 10
    ) -> Profile:
        """Time each op over `runs` runs of the compiled code, after one run to warm up."""
        from samediff.inspection import Profile
        from samediff.inspection.profiler import recording

        _check_count("runs", runs)
        names = list(self.output(feeds, outputs, backend="cpu"))
        with recording(Profile(int(runs))) as profile:
            for _ in range(runs):
                self.output(feeds, names, backend="cpu")
        return profile

    def find_nan(
        self,
        feeds: Feeds = None,
        outputs: Named | Sequence[Named] | None = None,
        *,
        infinity: bool = False,
    ) -> NanFinding | None:
        """Where NaN, or `infinity` if set, first appears on the way to `outputs`, if anywhere."""
        from samediff.inspection import NanError, detect_nan

        try:
            with detect_nan(infinity=infinity):
                self.output(feeds, outputs, backend="reference")
        except NanError as error:
            return error.finding
        return None

    def draw(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        outputs: Named | Sequence[Named] | None = None,
        max_boxes: int = 120,
    ) -> str:
        """The graph, or what `outputs` need of it, as SVG, which is also written to any `path`.

        To fit in `max_boxes`, name scopes are collapsed, and then the middle is left out.
        """
        from samediff.inspection.diagram import diagram_of
        from samediff.inspection.reports import write_text
        from samediff.inspection.svg import to_svg

        _check_count("max_boxes", max_boxes)
        if isinstance(path, str | os.PathLike) and Path(path).suffix.lower() not in ("", ".svg"):
            raise ArgumentError(f"a drawing is SVG, so its path should end in .svg, got {path}")
        wanted = None if outputs is None else self._tensors(outputs)
        svg = to_svg(diagram_of(self._graph, wanted, max_boxes))
        if path is not None:
            write_text(path, svg)
        return svg

    def _repr_svg_(self) -> str:
        return self.draw()


def _check_count(name: str, count: object) -> None:
    if not isinstance(count, Integral) or int(count) < 1:
        raise ArgumentError(f"{name} must be a positive integer, got {count!r}")
