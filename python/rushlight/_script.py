"""Scripting functions and modules."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from rushlight import _native, _source
from rushlight._classify import classify, loaded_torch
from rushlight._errors import Error
from rushlight._function import ScriptFunction
from rushlight._module import LiveModule, ScriptModule
from rushlight._outline import exported_methods


def script(obj: Any, optimize: bool | None = None) -> Any:
    """Compiles a function, a method or an nn.Module from its source. It is a decorator too.

    A scripted module shares its parameters and buffers with the original, and has its own copy of everything else.
    With `optimize=False` no kernel is generated.
    """
    optimize = optimize is None or bool(optimize)
    torch = loaded_torch()
    if isinstance(obj, (ScriptFunction, ScriptModule)):
        return obj
    if torch is not None and isinstance(obj, torch.nn.Module):
        module = _replicate(obj, {})
        _compile_ahead([], [type(part) for part in module.modules()])
        return LiveModule(module, optimize)
    if isinstance(obj, types.FunctionType) and classify(obj)[0] != "operator":
        handle = _native.compile(obj, optimize)
        handle.prepare()
        _compile_ahead(list(_functions_named_in(obj, [])), [])
    elif isinstance(obj, types.MethodType) or (callable(obj) and classify(obj)[0] == "operator"):
        handle = _native.adopt(obj, optimize)
    else:
        raise Error(f"script takes a function, a method or an nn.Module, not {type(obj).__name__}")
    return functools.update_wrapper(ScriptFunction(handle, obj), obj, updated=())


def _replicate(module: Any, replicas: dict[int, Any]) -> Any:
    """A tree of the same classes and tensors, whose modules and containers are its own."""
    if module is None or id(module) in replicas:
        return replicas.get(id(module))
    replica = replicas[id(module)] = object.__new__(type(module))
    vars(replica).update({name: _replicate_value(value, replicas) for name, value in vars(module).items()})
    return replica


def _replicate_value(value: Any, replicas: dict[int, Any]) -> Any:
    if isinstance(value, loaded_torch().nn.Module):
        return _replicate(value, replicas)
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, _replicate_value(value.__self__, replicas))
    if not isinstance(value, (list, dict, set)):
        return value
    if id(value) not in replicas:
        replica = replicas[id(value)] = copy.copy(value)
        for key in () if isinstance(value, set) else value if isinstance(value, dict) else range(len(value)):
            replica[key] = _replicate_value(value[key], replicas)  # type: ignore[index]
    return replicas[id(value)]


def _functions_named_in(function: types.FunctionType, classes: list[type]) -> Iterator[Any]:
    for name in function.__code__.co_names:
        yield function.__globals__.get(name)
        yield from (inspect.getattr_static(cls, name, None) for cls in classes)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the cell is still empty
            yield cell.cell_contents


def _compile_ahead(pending: list[Any], classes: list[type]) -> None:
    """Compiles the user's own code that may be called, so that an undefined name shows now and not at a call."""
    classes = [cls for cls in dict.fromkeys(classes) if not cls.__module__.startswith("torch.")]
    for cls in classes:
        pending += [inspect.getattr_static(cls, name) for name in ("forward", *exported_methods(cls))]
    seen = set()
    while pending:
        function = pending.pop()
        if not isinstance(function, types.FunctionType) or function in seen or _source.is_framework_code(function):
            continue
        seen.add(function)
        if classify(function) == ("function",):
            _native.adopt(function, True).prepare()
            pending += _functions_named_in(function, classes)
