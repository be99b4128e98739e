"""The packed weights, and whatever else is derived from stored arrays, that all programs share.

The store holds each array weakly, so it is freed with the last program or lazy constant that uses
it. A key holds the identities of the sources' versions, so an entry is never out of date.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable

from samediff.core.dtypes import Array

# Not a WeakValueDictionary, whose finaliser runs bytecode and so would swallow a Ctrl-C.
_arrays: dict[Hashable, weakref.ref[Array]] = {}


def find(key: Hashable) -> Array | None:
    reference = _arrays.get(key)
    return None if reference is None else reference()


def add(key: Hashable, array: Array) -> None:
    """Share an array, which must be complete and never change."""
    _arrays[key] = weakref.ref(array, functools.partial(_arrays.pop, key))
