"""Where in the user's code the trace stands."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import logging
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rushlight import _syntax

_OUTPUTS = frozenset({"print", "pprint", "warn", "debug", "info", "warning", "error", "exception", "critical"})
_OUTPUTS |= {"warning_once", "info_once"}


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
    """Whether the user's line is only "output" for a person, or a "check" with a message for one, or neither."""
    frame = traced_frame()
    if frame is None:
        return ""
    if any(caller.f_code is logging.Logger.handle.__code__ for caller in frames()):
        return "output"
    return _purposes("".join(linecache.getlines(frame.f_code.co_filename))).get(frame.f_lineno, "")


def output_lines(code: CodeType) -> frozenset[int]:
    if _OUTPUTS.isdisjoint(code.co_names) and "log" not in code.co_names:
        return frozenset()
    purposes = _purposes("".join(linecache.getlines(code.co_filename)))
    return frozenset(line for *_, line in code.co_lines() if line and purposes.get(line) == "output")


@functools.lru_cache(maxsize=32)
def _purposes(source: str) -> dict[int, str]:
    try:
        tree = _syntax.parse(source)
    except (SyntaxError, ValueError):
        return {}
    purposes: dict[int, str] = {}
    for statement in ast.walk(tree):
        if not isinstance(statement, ast.stmt):
            continue
        purpose = _purpose_of(statement)
        last = statement.lineno if hasattr(statement, "body") and not purpose else statement.end_lineno or 0
        for line in range(statement.lineno, last + 1):
            purposes[line] = purpose if purposes.get(line, purpose) == purpose else ""
    return purposes


def _binds_names(node: ast.AST) -> bool:
    return any(isinstance(part, (ast.Lambda, ast.NamedExpr)) for part in ast.walk(node))


def _is_logger_call(statement: ast.stmt) -> bool:
    """Beyond doubt, unlike `parser.error(...)`, which does not return."""
    callee = ast.unparse(getattr(getattr(statement, "value", None), "func", ast.Pass())).lower()
    return callee in ("print", "pprint", "pprint.pprint", "warn", "warnings.warn") or "log" in callee.rpartition(".")[0]


def _purpose_of(statement: ast.stmt) -> str:
    if isinstance(statement, ast.If):
        inner = [*statement.body, *statement.orelse]
        prints = all(_purpose_of(s) == "output" and (isinstance(s, ast.If) or _is_logger_call(s)) for s in inner)
        return "output" if prints and not _binds_names(statement.test) else ""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not isinstance(call, ast.Call) or _binds_names(call):
        return ""
    if any(keyword.arg == "file" and not ast.unparse(keyword.value).endswith("stderr") for keyword in call.keywords):
        return ""
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    if name == "log" and ast.unparse(call.func).lower().endswith(("logger.log", "logging.log")):
        return "output"
    return "output" if name in _OUTPUTS else "check" if name == "_assert" else ""
