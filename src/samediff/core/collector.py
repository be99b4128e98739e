"""Keeps Python's cycle collector out of the way while graphs are built and compiled."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 200_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """For work that makes many long-lived objects, which each full collection would walk again."""
    usual = gc.get_threshold()
    # At 0 the user has turned collection off. Of nested or concurrent uses, the first restores it.
    if not 0 < usual[0] < _OBJECTS_PER_COLLECTION:
        yield
        return
    try:
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        yield
    finally:
        if gc.get_threshold()[0] == _OBJECTS_PER_COLLECTION:
            gc.set_threshold(usual[0])
