"""Finds the source of a function that is in no file: one from the REPL, `python -c`, standard input or `exec`.

A text counts only if it compiles to the very code that the function has.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import stat
import sys
from collections.abc import Iterator
from types import CodeType

from rushlight import _native
from rushlight._source.same_code import holds

_OPENS_FUNCTION = re.compile(r"^\s*@|\bdef\b|\blambda\b")
_MOST_INPUT = 16 << 20


@functools.lru_cache(maxsize=256)
def recover(code: CodeType) -> str | None:
    """A source text that has the function at its original line number."""
    name = "lambda" if code.co_name == "<lambda>" else code.co_name if code.co_name.isascii() else "def"
    return next((text for text in _candidates(code) if name in text and holds(text, code)), None)


def _candidates(code: CodeType) -> Iterator[str]:
    for data in reversed(_native.texts_compiled_as(code.co_filename)):
        yield from _decodings(data)
    if code.co_filename == "<string>":
        yield from (argument.removeprefix("-c") for argument in sys.orig_argv[1:])
    if code.co_filename == "<stdin>":
        for text in _typed():
            yield from _statements(text.split("\n"), code)


def _decodings(data: bytes) -> Iterator[str]:
    """Tries both decodings: the bytes are either a str's UTF-8, or raw source that may declare its encoding."""
    with contextlib.suppress(UnicodeError):
        yield re.sub("\r\n?", "\n", data.decode("utf-8-sig"))
    with contextlib.suppress(UnicodeError, SyntaxError):
        yield importlib.util.decode_source(data)


def _typed() -> Iterator[str]:
    """What has been read from standard input, as far as that can be recovered without consuming more."""
    if (readline := sys.modules.get("readline")) is not None:
        numbers = range(1, readline.get_current_history_length() + 1)
        yield "\n".join(readline.get_history_item(number) or "" for number in numbers)
    data = b""
    with contextlib.suppress(OSError):
        data = os.pread(0, _MOST_INPUT, 0) if stat.S_ISREG(os.fstat(0).st_mode) else b""
    data = data or _native.buffered_input()
    yield re.sub("\r\n?", "\n", data.decode("utf-8-sig", "replace")).replace("\0", "\n")
    yield from _decodings(data)


def _statements(lines: list[str], code: CodeType) -> Iterator[str]:
    """Yields top-level statements that may hold the function, latest first, padded to start at its line."""
    for place in reversed(range(len(lines))):
        if not _OPENS_FUNCTION.search(lines[place]):
            continue
        starts = [index for index in range(place, -1, -1) if lines[index][:1].strip() not in ("", "#")]
        for start in starts[:3]:  # a line inside brackets or a string may be unindented too
            if (blank := code.co_firstlineno - 1 - (place - start)) < 0:
                break
            # Calls on an imported name compile to different bytecode, so try with the imports too.
            imports = ";".join(line for line in lines[:start] if re.match(r"(import|from) [\w., ]+$", line))
            ends = [end for end in range(place + 1, len(lines)) if lines[end][:1] not in (" ", "\t")] + [len(lines)]
            last = place + max((line or 0) for _, _, line in code.co_lines()) - code.co_firstlineno
            for end in [end for end in ends if end > last][:8]:
                text = "\n" * blank + "\n".join(lines[start:end]) + "\n"
                yield text
                yield text + imports
    yield "\n".join(lines)
