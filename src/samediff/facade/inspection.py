"""The methods of `SameDiff` that profile, debug and draw graphs."""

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
        """Time each op in the compiled CPU code, after one run to warm up.

        Args:
            feeds: An array for each placeholder that is needed, keyed by its name or Variable.
            outputs: One or more Variables or names. By default `sd.outputs`.
            runs: The number of runs to average over.

        Returns:
            A `Profile`. Print it for a table of the slowest ops.
        """
        from samediff.inspection import profiling

        _check_count("runs", runs)
        names = list(self.output(feeds, outputs, backend="cpu"))
        with profiling() as profile:
            profile.runs = int(runs)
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
        """Run the graph on the reference back end, and find where NaN first appears.

        Args:
            feeds: An array for each placeholder that is needed, keyed by its name or Variable.
            outputs: One or more Variables or names. By default `sd.outputs`.
            infinity: Whether to look for infinity as well.

        Returns:
            The op or input where it first appears, or None if it never does.

        Examples:
            >>> sd = samediff.SameDiff()
            >>> y = sd.math.log(sd.placeholder("x", "float32"), name="y")
            >>> finding = sd.find_nan({"x": [-1.0]})
            >>> finding.op, finding.name
            ('log', 'y')
        """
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
        """Draw the graph as SVG.

        Args:
            path: A file to write the drawing to as well.
            outputs: Draw only what these Variables or names need. By default the whole graph.
            max_boxes: The most boxes to draw. To fit, name scopes are collapsed, and then the
                middle of the graph is left out.

        Returns:
            The SVG text.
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
