"""Makes text safe to display. Names come from files, so they may contain any character."""

from __future__ import annotations

# Persian, the scripts of India and emoji need these, and they cannot reorder or hide a line.
_JOINERS = "\u200c\u200d"


def printable(text: str, limit: int | None = None) -> str:
    """One line that is safe in a terminal and in XML. A long text loses its middle."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)
    if limit is None or len(text) <= limit:
        return text
    head = limit // 3
    return f"{text[:head]}...{text[head + 3 - limit :]}"


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
