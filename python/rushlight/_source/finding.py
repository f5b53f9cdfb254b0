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
import symtable
import sys
import sysconfig
import tokenize
import unicodedata
import weakref
import zipimport
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from rushlight._errors import Unsupported
from rushlight._source import recovery, same_code, syntax

_STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep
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


_searched: weakref.WeakKeyDictionary[CodeType, tuple[weakref.ref[CodeType], Source | str]] = weakref.WeakKeyDictionary()


def package_of(function: Any) -> str:
    return str(function.__globals__.get("__name__", "")).partition(".")[0]


def is_framework_code(function: FunctionType) -> bool:
    """Whether it is PyTorch's or Rushlight's code, which reports skip to show the user's line."""
    return package_of(function) in _FRAMEWORKS


def is_standard_library(function: FunctionType) -> bool:
    file = function.__code__.co_filename
    if file.startswith("<frozen"):
        return True
    # Other packages may be installed below the same folder.
    package = file.removeprefix(_STANDARD_FOLDER).partition(os.sep)[0].removesuffix(".py")
    return file.startswith(_STANDARD_FOLDER) and package in sys.stdlib_module_names


def has_source(function: FunctionType) -> bool:
    return why_no_source(function) is None


def why_no_source(function: FunctionType) -> str | None:
    found = _source_or_reason(function)
    return found if isinstance(found, str) else None


def find_source(function: FunctionType) -> Source:
    if isinstance(found := _source_or_reason(function), str):
        raise Unsupported(found)
    return found


def _source_or_reason(function: FunctionType) -> Source | str:
    code = function.__code__
    # Code objects from different files may compare equal, so check identity.
    if (known := _searched.get(code)) is not None and known[0]() is code:
        return known[1]
    if (whole := _text_of(function)) is None:
        return f"cannot find the source of {function.__qualname__} in any file or notebook"
    text = _own_text(function, whole)
    # What linecache has kept may be older than the code.
    if text is None and os.path.isfile(code.co_filename):
        linecache.cache.pop(code.co_filename, None)
        text = _own_text(function, _text_of(function) or "")
    found: Source | str
    if text is None:
        found = f"the source of {function.__qualname__} has changed since Python loaded it, or its code was rewritten"
    else:
        is_lambda = code.co_name == "<lambda>"
        text = _normalized(f"({text})")[1:-1] if is_lambda else _normalized(text)
        found = Source(code.co_filename, text, code.co_firstlineno, is_lambda, is_framework_code(function))
    _searched[code] = weakref.ref(code), found
    return found


def _own_text(function: FunctionType, whole: str) -> str | None:
    """The part of the text that defines the function, if that is the code that Python runs."""
    code = function.__code__
    try:
        if code.co_name == "<lambda>":
            texts = _lambda_texts(code, whole)
        else:
            texts = [_definition(whole.split("\n")[code.co_firstlineno - 1 :])]
    except (SyntaxError, tokenize.TokenError):
        return None
    for text in texts:
        if same_code.defines(text, code, _qualified_name(function), whole):
            return text
    is_there = len(texts) == 1 and (same_code.holds(whole, code) or same_code.holds_rewritten(whole, code))
    return texts[0] if is_there else None


def _text_of(function: FunctionType) -> str | None:
    """All of the file, cell or string that the function is written in."""
    code = function.__code__
    file, loader = code.co_filename, function.__globals__.get("__loader__")
    if isinstance(loader, zipimport.zipimporter):
        # zipimporter.get_source handles neither encodings nor line endings.
        with contextlib.suppress(OSError, SyntaxError, UnicodeError):
            return importlib.util.decode_source(loader.get_data(file))
    if len(linecache.getlines(file, function.__globals__)) < code.co_firstlineno:
        linecache.checkcache(file)
    lines = linecache.getlines(file, function.__globals__)
    if not lines and hasattr(linecache, "_getlines_from_code"):  # where newer REPLs keep what was typed
        lines = linecache._getlines_from_code(code)
    # Unrelated texts share these names.
    if len(lines) >= code.co_firstlineno and file not in ("<string>", "<stdin>", "<console>"):
        return "".join(lines).replace("\r\n", "\n").replace("\r", "\n")
    return recovery.recover(code)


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
    """Normalizes identifiers to NFKC and expands escapes such as \\N{DASH}, since the core has no Unicode tables."""
    if unicodedata.is_normalized("NFKC", text) and "\\N{" not in text:
        return text

    def respelled(match: re.Match[str]) -> str:
        part = match[0]
        if match["name"]:
            return unicodedata.normalize("NFKC", part)
        if part.startswith("#") or (unicodedata.is_normalized("NFKC", part) and "\\N{" not in part):
            return part
        with contextlib.suppress(SyntaxError):
            again = ast.unparse(syntax.parse(part, mode="eval"))
            return again + " \\\n" * (part.count("\n") - again.count("\n"))
        return part

    return _PIECE.sub(respelled, text)


@functools.lru_cache(maxsize=8)
def _lambdas_in(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(syntax.parse(text)) if isinstance(node, ast.Lambda)]


def _lambda_texts(code: CodeType, file_text: str) -> list[str]:
    """The texts of the lambdas on the code's line. From Python 3.11 on, column positions narrow them to one."""
    candidates = [node for node in _lambdas_in(file_text) if node.lineno == code.co_firstlineno]
    if len(candidates) > 1 and hasattr(code, "co_positions"):
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (c, d) != (0, 0)]

        def covers(body: ast.expr) -> bool:
            begin, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            return all(begin <= first and last <= end for first, last in spans)

        candidates = [node for node in candidates if spans and covers(node.body)][-1:] or candidates
    return [_text_at(node, file_text) for node in candidates]


def _text_at(node: ast.expr, file_text: str) -> str:
    lines = [line.encode() for line in file_text.split("\n")[node.lineno - 1 : node.end_lineno]]
    lines[-1] = lines[-1][: node.end_col_offset]
    lines[0] = lines[0][node.col_offset :]
    return b"\n".join(lines).decode()


def is_renamed(function: FunctionType) -> bool:
    """Whether it is a copy of the function that it wraps, whose code has only been given another name."""
    inner = vars(function).get("__wrapped__")
    if not isinstance(inner, FunctionType) or inner is function:
        return False
    names: Any = {name: getattr(inner.__code__, name) for name in ("co_name", "co_qualname") if name in dir(CodeType)}
    shared = ("__globals__", "__closure__", "__defaults__", "__kwdefaults__")
    is_shared = all(getattr(function, name) is getattr(inner, name) for name in shared)
    return is_shared and function.__code__.replace(**names) == inner.__code__


def may_define(function: FunctionType, name: str) -> bool:
    """Whether some statement of the function's file binds the global, as `if has_extra: import extra` does."""
    with contextlib.suppress(SyntaxError, KeyError):
        symbol = symtable.symtable(_text_of(function) or "", function.__code__.co_filename, "exec").lookup(name)
        return symbol.is_assigned() or symbol.is_imported() or symbol.is_declared_global()
    return False


def default_values(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    positional = reversed(code.co_varnames[: code.co_argcount])
    return dict(zip(positional, reversed(function.__defaults__ or ()), strict=False)) | (function.__kwdefaults__ or {})


def _qualified_name(function: FunctionType) -> str:
    """Prefers the code's name, since functools.wraps changes the function's. Python 3.10 has only the latter."""
    return getattr(function.__code__, "co_qualname", function.__qualname__)


def enclosing_class(function: FunctionType) -> str:
    """The name of the innermost class that the function is written in, or ""."""
    scopes = _qualified_name(function).split(".")
    pairs = reversed(list(itertools.pairwise(scopes)))
    return next((outer for outer, inner in pairs if "<locals>" not in (outer, inner)), "")
