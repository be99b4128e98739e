"""Profiling, debugging and drawing."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

from samediff.core.errors import ArgumentError
from samediff.facade.base import Feeds, GraphFacade, Named
from samediff.inspection import NanError, NanFinding, Profile, detect_nan
from samediff.inspection.profiler import recording


class Inspection(GraphFacade):
    def profile(
        self, feeds: Feeds = None, outputs: Named | Sequence[Named] | None = None, *, runs: int = 10
    ) -> Profile:
        """Time each op over `runs` runs of the compiled code, after one run to warm up."""
        if not isinstance(runs, Integral) or runs < 1:
            raise ArgumentError(f"runs must be a positive integer, got {runs!r}")
        names = list(self.output(feeds, outputs, backend="cpu"))
        with recording(Profile(runs)) as profile:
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
        try:
            with detect_nan(infinity=infinity):
                self.output(feeds, outputs, backend="reference")
        except NanError as error:
            return error.finding
        return None
