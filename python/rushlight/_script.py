"""Scripting functions and modules."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from rushlight import _native
from rushlight._classify import classify, loaded_torch
from rushlight._errors import Error
from rushlight._function import ScriptFunction
from rushlight._marks import ENABLED
from rushlight._modules.base import ScriptModule
from rushlight._modules.native import NativeModule
from rushlight._modules.scripted import LiveModule
from rushlight._modules.tree import is_plain_module, replicate
from rushlight._object import ScriptObject
from rushlight._outline import exported_methods, outline_of
from rushlight._source import finding
from rushlight._source.generated import caller_of


def script(
    obj: Any, optimize: bool | None = None, _frames_up: int = 0, _rcb: object = None, example_inputs: object = None
) -> Any:
    """Compiles a function, a method, an nn.Module or another object from its source. It is a decorator too.

    A scripted module shares its parameters and buffers with the original, and has its own copy of everything else.
    With `optimize=False` no kernel is generated. The other arguments are hints that torch.jit needs and we do not.
    """
    optimize = optimize is None or bool(optimize)
    torch = loaded_torch()
    if not ENABLED or isinstance(obj, (ScriptFunction, ScriptModule, ScriptObject)):
        return obj
    if isinstance(obj, type):
        if torch is not None and issubclass(obj, torch.nn.Module):
            raise Error(f"script takes an instance of {obj.__name__}, not the class")
        return obj  # its methods compile when compiled code calls them
    if isinstance(obj, (list, dict)):
        return copy.copy(obj)  # compiled code changes these in place as they are
    if torch is not None and isinstance(obj, torch.jit.ScriptModule):
        return _from_torch_jit(obj, optimize)
    if is_plain_module(obj):
        module = replicate(obj, {}, prepare=True)
        if not is_plain_module(module):
            return script(module, optimize)
        _compile_ahead([], [type(part) for part in module.modules() if is_plain_module(part)])
        return LiveModule(module, optimize)
    if hasattr(obj, "__prepare_scriptable__"):
        obj = obj.__prepare_scriptable__()
    entry = obj
    # A scheduler turns an optimizer's step into a function, which still counts as the method that it wraps.
    is_function = isinstance(obj, types.FunctionType) and "_wrapped_by_lr_sched" not in vars(obj)
    if is_function and classify(obj)[0] != "operator":
        if classify(obj)[0] == "bound" and hasattr(obj, "__wrapped__"):
            entry = caller_of(obj)  # a decorator such as no_grad has a stand-in, which only a call reaches
        handle = _native.compile(entry, optimize)
        handle.prepare()
        _compile_ahead(list(_functions_named_in(obj, [])), [])
    elif callable(obj) and classify(obj)[0] in ("operator", "bound", "same_as"):
        handle = _native.adopt(obj, optimize)
    elif outline_of(obj) is not None:
        return ScriptObject(_native.adopt(copy.copy(obj), optimize))
    else:
        raise Error(f"script takes a function, a method, an nn.Module or a plain object, not {type(obj).__name__}")
    return functools.update_wrapper(ScriptFunction(handle, entry), obj, updated=())


def _from_torch_jit(module: Any, optimize: bool) -> NativeModule:
    """Its archive, loaded, with the very tensors that it has."""
    handle, _ = _native.load(module._c.save_to_buffer(), "<torch.jit>", "")
    handle.optimize = optimize
    loaded = NativeModule(handle)
    for path, part in list(loaded._parts()):
        original = functools.reduce(getattr, path.split(".") if path else (), module)
        part._restore({}, dict((*original._parameters.items(), *original._buffers.items())))
    return loaded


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
        if not isinstance(function, types.FunctionType) or function in seen or finding.is_framework_code(function):
            continue
        seen.add(function)
        if classify(function) == ("function",):
            _native.adopt(function, True).prepare()
            pending += _functions_named_in(function, classes)
