"""Redirects references from a copied module's attributes to the original, so that they refer to the copy.

After `self.act = lambda x: x * self.gain`, the copy needs a new lambda whose closure holds the copy.
"""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Iterable
from typing import Any


def redirect_references(modules: Iterable[Any], copies: dict[int, Any], restored: dict[int, Any]) -> None:
    """Redirects the attributes of the copied `modules`, in place.

    `copies` maps the id of an original to its copy. `restored` maps the id of a copy to the original to use instead.
    """
    redirect = _Redirect(copies, restored)
    for module in modules:
        vars(module).update(redirect(vars(module)))


def reached_values(modules: Iterable[Any]) -> list[Any]:
    """All that the attributes lead to, through containers, functions and helper objects."""
    walk = _Redirect({}, {})
    for module in modules:
        walk(vars(module))
    return walk.visited()


class _Redirect:
    """Maps a value to itself, or to a rebuilt one if it refers to something that was copied."""

    def __init__(self, copies: dict[int, Any], restored: dict[int, Any]) -> None:
        self._copies = copies
        self._restored = restored
        self._done: dict[int, tuple[Any, Any]] = {}  # holds the value too, so that its id is not reused
        self._is_in_object = False

    def visited(self) -> list[Any]:
        return [value for value, _ in self._done.values()]

    def __call__(self, value: Any) -> Any:
        value = self._restored.get(id(value), value)
        if id(value) in self._copies:
            return self._copies[id(value)]
        if value is None or isinstance(value, (int, float, str)):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value
            self._done[id(value)] = value, self._rebuilt(value)
        return self._done[id(value)][1]

    def _changed(self, parts: Iterable[Any]) -> list[Any] | None:
        before = list(parts)
        after = [*map(self, before)]
        return after if any(old is not new for old, new in zip(before, after, strict=True)) else None

    def _rebuilt(self, value: Any) -> Any:
        cls = type(value)
        if cls in (list, tuple):
            return cls(parts) if (parts := self._changed(value)) else value
        if isinstance(value, dict):
            if parts := self._changed(value.values()):
                value = copy.copy(value)
                value.update(zip(list(value), parts, strict=True))
        elif cls is types.MethodType:
            if parts := self._changed((value.__func__, value.__self__)):
                return cls(*parts)
        elif cls is functools.partial:
            if parts := self._changed((value.func, value.args, value.keywords)):
                return cls(parts[0], *parts[1], **parts[2])
        elif cls is types.FunctionType:
            return self._function(value)
        elif cls is types.CellType:
            if value != cls() and (parts := self._changed([value.cell_contents])):
                return cls(*parts)
        elif hasattr(cls, "_made_from"):
            if parts := self._changed(value._made_from()):
                return cls(*parts)
        elif not self._is_in_object and _is_helper(value):
            return self._helper(value)
        return value

    def _function(self, function: Any) -> Any:
        parts = self._changed((function.__defaults__, function.__closure__, function.__kwdefaults__))
        if parts is None:
            return function
        other = types.FunctionType(function.__code__, function.__globals__, None, parts[0], parts[1])
        other.__kwdefaults__ = parts[2]
        for name in (*functools.WRAPPER_ASSIGNMENTS, "__dict__"):
            setattr(other, name, getattr(function, name))
        return other

    def _helper(self, value: Any) -> Any:
        """Rebuilds a helper object. Other objects inside it are left alone, since they may refer to anything."""
        self._is_in_object = True
        attributes = self(vars(value))
        self._is_in_object = False
        if attributes is vars(value):
            return value
        other = object.__new__(type(value))
        vars(other).update(attributes)
        return other


def _is_helper(value: Any) -> bool:
    cls: Any = type(value)
    is_ours = str(cls.__module__).partition(".")[0] in ("torch", "rushlight")
    is_module = hasattr(cls, "named_modules")
    return cls.__new__ is object.__new__ and not is_ours and not is_module and hasattr(value, "__dict__")
