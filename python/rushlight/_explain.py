"""What a call does, and what the process has done."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rushlight import _native


@dataclass(frozen=True)
class Launch:
    """One run of one kernel. `source` is the text of `line` in `file`."""

    kind: str
    operations: str
    inputs: list[tuple[int, ...]]
    outputs: list[tuple[int, ...]]
    seconds: float
    file: str
    line: int
    source: str


@dataclass(frozen=True)
class HostCall:
    """Work that was handed to Python or PyTorch."""

    reason: str
    file: str
    line: int
    source: str


@dataclass(frozen=True)
class Obstacle:
    """Why later calls like this one cannot skip the interpreter. `file` is empty if no one line is to blame."""

    reason: str
    file: str
    line: int
    source: str


@dataclass(frozen=True, repr=False)
class Report:
    """The launches and host calls of one call. It prints as a summary and a table."""

    kernels: list[Launch]
    host_calls: list[HostCall]
    replay_obstacle: Obstacle | None = None

    def __repr__(self) -> str:
        return _native.report_text(self)

    def write_timeline(self, path: str | os.PathLike[str]) -> None:
        """Writes the launches, laid end to end, as JSON that Perfetto and chrome://tracing open."""
        _native.write_files({os.fsencode(path): [_native.report_timeline(self).encode()]})


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls a compiled function or module once, with all its effects, and reports what ran.

    The times leave out compilation, but a first call runs on cold caches.
    """
    launches, host_calls, obstacle = _native.record(lambda: f(*args, **kwargs))
    return Report(
        [Launch(*launch) for launch in launches],
        [HostCall(*call) for call in host_calls],
        Obstacle(*obstacle) if obstacle else None,
    )


@dataclass(frozen=True)
class Stats:
    kernels_compiled: int
    """Kernels that this process compiled. Those that it found in the disk cache do not count."""


def stats() -> Stats:
    """Counters for the whole process."""
    return Stats(_native.kernels_compiled())
