"""Compiled functions."""

from __future__ import annotations

import gc
import inspect
import io
import os
import sys
import types
from collections.abc import Callable, Mapping
from typing import IO, Any, ClassVar

from rushlight import _native
from rushlight._dynamo import call_untraced, is_in_dynamo
from rushlight._errors import Error


def _join_collection(phase: str, info: dict[str, int]) -> None:
    """A full collection frees what only the record of a warm call, or a cycle in the core, still holds."""
    if info["generation"] < 2:
        return
    if phase == "start":
        _native.before_collection()
    else:
        _native.after_collection()


gc.callbacks.append(_join_collection)


class Graph:
    """A function's IR. Print it."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


class Writers:
    """Saving and pickling must know every kind of module, so `_save` and `_pickling` fill these in from above."""

    save: ClassVar[Callable[..., None]]
    reduce_function: ClassVar[Callable[..., Any]]
    reduce_module: ClassVar[Callable[..., Any]]


class Savable:
    def save(self, f: str | os.PathLike[str] | IO[bytes], _extra_files: Mapping[str, Any] | None = None) -> None:
        """The same as `rushlight.save`."""
        Writers.save(self, f, _extra_files)

    def save_to_buffer(self, _extra_files: Mapping[str, Any] | None = None) -> bytes:
        """The bytes that `save` would write."""
        buffer = io.BytesIO()
        self.save(buffer, _extra_files)
        return buffer.getvalue()


class ScriptFunction(Savable):
    """A compiled function, or a compiled method with its module."""

    __module__ = "rushlight"

    def __init__(self, handle: _native.Handle, owner: object = None) -> None:
        self._handle, self.__doc__ = handle, None
        self._owner = owner  # a unit's functions end with it, and a Python function's cells do

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_in_dynamo():
            return call_untraced(self, args, kwargs)
        return self._handle(*args, **kwargs)

    def __set_name__(self, owner: type, name: str) -> None:
        # To the core, and so to freezing and saving, only a plain function is a method.
        def method(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs)

        if self._handle.takes_self:
            vars(method).update(vars(self), _rushlight_compiled=self)
            method.__name__ = name
            setattr(owner, name, method)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # torch.jit's functions never bind, so only one that is written as a method does.
        return types.MethodType(self, instance) if instance is not None and self._handle.takes_self else self

    def __copy__(self) -> ScriptFunction:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> ScriptFunction:
        return self

    def __reduce__(self) -> Any:
        return Writers.reduce_function(self)

    def __getattr__(self, name: str) -> Any:
        """What `inspect` asks of a function that has no original in Python."""
        if "_handle" in vars(self) and name in ("__name__", "__qualname__"):
            return self.name
        if "_handle" not in vars(self) or name != "__signature__" or "__wrapped__" in vars(self):
            raise AttributeError(f"a ScriptFunction has no attribute {name!r}")
        try:
            rows = self._handle.parameters
        except Error as error:
            raise AttributeError(str(error)) from None
        empty = inspect.Parameter.empty
        kind_of: Any = type(inspect.Parameter.KEYWORD_ONLY)
        return inspect.Signature(
            [inspect.Parameter(name, kind_of(kind), default=(*given, empty)[0]) for name, kind, given in rows]
        )

    @property
    def name(self) -> str:
        return self._handle.name or ""

    @property
    def graph(self) -> Graph:
        """The IR that runs, in TorchScript's style."""
        return Graph(self._handle.graph)

    inlined_graph = graph

    @property
    def code(self) -> str:
        """The IR that runs, as Python source."""
        return self._handle.code

    def __repr__(self) -> str:
        return f"<rushlight.ScriptFunction {self.name}>"

    def _to_core(self) -> _native.Handle:
        return self._handle


class MethodOwner:
    """What stands for an object in the core, whose methods run compiled."""

    _handle: _native.Handle
    _methods: dict[str, ScriptFunction | None]

    def _method(self, name: str) -> ScriptFunction | None:
        if name not in self._methods:
            handle = self._handle.method(name)
            self._methods[name] = ScriptFunction(handle) if handle else None
        return self._methods[name]

    def _to_core(self) -> _native.Handle:
        return self._handle


class CompilationUnit:
    """Functions compiled from source text. They may call each other, and each becomes an attribute.

    With `optimize=False` no pass runs and no kernel is generated.
    """

    __module__ = "rushlight"

    def __init__(
        self, lang: str | None = None, optimize: bool = True, *, source: str | None = None, _frames_up: int = 0
    ) -> None:
        self._unit = _native.Unit(bool(optimize))
        self._functions: dict[str, ScriptFunction] = {}
        if lang is not None or source is not None:
            self.define(lang, source=source, _frames_up=_frames_up + 1)

    def define(self, lang: str | None = None, *, source: str | None = None, _frames_up: int = 0) -> None:
        """Adds the functions in the text, or none of them if one does not compile. They may use the caller's names."""
        if lang is not None and source is not None:
            raise TypeError("the text is given either as lang or as source")
        text = source if lang is None else lang
        if not isinstance(text, str):
            raise TypeError(f"the source must be a str, not {type(text).__name__}")
        caller = sys._getframe(_frames_up + 1)
        self._unit.define(text, caller.f_globals | dict(caller.f_locals))
        for handle in self._unit.functions()[len(self._functions) :]:
            function = ScriptFunction(handle, self._unit)
            self._functions[function.name] = function

    def find_function(self, name: str) -> ScriptFunction | None:
        return self._functions.get(name)

    def get_functions(self) -> list[ScriptFunction]:
        return list(self._functions.values())

    def __getattr__(self, name: str) -> ScriptFunction:
        functions: dict[str, ScriptFunction] = vars(self).get("_functions", {})
        if name not in functions:
            raise AttributeError(f"this CompilationUnit has no function {name!r}; it has {sorted(functions)}")
        return functions[name]
