"""Marks and helpers for code that is written to be scripted. Each also works when Python runs that code."""

from __future__ import annotations

import builtins
import os
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value = TypeVar("_Value")

# With PYTORCH_JIT=0, scripting and tracing give their argument back, so that a debugger can step through it.
ENABLED = os.environ.get("PYTORCH_JIT", "1").lower() not in ("0", "false", "no")


def mark_of(function: object) -> str:
    """One of "export", "ignore" and "unused", whether our decorator or torch.jit's put it there, or else ""."""
    mark = getattr(function, "_rushlight_mark", None) or getattr(function, "_torchscript_modifier", None)
    if mark is None:
        return ""
    return next((known for known in ("export", "ignore", "unused") if str(mark).startswith(known)), "")


def _marked(function: Any, mark: str) -> Any:
    targets = (function.fget, function.fset) if builtins.isinstance(function, property) else (function,)
    for target in filter(None, targets):
        attributes = vars(getattr(target, "__func__", target))
        attributes["_rushlight_mark"] = mark
        if torch := sys.modules.get("torch"):  # the same code may be given to torch.jit
            attributes["_torchscript_modifier"] = getattr(torch._jit_internal.FunctionModifiers, mark.upper())
    return function


def export(fn: _Function) -> _Function:
    """Makes a method an entry point: `script` compiles it at once, and `freeze` keeps it."""
    _marked(fn, "export")
    return fn


def unused(fn: Any) -> Any:
    """Leaves a function uncompiled. Compiled code that reaches it raises."""
    return _marked(fn, "unused")


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    """Leaves a function to Python, even in strict mode. `ignore(drop=True)` is `unused`."""
    if builtins.isinstance(drop, bool):
        drop = drop or kwargs.get("drop_on_export")
        return lambda function: _marked(function, "unused" if drop else "ignore")
    return drop if builtins.isinstance(drop, type) else _marked(drop, "ignore")


def is_scripting() -> bool:
    """True in compiled code, and False in Python."""
    return False


def annotate(the_type: Any, the_value: _Value) -> _Value:
    """Gives the value. Rushlight needs no such hint."""
    return the_value


class Future(Generic[_Value]):
    """What `fork` gives in Python."""

    def __init__(self, value: _Value) -> None:
        self._value = value

    def wait(self) -> _Value:
        return self._value


def fork(func: Callable[..., _Value], *args: Any, **kwargs: Any) -> Future[_Value]:
    """Calls the function now, and keeps its result for `wait`. Its kernels use every thread as it is."""
    return Future(func(*args, **kwargs))


def wait(future: Future[_Value]) -> _Value:
    return future.wait()


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's isinstance, for types such as `List[int]` and `Optional[Tensor]` too."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if builtins.isinstance(target_type, tuple) or origin in (typing.Union, types.UnionType):
        return any(isinstance(obj, option) for option in parts or target_type)
    if target_type is Any or target_type is None:
        return target_type is Any or obj is None
    if not builtins.isinstance(obj, origin or target_type):
        return False
    if origin is dict and parts:
        return all(isinstance(key, parts[0]) and isinstance(item, parts[1]) for key, item in obj.items())
    if origin is tuple and parts and parts[-1] is not ...:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    return origin not in (list, tuple) or not parts or all(isinstance(item, parts[0]) for item in obj)


class Attribute(NamedTuple):
    """An attribute of a module, with its type. The scripted module has the bare value."""

    value: Any
    type: Any


def interface(obj: _Value) -> _Value:
    """Gives the class. Any object with the right methods may be used where it is named."""
    return obj


def _overload(func: _Function) -> _Function:
    """Gives the declaration, which the definition after it replaces. That takes any types."""
    return func


_overload_method = _overload

OPERATORS: dict[object, str] = {
    function: f"prim::{function.__name__}" for function in (is_scripting, annotate, fork, wait, isinstance)
}
