"""The `samediff` command."""

from __future__ import annotations

import os
from collections.abc import Sequence

from samediff.core.errors import SameDiffError
from samediff.core.origin import ImportedNode

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default that of `sys.argv`, and return its exit status."""
    from samediff.cli.app import app
    from samediff.cli.reporting import note

    try:
        app(args=arguments, prog_name="samediff")
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        if os.environ.get("SAMEDIFF_TRACEBACK"):
            raise
        note(f"error: {_explain(error)}")
        return 1
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, SameDiffError):
        # Not str(error), which cites a line of Python that a command's user did not write.
        text = f"{error.op}: {error.cause}" if error.op else error.cause
        return f"{text} (in {error.origin})" if isinstance(error.origin, ImportedNode) else text
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error} (set SAMEDIFF_TRACEBACK=1 to see where)"
