"""Where in the user's code the trace stands."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

_MESSAGE_CALLS = frozenset(
    {"print", "pprint", "_assert", "_check", "warn", "debug", "info", "warning", "error", "warning_once", "info_once"}
)


class Site(NamedTuple):
    file: str
    line: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}, in {self.function}\n    {self.text}'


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
    package = package_of(frame)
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


def is_making_message() -> bool:
    """Whether text made now goes straight to a person: to print, a log, a warning or an exception."""
    site = user_site()
    return site.line in _message_lines("".join(linecache.getlines(site.file)))


@functools.lru_cache(maxsize=32)
def _message_lines(source: str) -> frozenset[int]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return frozenset()
    lines: dict[bool, set[int]] = {True: set(), False: set()}
    for statement in ast.walk(tree):
        if isinstance(statement, ast.stmt) and not hasattr(statement, "body"):
            lines[_is_message(statement)].update(range(statement.lineno, (statement.end_lineno or 0) + 1))
    return frozenset(lines[True] - lines[False])


def _is_message(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        callee = statement.value.func
        return getattr(callee, "attr", getattr(callee, "id", "")) in _MESSAGE_CALLS
    return isinstance(statement, ast.Raise)
