"""Finds out whether a program may ask if two tensors are the same object. `is` cannot be intercepted."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from rushlight._tracing import current, sites
from rushlight._tracing.sites import Site


@functools.lru_cache(maxsize=4096)
def _comparing_line(code: CodeType) -> int | None:
    """`x is None` and `x is SOME_GLOBAL` do not count."""
    line = code.co_firstlineno
    lines = dict(dis.findlinestarts(code))
    for before, instruction in itertools.pairwise(dis.get_instructions(code)):
        line = lines.get(instruction.offset) or line
        if instruction.opname == "IS_OP" and before.opname not in ("LOAD_CONST", "LOAD_GLOBAL"):
            return line
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD") and instruction.argval in (
            "id",
            "is_",
            "is_not",
        ):
            return line
    return None


@contextlib.contextmanager
def watching(fallback: Site) -> Iterator[list[Site]]:
    """Gives a list that gets the first place that compares identities. Under a profiler, any place might."""
    found: list[Site] = []

    def watch(frame: FrameType, event: str, argument: Any) -> None:
        if event == "call" and not found and current.tracer() is not None and not sites.is_library(frame):
            line = _comparing_line(frame.f_code)
            if line is not None:
                found.append(Site(frame.f_code.co_filename, line, frame.f_code.co_name))

    if sys.getprofile() is not None:
        yield [fallback]
        return
    sys.setprofile(watch)
    try:
        yield found
    finally:
        sys.setprofile(None)
