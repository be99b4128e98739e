"""Whether a program is compiled for training. Ops ask when traced, so a graph serves both modes."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar

from samediff.core.contexts import scoped_value

_training: ContextVar[bool] = ContextVar("training", default=False)


def is_training() -> bool:
    return _training.get()


def training_mode(training: bool) -> AbstractContextManager[None]:
    return scoped_value(_training, training)
