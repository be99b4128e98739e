"""Whether a program is compiled for training. Ops ask as they expand, so a graph serves both."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar

from samediff.core.contexts import holding

_training: ContextVar[bool] = ContextVar("training", default=False)


def is_training() -> bool:
    return _training.get()


def training_mode(training: bool) -> AbstractContextManager[None]:
    return holding(_training, training)
