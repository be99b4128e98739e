"""The lists in the manual that come from the checks: ND4J's faults, and the ops that we refuse."""

import re
from collections import defaultdict
from pathlib import Path

from samediff.formats.flatgraph.operations import REFUSED

DOCS = Path(__file__).parents[2] / "docs"


def pages(faults):
    """Each page, with its text as it should be."""
    refused = defaultdict(list)
    for name, cause in sorted(REFUSED.items()):
        refused[cause].append(name)
    refusals = [(_code(names), f"An op {cause}.") for cause, names in refused.items()]
    wrong = [(_code(x.ops.split()), x.what, x.evidence) for x in faults]
    wrong.sort(key=lambda row: [cell.lower() for cell in row])
    return dict(
        [
            _with_table("from-java.md", ["In Java", "What goes wrong", "Evidence"], wrong),
            _with_table("samediff-files.md", ["Op", "Why it is refused"], refusals),
        ]
    )


def _code(names):
    return ", ".join(f"`{x}`" for x in names)


def _with_table(name, header, rows):
    """A page, with these rows in its table that has this header."""
    page, start = DOCS / name, _row(header) + "|---" * len(header) + "|\n"
    table = start + "".join(map(_row, rows))
    pattern = re.escape(start) + r"(\|.*\n)*"
    text, count = re.subn(pattern, lambda _: table, page.read_text(encoding="utf-8"))
    assert count == 1, f"{name} has no table of {header}"
    return page, text


def _row(cells):
    return "| " + " | ".join(x.replace("|", r"\|") for x in cells) + " |\n"
