"""Whether a program is compiled for training. Ops ask as they expand, so a graph serves both."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_training: ContextVar[bool] = ContextVar("training", default=False)


def is_training() -> bool:
    return _training.get()


@contextmanager
def training_mode(training: bool) -> Iterator[None]:
    token = _training.set(training)
    try:
        yield
    finally:
        _training.reset(token)
