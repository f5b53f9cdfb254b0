"""What a call does, and what the process has done."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight import _native

_WIDEST_CELL = 56
_MOST_SUMMARY_ROWS = 10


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
        total = sum(launch.seconds for launch in self.kernels)
        lines = [f"launches: {len(self.kernels)} in {1e3 * total:.3f} ms, host calls: {len(self.host_calls)}"]
        if (obstacle := self.replay_obstacle) is None:
            lines.append("warm calls are replayed, with no interpreter")
        else:
            where = f", at {_place(obstacle)}: {obstacle.source}" if obstacle.file else ""
            lines.append(f"each call is interpreted, since it {obstacle.reason}{where}")
        lines += [f"host call at {_place(call)}: {call.reason}" for call in self.host_calls]
        if self.kernels:
            lines += ["", *self._shares("kind", lambda launch: launch.kind, total)]
            lines += ["", *self._shares("line", lambda launch: f"{_place(launch)}  {launch.source}", total)]
            lines += ["", *self._launches()]
        return "\n".join(lines)

    def write_timeline(self, path: str | os.PathLike[str]) -> None:
        """Writes the launches, laid end to end, as JSON that Perfetto and chrome://tracing open."""
        events, start = [], 0.0
        for launch in self.kernels:
            details = {
                "line": _place(launch),
                "source": launch.source,
                "inputs": launch.inputs,
                "outputs": launch.outputs,
            }
            microseconds = 1e6 * launch.seconds
            events.append(
                {
                    "name": _title(launch),
                    "cat": launch.kind,
                    "ph": "X",
                    "ts": start,
                    "dur": microseconds,
                    "pid": 0,
                    "tid": 0,
                    "args": details,
                }
            )
            start += microseconds
        _native.write_files({os.fsencode(path): [json.dumps({"traceEvents": events}).encode()]})

    def _shares(self, heading: str, key: Callable[[Launch], str], total: float) -> list[str]:
        groups: dict[str, list[float]] = {}
        for launch in self.kernels:
            groups.setdefault(key(launch), []).append(launch.seconds)
        rows = [("ms", "share", "launches", heading)]
        for name, times in sorted(groups.items(), key=lambda group: -sum(group[1]))[:_MOST_SUMMARY_ROWS]:
            rows.append((f"{1e3 * sum(times):.3f}", f"{sum(times) / (total or 1):.0%}", str(len(times)), name))
        return _table(rows)

    def _launches(self) -> list[str]:
        rows = [("#", "ms", "kernel", "shapes", "line", "source")]
        for number, launch in enumerate(self.kernels):
            shapes = f"{_clipped(_shapes(launch.inputs))} -> {_shapes(launch.outputs)}"
            time = f"{1e3 * launch.seconds:.3f}"
            rows.append((str(number), time, _clipped(_title(launch)), shapes, _place(launch), launch.source))
        return _table(rows)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _title(launch: Launch) -> str:
    return f"{launch.kind}: {launch.operations}" if launch.operations else launch.kind


def _shapes(shapes: list[tuple[int, ...]]) -> str:
    return " ".join("[" + "x".join(map(str, shape)) + "]" for shape in shapes)


def _place(entry: Launch | HostCall | Obstacle) -> str:
    return f"{os.path.basename(entry.file)}:{entry.line}" if entry.file else ""


def _clipped(text: str) -> str:
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls a compiled function or module once, with all its effects, and reports what ran.

    The times leave out compilation, but a first call runs on cold caches.
    """
    launches, host_calls, (obstacle, obstacle_place) = _native.record(lambda: f(*args, **kwargs))
    return Report(
        [Launch(*launch[:5], *launch[5]) for launch in launches],
        [HostCall(reason, *place) for reason, place in host_calls],
        Obstacle(obstacle, *obstacle_place) if obstacle else None,
    )


@dataclass(frozen=True)
class Stats:
    kernels_compiled: int
    """Kernels that this process compiled. Those that it found in the disk cache do not count."""


def stats() -> Stats:
    """Counters for the whole process."""
    return Stats(_native.kernels_compiled())
