"""The trace that this thread is recording."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any


class _State(threading.local):
    tracer: Any = None


_state = _State()


def tracer() -> Any:
    """None outside a trace, and while the tracer's own code runs."""
    return _state.tracer


@contextlib.contextmanager
def recording_to(target: Any) -> Iterator[None]:
    outer, _state.tracer = _state.tracer, target
    try:
        yield
    finally:
        _state.tracer = outer


def paused() -> contextlib.AbstractContextManager[None]:
    return recording_to(None)
