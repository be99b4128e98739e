"""How much memory a compiled function works in."""

import re
from unittest import mock

from samediff.backends.cpu.runtime import blocks


def working_bytes(function, *feeds):
    """The arena, and the blocks that a call reserves as it goes."""
    with mock.patch.object(blocks, "_idle", []) as used:
        function(*feeds)
    arena = re.search(r"([\d,]+) bytes of arena", function.explain(*feeds))[1]
    return int(arena.replace(",", "")) + sum(x._bytes for x in used)
