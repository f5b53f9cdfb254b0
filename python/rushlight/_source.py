"""Finds the source of a Python function, and what the function sees."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import os
import sysconfig
import time
import tokenize
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from rushlight._errors import Unsupported

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_FRAMEWORKS = ("torch", "rushlight")


@dataclass(frozen=True)
class Source:
    file: str
    text: str
    first_line: int
    is_lambda: bool
    library: bool


def package_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__", "")).partition(".")[0]


def is_framework_code(function: FunctionType) -> bool:
    """Reports look past such code, to the user's line that called it."""
    return package_of(function) in _FRAMEWORKS


def is_standard_library(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    if file.startswith("<frozen"):
        return True
    return file.startswith(sysconfig.get_path("stdlib") + os.sep) and not any(name in file for name in _PACKAGE_FOLDERS)


def has_source(function: FunctionType) -> bool:
    return len(_lines_of(function)) >= function.__code__.co_firstlineno


def find_source(function: FunctionType) -> Source:
    code = function.__code__
    if not has_source(function):
        raise Unsupported(f"cannot find the source of {function.__qualname__}: define it in a file or a notebook")
    lines, library = _lines_of(function), is_framework_code(function)
    try:
        if _was_edited(code.co_filename) and not _occurs_in(code, _compiled("".join(lines))):
            raise SyntaxError("the function is no longer in its file")
        if code.co_name == "<lambda>":
            return Source(code.co_filename, _lambda_text(code, "".join(lines)), code.co_firstlineno, True, library)
        text = "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
    except (SyntaxError, tokenize.TokenError) as error:
        raise Unsupported(f"the source of {function.__qualname__} has changed since Python loaded it") from error
    return Source(code.co_filename, text, code.co_firstlineno, False, library)


def _was_edited(file: str) -> bool:
    """Whether a file has been written since this process began."""
    try:
        with open("/proc/self/stat") as status:
            started = int(status.read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
        return time.time() - os.stat(file).st_mtime < time.clock_gettime(time.CLOCK_BOOTTIME) - started
    except OSError:
        return False


@functools.lru_cache(maxsize=8)
def _compiled(text: str) -> CodeType:
    return compile(text, "<source>", "exec", dont_inherit=True)


def _occurs_in(code: CodeType, outer: CodeType) -> bool:
    # pytest rewrites the functions that assert, and marks them with names that no source can have.
    if code == outer or any(name.startswith("@") for name in code.co_names):
        return True
    return any(isinstance(inner, CodeType) and _occurs_in(code, inner) for inner in outer.co_consts)


def _lines_of(function: FunctionType) -> list[str]:
    linecache.checkcache(function.__code__.co_filename)
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


@functools.lru_cache(maxsize=8)
def _lambdas_in(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda)]


def _lambda_text(code: CodeType, file_text: str) -> str:
    """Lambdas that share a line are told apart by the columns that their instructions come from."""
    candidates = [node for node in _lambdas_in(file_text) if node.lineno == code.co_firstlineno]
    if len(candidates) > 1 and hasattr(code, "co_positions"):
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (c, d) != (0, 0)]

        def covers(body: ast.expr) -> bool:
            begin, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            return all(begin <= first and last <= end for first, last in spans)

        candidates = [node for node in candidates if spans and covers(node.body)][-1:]
    if len(candidates) != 1:
        raise Unsupported(f"cannot tell which lambda at {code.co_filename}:{code.co_firstlineno} this is")
    node = candidates[0]
    lines = [line.encode() for line in file_text.split("\n")[node.lineno - 1 : node.end_lineno]]
    lines[-1] = lines[-1][: node.end_col_offset]
    lines[0] = lines[0][node.col_offset :]
    return b"\n".join(lines).decode()


def default_values(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    positional = reversed(code.co_varnames[: code.co_argcount])
    return dict(zip(positional, reversed(function.__defaults__ or ()), strict=False)) | (function.__kwdefaults__ or {})


def enclosing_class(function: FunctionType) -> str:
    """The name of the innermost class that the function is written in, or ""."""
    scopes = getattr(function.__code__, "co_qualname", function.__qualname__).split(".")
    pairs = reversed(list(itertools.pairwise(scopes)))
    return next((outer for outer, inner in pairs if "<locals>" not in (outer, inner)), "")
