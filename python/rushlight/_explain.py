"""What a call does, and what the process has done."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rushlight import _native

_WIDEST_CELL = 56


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


@dataclass(frozen=True, repr=False)
class Report:
    """The launches and host calls of one call. It prints as a table."""

    kernels: list[Launch]
    host_calls: list[HostCall]

    def __repr__(self) -> str:
        rows = [("#", "ms", "kernel", "shapes", "line", "source")]
        for number, launch in enumerate(self.kernels):
            shapes = f"{_clipped(_shapes(launch.inputs))} -> {_shapes(launch.outputs)}"
            kernel = _clipped(f"{launch.kind}: {launch.operations}" if launch.operations else launch.kind)
            rows.append((str(number), f"{1e3 * launch.seconds:.3f}", kernel, shapes, _place(launch), launch.source))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines += [f"host call at {_place(call)}: {call.reason}" for call in self.host_calls]
        total = 1e3 * sum(launch.seconds for launch in self.kernels)
        return "\n".join(
            [*lines, f"launches: {len(self.kernels)} in {total:.3f} ms, host calls: {len(self.host_calls)}"]
        )


def _shapes(shapes: list[tuple[int, ...]]) -> str:
    return " ".join("[" + "x".join(map(str, shape)) + "]" for shape in shapes)


def _place(entry: Launch | HostCall) -> str:
    return f"{os.path.basename(entry.file)}:{entry.line}" if entry.file else ""


def _clipped(text: str) -> str:
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls a compiled function or module once, with all its effects, and reports what ran.

    The times leave out compilation, but a first call runs on cold caches.
    """
    launches, host_calls = _native.record(lambda: f(*args, **kwargs))
    return Report(
        [Launch(*launch[:5], *launch[5]) for launch in launches],
        [HostCall(reason, *place) for reason, place in host_calls],
    )


@dataclass(frozen=True)
class Stats:
    kernels_compiled: int
    """Kernels that this process compiled. Those that it found in the disk cache do not count."""


def stats() -> Stats:
    """Counters for the whole process."""
    return Stats(_native.kernels_compiled())
