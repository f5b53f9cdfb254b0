"""Finds the line of the user's code that is being traced."""

from __future__ import annotations

import inspect
import linecache
import logging
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from rushlight._tracing import output_lines


class Site(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return self.shown_as(self.file)

    def shown_as(self, file: str) -> str:
        return f'File "{file}", line {self.line}, in {self.function}\n    {self.text}'


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def frames() -> Iterator[FrameType]:
    """The callers outside this package, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if package_of(frame) != "rushlight":
            yield frame
        frame = frame.f_back


def is_library(frame: FrameType) -> bool:
    return is_library_module(frame.f_globals.get("__name__", ""))


def is_library_module(name: object) -> bool:
    package = str(name).partition(".")[0]
    return package in ("torch", "numpy", "rushlight") or package in sys.stdlib_module_names


def user_site() -> Site:
    frame = next((frame for frame in frames() if not is_library(frame)), None)
    return Site(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else Site("<trace>", 1, "")


def definition_site(function: Any) -> Site:
    """Where a function of the user's begins, or else where it is being traced."""
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None)
    if code is None or str(function.__module__).partition(".")[0] in ("torch", "rushlight"):
        return user_site()
    return Site(code.co_filename, code.co_firstlineno, code.co_name)


def traced_frame() -> FrameType | None:
    """The innermost of the user's frames inside the trace."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame):
        frame = None if frame.f_globals.get("__name__") == "rushlight._tracing.recording" else frame.f_back
    return frame


def purpose_of_line() -> str:
    """Classifies the user's current line: "output" if it only prints, "check" if it is an assertion, or else empty."""
    frame = traced_frame()
    if frame is None:
        return ""
    if any(caller.f_code is logging.Logger.handle.__code__ for caller in frames()):
        return "output"
    return output_lines.purpose_of(frame.f_code.co_filename, frame.f_lineno)
