"""Work that is handed to another thread cannot be watched, so everything that it could read is guarded."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from rushlight._tracing import sites
from rushlight._tracing.lookups import Lookups, is_a
from rushlight._tracing.reads import ATOMS, Reads
from rushlight._tracing.state_guard import Question, answer, linked

_HANDS_OVER = frozenset({"submit", "map", "imap", "starmap", "apply", "apply_async", "map_async", "put", "put_nowait"})


def hands_over(callee: Any) -> bool:
    if is_a(callee, type):
        return issubclass(callee, threading.Thread)
    package = str(callee.__module__).partition(".")[0] if type(callee) is types.FunctionType else ""
    return package in ("concurrent", "multiprocessing", "queue") and callee.__name__ in _HANDS_OVER


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if type(constant) is types.CodeType else ()


def assume_reachable(work: list[Any], reads: Reads, lookups: Lookups, assume_tensor: Callable[[Any], Any]) -> None:
    """Follows every name that the functions mention, from every object that they reach."""
    names: set[str] = set()
    reached: dict[int, Any] = {}
    known = None
    reads.is_lenient = True
    while known != len(names):
        known, pending, reached = len(names), list(work), {}
        while pending:
            value = pending.pop()
            if type(value) in ATOMS or id(value) in reached or _is_library_code(value):
                continue
            reached[id(value)] = value
            if type(value) is types.FunctionType:
                lookups.function(value)
                names.update(_names_in(value.__code__))
                pending += _variables_of(value, reads)
            elif is_a(value, (types.MethodType, functools.partial)):
                pending += linked(value)
            if not is_a(value, torch.Tensor):
                pending += lookups.items(value)
                pending += [lookups.any_attribute(value, name) for name in (*names, "__call__", "forward", "run")]
    reads.is_lenient = False
    for value in reached.values():
        if is_a(value, torch.Tensor):
            assume_tensor(value)


def _is_library_code(value: Any) -> bool:
    if is_a(value, types.ModuleType):
        return sites.is_library_module(value.__name__)
    return is_a(value, (type, types.FunctionType, types.BuiltinFunctionType)) and sites.is_library_module(
        value.__module__
    )


def _variables_of(function: types.FunctionType, reads: Reads) -> list[Any]:
    found = [function.__defaults__, function.__kwdefaults__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        reads.part(cell, Question.CELL, None, f"`{name}`", None)
        found.append(answer(Question.CELL, cell, None))
    for name in function.__globals__.keys() & _names_in(function.__code__):
        reads.item(reads.note_lasting(function.__globals__), name, f"the global `{name}`")
        found.append(function.__globals__[name])
    return found
