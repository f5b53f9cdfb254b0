"""Tells whether a text is the source of the code that Python runs.

Modification times cannot be trusted: a deployment may give a new file an old time, and a decorator may rewrite a
function's code. So the text is compiled, and the code objects are compared. The function alone is tried first, which
takes well under a millisecond, and then its whole file.
"""

from __future__ import annotations
import __future__

import ast
import collections
import contextlib
import dis
import functools
import importlib.util
import inspect
import itertools
import marshal
import os
import re
import struct
import warnings
from collections.abc import Iterator
from types import CodeType

from rushlight._source import syntax

_FUTURE_FLAGS = __future__.annotations.compiler_flag
# These say where a function is written, and not what it does. The second is Python 3.14's CO_METHOD.
_PLACE_FLAGS = inspect.CO_NESTED | 0x8000000
_IMPORT = re.compile(r"^[ \t]{0,4}(?:from +[\w.]+ +)?import +(\([^)]*\)|.*)", re.MULTILINE)
_NAMING_OPCODES = frozenset((*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hasconst))
_COMPUTING_OPCODES = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "LOAD_SMALL_INT")


def defines(definition: str, code: CodeType, qualified_name: str, file_text: str) -> bool:
    """Whether the text of one function or lambda compiles to the code, when it is put in the same scopes."""
    headers = _scope_headers(qualified_name, code)
    if code.co_name == "<lambda>":
        definition = f"{' ' * len(headers)}({definition})\n"
    indent = definition[: len(definition) - len(definition.lstrip())]
    headers = headers[: len(indent)]
    opening = "".join(f"{indent[:depth]}{header}\n" for depth, header in enumerate(headers))
    text = (opening or ("if 1:\n" if indent else "")) + definition
    # Calls on an imported name compile to different bytecode, unless a notebook ran the import in another cell.
    names = {name for part in _walk(code) for name in part.co_names}
    imported = _imported_names(file_text) & names.difference(code.co_varnames, code.co_cellvars)
    for imports in dict.fromkeys(["".join(f"import {name}\n" for name in imported), ""]):
        found = _find(_compile(text + imports, code.co_flags & _FUTURE_FLAGS), code.co_name, len(headers))
        if found is not None and _without_places(found) == _without_places(code):
            return True
    return False


def holds(text: str, code: CodeType) -> bool:
    """Whether a whole text compiles to the code, on the code's own lines."""
    return code in _codes_in(text, code.co_flags & _FUTURE_FLAGS)


def holds_rewritten(text: str, code: CodeType) -> bool:
    """A looser `holds`, for code that came from the text but that compiling it here would not reproduce.

    That happens if a test runner has rewritten the asserts, or if another release of this Python wrote the .pyc file.
    Then each line, apart from the asserts, must use the same names, constants and operators in the same order.
    """
    has_rewritten_asserts = any(name.startswith("@") for part in _walk(code) for name in part.co_names)
    if not has_rewritten_asserts and not _is_in_valid_bytecode_file(code):
        return False
    codes = _codes_in(text, code.co_flags & _FUTURE_FLAGS)
    skipped = _assert_lines(text) if codes and has_rewritten_asserts else frozenset()
    return any(
        _signature(own) == _signature(code) and _uses_by_line(own, skipped) == _uses_by_line(code, skipped)
        for own in codes
    )


def _scope_headers(qualified_name: str, code: CodeType) -> list[str]:
    """Lines that open the classes and functions around the code, and give it its free variables."""
    variables = ", ".join(name for name in code.co_freevars if name != "__class__")
    headers = []
    for name, inner in itertools.pairwise(qualified_name.split(".")):
        if name.isidentifier():
            headers.append(f"def {name}({variables}):" if inner == "<locals>" else f"class {name}:")
        elif name != "<locals>":
            headers.append(f"def _({variables}):")
    return headers


@functools.lru_cache(maxsize=32)
def _imported_names(text: str) -> frozenset[str]:
    """The names that the text seems to import. A regular expression is enough, since a mistake only costs time."""
    items = (item.split() for names in _IMPORT.findall(text) for item in re.sub("#.*|[()]", "", names).split(","))
    return frozenset(words[-1].partition(".")[0] for words in items if words)


def _compile(text: str, flags: int) -> CodeType | None:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled: CodeType = compile(text, "<rushlight>", "exec", flags, dont_inherit=True)
        return compiled
    return None


@functools.lru_cache(maxsize=8)
def _codes_in(text: str, flags: int) -> list[CodeType]:
    compiled = _compile(text, flags)
    return [] if compiled is None else list(_walk(compiled))


def _nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _walk(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in _nested(code):
        yield from _walk(inner)


def _find(module: CodeType | None, name: str, depth: int) -> CodeType | None:
    """The outermost code of that name at least `depth` scopes in. It takes the last, since defaults come first."""
    level = [] if module is None else [module]
    while level := [inner for outer in level for inner in _nested(outer)]:
        if depth <= 0 and (named := [code for code in level if code.co_name == name]):
            return named[-1]
        depth -= 1
    return None


def _without_places(code: CodeType) -> CodeType:
    constants = tuple(_without_places(part) if isinstance(part, CodeType) else part for part in code.co_consts)
    return code.replace(co_consts=constants, co_flags=code.co_flags & ~_PLACE_FLAGS, co_firstlineno=1, co_linetable=b"")


def _is_in_valid_bytecode_file(code: CodeType) -> bool:
    with contextlib.suppress(OSError, ValueError, EOFError, TypeError, NotImplementedError):
        status = os.stat(code.co_filename)
        header = importlib.util.MAGIC_NUMBER + struct.pack("<3I", 0, int(status.st_mtime) % 2**32, status.st_size)
        with open(importlib.util.cache_from_source(code.co_filename), "rb") as file:
            return file.read(len(header)) == header and code in _walk(marshal.load(file))
    return False


@functools.lru_cache(maxsize=8)
def _assert_lines(text: str) -> frozenset[int]:
    asserts = (node for node in ast.walk(syntax.parse(text)) if isinstance(node, ast.Assert))
    return frozenset(line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1))


def _signature(code: CodeType) -> object:
    return code.co_name, code.co_firstlineno, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _uses_by_line(code: CodeType, skipped: frozenset[int]) -> dict[int, list[str]]:
    uses: dict[int, list[str]] = collections.defaultdict(list)
    for part in _walk(code):
        lines = {offset: line for start, end, line in part.co_lines() for offset in range(start, end, 2)}
        for instruction in dis.get_instructions(part):
            line = lines.get(instruction.offset)
            if line is not None and line not in skipped:
                # The compiler repeats some lines, such as those of a `finally`.
                uses[line] += [use for use in _uses_of(instruction) if use not in uses[line]]
    return {line: used for line, used in uses.items() if used}


def _uses_of(instruction: dis.Instruction) -> list[str]:
    value = instruction.argval
    if instruction.opname.startswith(_COMPUTING_OPCODES):
        return [f"{instruction.opname} {value}"]
    # Ignore None: a function's implicit `return None` is attributed to whichever line precedes it.
    if instruction.opcode not in _NAMING_OPCODES or value is None or isinstance(value, CodeType):
        return []
    if instruction.opcode in dis.hasconst:
        return [repr(sorted(value, key=repr) if isinstance(value, frozenset) else value)]
    return [name for name in dict.fromkeys(value if isinstance(value, tuple) else [value]) if not name.startswith("@")]
