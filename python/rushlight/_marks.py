"""Marks and helpers for code that is written to be scripted. Each also works when Python runs that code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value = TypeVar("_Value")


def mark_of(function: object) -> str:
    """One of "export", "ignore" and "unused", whether our decorator or torch.jit's put it there, or else ""."""
    mark = getattr(function, "_rushlight_mark", None) or getattr(function, "_torchscript_modifier", "")
    return next((known for known in ("export", "ignore", "unused") if str(mark).startswith(known)), "")


def _marked(function: Any, mark: str) -> Any:
    targets = (function.fget, function.fset) if isinstance(function, property) else (function,)
    for target in filter(None, targets):
        vars(getattr(target, "__func__", target))["_rushlight_mark"] = mark
    return function


def export(fn: _Function) -> _Function:
    """Makes a method an entry point: `script` compiles it at once, and `freeze` keeps it."""
    _marked(fn, "export")
    return fn


def unused(fn: Any) -> Any:
    """Leaves a function uncompiled. Compiled code that reaches it raises."""
    return _marked(fn, "unused")


def ignore(drop: Any = False) -> Any:
    """Leaves a function to Python, even in strict mode. `ignore(drop=True)` is `unused`."""
    if isinstance(drop, bool):
        return lambda function: _marked(function, "unused" if drop else "ignore")
    return _marked(drop, "ignore")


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


OPERATORS = {is_scripting: "prim::is_scripting", annotate: "prim::annotate", fork: "prim::fork", wait: "prim::wait"}
