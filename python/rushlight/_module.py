"""Compiled modules: scripted, frozen and loaded."""

from __future__ import annotations

import functools
import inspect
import os
import types
from collections.abc import Iterable, MutableMapping
from typing import IO, Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._errors import Error
from rushlight._function import Graph, ScriptFunction
from rushlight._outline import exported_methods


class ScriptObject:
    """An object that lives in the core. Its attributes are read and written there."""

    _handle: _native.Handle
    _methods: dict[str, ScriptFunction | None]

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
        if name not in self._roles():
            raise AttributeError(f"{self._handle.type_name} has no attribute {name!r} that can be set")
        self._handle.set(name, value)

    def __repr__(self) -> str:
        return f"<rushlight.{'ScriptModule' if isinstance(self, ScriptModule) else 'object'} {self._handle.type_name}>"

    def _roles(self) -> dict[str, str]:
        return {name: role for name, role, _ in self._handle.outline()[2]}

    def _method(self, name: str) -> ScriptFunction | None:
        if name not in self._methods:
            handle = self._handle.method(name)
            self._methods[name] = ScriptFunction(handle) if handle else None
        return self._methods[name]

    def _to_core(self) -> _native.Handle:
        return self._handle


class ScriptModule(ScriptObject):
    """A compiled module. Its methods and attributes are those of the module that it was made from."""

    __module__ = "rushlight"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._method("__call__")
        if call is None:
            raise Error(f"{self._handle.type_name} has no forward method")
        return call._handle(*args, **kwargs)

    @property
    def graph(self) -> Graph:
        """The IR of `forward`."""
        graph: Graph = self.forward.graph
        return graph

    @property
    def code(self) -> str:
        """The IR of `forward`, as Python source."""
        code: str = self.forward.code
        return code

    def train(self, mode: bool = True) -> ScriptModule:
        for name, role in self._roles().items():
            if name == "training":
                self._handle.set(name, mode)
            elif role == "submodule":
                self._handle.get(name).train(mode)
        return self

    def eval(self) -> ScriptModule:
        return self.train(False)


class LiveModule(ScriptModule):
    """A scripted nn.Module. Its state stays in Python, and compiled code reads it on every call."""

    _module: Any

    def __init__(self, module: Any, optimize: bool) -> None:
        super().__init__(_native.adopt(module, optimize))
        vars(self)["_module"] = module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._handle(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_module" not in vars(self):
            raise AttributeError(name)
        member = inspect.getattr_static(type(self._module), name, None)
        is_own = name == "forward" or not hasattr(loaded_torch().nn.Module, name)
        if is_own and isinstance(member, types.FunctionType) and (method := self._method(name)):
            return method
        return self._shown(getattr(self._module, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    def __getitem__(self, index: Any) -> Any:
        return self._shown(self._module[index])

    def train(self, mode: bool = True) -> ScriptModule:
        self._module.train(mode)
        return self

    def _shown(self, value: Any) -> Any:
        """Keeps the user with compiled modules, whether one is an attribute or what a method such as `to` returns."""
        if isinstance(value, loaded_torch().nn.Module):
            return self if value is self._module else LiveModule(value, self._handle.optimize)
        if isinstance(value, types.MethodType):
            return functools.wraps(value)(lambda *args, **kwargs: self._shown(value(*args, **kwargs)))
        return value


def wrap(handle: _native.Handle) -> Any:
    """One of the core's objects, as users see it."""
    if handle.name is not None:
        return ScriptFunction(handle)
    return ScriptModule(handle) if handle.is_module else ScriptObject(handle)


def freeze(
    mod: ScriptModule, preserved_attrs: Iterable[str] | None = None, optimize_numerics: bool = True
) -> ScriptModule:
    """A copy of a module in evaluation mode whose weights are constants, so that they are folded and packed once.

    It has `forward`, the exported methods, and the methods named in `preserved_attrs`. `optimize_numerics` changes
    nothing: freezing gives the same results as scripting.
    """
    if not isinstance(mod, ScriptModule):
        raise Error(f"freeze takes a ScriptModule, not {type(mod).__name__}: call script or load first")
    if getattr(mod, "training", False):
        raise Error("freeze takes a module in evaluation mode: call eval() first")
    names = list(preserved_attrs or ())
    for name in names:
        try:
            functools.reduce(getattr, name.split("."), mod)
        except AttributeError as error:
            raise Error(f"preserved_attrs names {name!r}, which the module does not have") from error
    exported = exported_methods(type(mod._module)) if isinstance(mod, LiveModule) else []
    methods = ["forward", *exported, *(name.rpartition(".")[2] for name in names)]
    return ScriptModule(_native.freeze(mod._handle, methods))


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: Any = None,
    _extra_files: MutableMapping[str, Any] | None = None,
) -> ScriptModule:
    """Loads a TorchScript archive from a path or a binary file. It needs no PyTorch.

    Tensors load on the CPU, wherever they were saved. Each key of `_extra_files` gets the bytes of that extra file.
    """
    if map_location is not None and str(map_location).partition(":")[0] != "cpu":
        raise Error(f"map_location={map_location!r} is not supported: modules load on the CPU")
    if isinstance(f, (str, bytes, os.PathLike)):
        handle, extra_files = _native.load(os.fsencode(f), "")
    elif hasattr(f, "read") and isinstance(data := f.read(), bytes):
        handle, extra_files = _native.load(data, str(getattr(f, "name", "") or "<buffer>"))
    else:
        raise TypeError(f"load takes a path or a file opened in binary mode, not {type(f).__name__}")
    if _extra_files is not None:
        _extra_files.update({name: extra_files[name] for name in _extra_files if name in extra_files})
    return ScriptModule(handle)
