"""Finds the source of a Python function, and what the function sees."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import itertools
import linecache
import os
import re
import sysconfig
import time
import tokenize
import unicodedata
import zipimport
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from rushlight import _recovery, _syntax
from rushlight._errors import Unsupported

_STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_FRAMEWORKS = ("torch", "rushlight")
# A comment, a string or a name.
_PIECE = re.compile(
    r"""#[^\n]*|[A-Za-z]{0,2}(?P<quote>'{3}|"{3}|'|")(?:\\.|.)*?(?P=quote)|(?P<name>[\w\x80-\U0010ffff]+)""", re.DOTALL
)


@dataclass(frozen=True)
class Source:
    file: str
    text: str
    first_line: int
    is_lambda: bool
    library: bool


def package_of(function: Any) -> str:
    return str(function.__globals__.get("__name__", "")).partition(".")[0]


def is_framework_code(function: FunctionType) -> bool:
    """Reports look past such code, to the user's line that called it."""
    return package_of(function) in _FRAMEWORKS


def is_standard_library(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    if file.startswith("<frozen"):
        return True
    return file.startswith(_STANDARD_FOLDER) and not any(name in file for name in _PACKAGE_FOLDERS)


def has_source(function: FunctionType) -> bool:
    return _text_of(function) is not None


def find_source(function: FunctionType) -> Source:
    code, whole = function.__code__, _text_of(function)
    if whole is None:
        raise Unsupported(f"cannot find the source of {function.__qualname__}: define it in a file or a notebook")
    is_lambda = code.co_name == "<lambda>"
    try:
        if _was_edited(code.co_filename) and not _recovery.holds(whole, code):
            raise SyntaxError("the function is no longer in its file")
        text = _lambda_text(code, whole) if is_lambda else _definition(whole.split("\n")[code.co_firstlineno - 1 :])
        text = _normalized(f"({text})")[1:-1] if is_lambda else _normalized(text)
    except (SyntaxError, tokenize.TokenError) as error:
        raise Unsupported(f"the source of {function.__qualname__} has changed since Python loaded it") from error
    return Source(code.co_filename, text, code.co_firstlineno, is_lambda, is_framework_code(function))


def _text_of(function: FunctionType) -> str | None:
    """All of the file, cell or string that the function is written in."""
    code = function.__code__
    file, loader = code.co_filename, function.__globals__.get("__loader__")
    if isinstance(loader, zipimport.zipimporter):
        # Its own get_source knows neither encodings nor line endings.
        with contextlib.suppress(OSError, SyntaxError, UnicodeError):
            return importlib.util.decode_source(loader.get_data(file))
    linecache.checkcache(file)
    lines = linecache.getlines(file, function.__globals__)
    # Unrelated texts share these names.
    if len(lines) >= code.co_firstlineno and file not in ("<string>", "<stdin>", "<console>"):
        return "".join(lines).replace("\r\n", "\n").replace("\r", "\n")
    return _recovery.recover(code)


def _definition(lines: list[str]) -> str:
    """The function that the lines start with."""
    end, depth, has_header = 0, 0, False
    # What follows the function may be indented less than it is.
    with contextlib.suppress(IndentationError):
        for token in tokenize.generate_tokens((line + "\n" for line in lines).__next__):
            if token.type in (tokenize.NL, tokenize.COMMENT):
                continue
            if end:
                depth += (token.type == tokenize.INDENT) - (token.type == tokenize.DEDENT)
                if depth <= 0:
                    break
            has_header |= token.string == "def"
            if has_header and token.type == tokenize.NEWLINE:
                end = token.end[0]
    return "".join(line + "\n" for line in lines[:end])


def _normalized(text: str) -> str:
    """Spells out what takes Unicode's tables to read: names in their normal form, and escapes such as \\N{DASH}."""
    if unicodedata.is_normalized("NFKC", text) and "\\N{" not in text:
        return text

    def respelled(match: re.Match[str]) -> str:
        part = match[0]
        if match["name"]:
            return unicodedata.normalize("NFKC", part)
        if part.startswith("#") or (unicodedata.is_normalized("NFKC", part) and "\\N{" not in part):
            return part
        with contextlib.suppress(SyntaxError):
            again = ast.unparse(_syntax.parse(part, mode="eval"))
            return again + " \\\n" * (part.count("\n") - again.count("\n"))
        return part

    return _PIECE.sub(respelled, text)


def _was_edited(file: str) -> bool:
    """Whether a file has been written since this process began."""
    try:
        with open("/proc/self/stat") as status:
            started = int(status.read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
        return time.time() - os.stat(file).st_mtime < time.clock_gettime(time.CLOCK_BOOTTIME) - started
    except OSError:
        return False


@functools.lru_cache(maxsize=8)
def _lambdas_in(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(_syntax.parse(text)) if isinstance(node, ast.Lambda)]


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
