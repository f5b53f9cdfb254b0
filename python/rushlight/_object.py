"""Instances of compiled classes."""

from __future__ import annotations

from typing import Any

from rushlight import _native
from rushlight._function import MethodOwner


def _special(name: str) -> Any:
    def method(self: ScriptObject, /, *args: Any, **kwargs: Any) -> Any:
        if (found := self._method(name)) is None:
            raise TypeError(f"{self._handle.type_name} has no {name}")
        return found(*args, **kwargs)

    return method


class ScriptObject(MethodOwner):
    """An object whose methods run compiled, and whose attributes are read and written as compiled code does it."""

    def __init__(self, handle: _native.Handle) -> None:
        vars(self).update(_handle=handle, _methods={})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_handle" not in vars(self):
            raise AttributeError(name)
        if method := self._method(name):
            return method
        value = self._handle.get(name)
        if isinstance(value, ScriptObject):
            value._handle.optimize, value._handle.from_archive = self._handle.optimize, self._handle.from_archive
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        outline = self._handle.outline()
        if outline and not self._handle.has_property(name) and all(name != member[0] for member in outline[2]):
            raise AttributeError(f"{self._handle.type_name} has no attribute {name!r} that can be set")
        self._handle.set(name, value)

    def __repr__(self) -> str:
        return f"<rushlight.object {self._handle.type_name}>"

    def __bool__(self) -> bool:
        method = self._method("__bool__") or self._method("__len__")
        return method is None or bool(method())

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptObject:
        return ScriptObject(_native.copy_state(self._handle))

    __call__ = _special("__call__")
    __len__ = _special("__len__")
    __getitem__ = _special("__getitem__")
    __setitem__ = _special("__setitem__")
    __contains__ = _special("__contains__")
    __iter__ = _special("__iter__")
