"""Decides what each of Python's objects is to compiled code."""

from __future__ import annotations

import builtins
import collections
import functools
import inspect
import math
import sys
import types
import typing
from typing import Any

from rushlight import _marks, _native
from rushlight._errors import Unsupported
from rushlight._source import annotation_text, finding, generated
from rushlight._standins import classes, imports, inspections, library, numpy_scalars, subclasses
from rushlight._versions import check_torch

_NATIVE_TORCH_MODULES = (
    "torch",
    "torch._C._nn",
    "torch._C._linalg",
    "torch._C._special",
    "torch._C._fft",
    "torch._C._sparse",
)
_NUMPY_SCALARS = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_COLLECTIONS = {kind.__name__: kind for kind in (collections.OrderedDict, collections.defaultdict, frozenset)}
_UNNAMED_TYPES: dict[str, type] = {
    "NoneType": type(None),
    "function": types.FunctionType,
    "generator": types.GeneratorType,
    "iterator": type(iter(())),
    **{f"dict_{part}": type(getattr({}, part)()) for part in ("keys", "values", "items")},
}
_TRANSFORMS = ("torch._functorch.", "torch.func.")
# What talks to other processes. That is PyTorch's job, so leaving it to Python is no fallback.
_COLLECTIVES = "torch.distributed.distributed_c10d"
_REDUCER_STEPS = ("DistributedDataParallel._pre_forward", "DistributedDataParallel._post_forward")
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def loaded_torch() -> Any:
    """PyTorch if the program has imported it, or else None."""
    check_torch()
    return sys.modules.get("torch")


def operator_of(value: object) -> tuple[str, bool] | None:
    """The operator that a function is, and whether it is in its method form. A last dot marks an overload of ATen."""
    if not callable(value):
        return None
    if isinstance(value, types.FunctionType) and value in _marks.OPERATORS:
        return _marks.OPERATORS[value], False
    if id(value) in generated.OPERATORS:
        return generated.OPERATORS[id(value)], False
    if loaded_torch() is not None:
        from rushlight._standins.pytorch import OPERATORS

        if id(value) in OPERATORS:
            return OPERATORS[id(value)], False
        if type(value).__name__ == "OpOverloadPacket":
            return value._qualified_op_name, False  # type: ignore[attr-defined]
        if isinstance(value, loaded_torch()._ops.OpOverload):  # the arguments choose the overload again
            return f"{value._schema.name}{'.' if value.namespace == 'aten' else ''}", False
        if type(value).__name__ == "CustomOpDef":
            return value._qualname, False  # type: ignore[attr-defined]
    if not isinstance(value, (types.BuiltinFunctionType, types.MethodDescriptorType, types.FunctionType, type)):
        return None
    name, module = value.__name__, getattr(value, "__module__", None)
    if _COLLECTIONS.get(name) is value:
        return f"prim::{name}", False
    # What stands in a module under a name may be a patch, so only the function's own origin counts.
    is_written_in_c = isinstance(value, types.BuiltinFunctionType)
    if module == "builtins" and (
        is_written_in_c or (isinstance(value, type) and getattr(builtins, name, None) is value)
    ):
        return (f"builtins::{name}", False) if _native.has_operator(f"builtins::{name}") else None
    if is_written_in_c and module in ("math", "cmath"):
        return f"{module}::{name}", False
    if isinstance(value, types.MethodDescriptorType) and value.__objclass__.__name__ == "TensorBase":
        return f"aten::{name}", True
    if is_written_in_c and module in _NATIVE_TORCH_MODULES:
        return f"aten::{name}", False
    if isinstance(value, types.FunctionType) and finding.package_of(value) != "torch":
        return None
    # These are Python only to choose among overloads, which our operators do themselves.
    if module in ("torch.functional", "torch._tensor") and _native.has_operator(f"aten::{name}"):
        return f"aten::{name}", module == "torch._tensor"
    return None


def classify(value: Any) -> tuple[Any, ...]:
    """A kind, and the details that the core needs for it."""
    if operator := operator_of(value):
        return ("operator", *operator)
    if hasattr(type(value), "_to_core"):
        return "same_as", value._to_core()
    if type(value).__module__ == "numpy" and isinstance(value, sys.modules["numpy"].generic):
        if value.dtype.name in _NUMPY_SCALARS:
            return "typed_number", value.item(), f"numpy.{value.dtype.name}"
        return ("same_as", value.item()) if value.dtype.kind in "cU" else ("object",)
    if isinstance(value, (int, float, str)) and not subclasses.changes_meaning(type(value)):
        return "member", subclasses.builtin_of(value)
    if rules := inspections.rules_for(value):
        return "inspection", rules
    if parts := _stand_in(value):
        return ("bound" if len(parts) > 1 else "same_as", *parts)
    if isinstance(value, types.FunctionType):
        return _classify_function(value)
    if isinstance(value, types.MethodType):
        return "bound", value.__func__, value.__self__
    if (origin := typing.get_origin(value)) is not None and origin is not value:  # Generic is its own origin
        return _classify_alias(value, origin)
    if isinstance(value, type):
        fields = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        if not issubclass(value, tuple) or not fields or subclasses.changes_meaning(value):
            return ("class",)
        return "named_tuple", fields, tuple(getattr(value, "_field_defaults", {}).values())
    if type(value) is types.MappingProxyType:
        return "same_as", library.MappingProxy(value)
    if type(value).__module__ == "torch" and type(value).__name__ == "device":
        return "device", value.type
    if type(value).__module__ == "torch" and type(value).__name__ in ("layout", "memory_format", "qscheme"):
        return "torch_constant", str(value).removeprefix("torch.")
    if type(value).__module__ == "torch.fx.graph":  # freezing and saving would follow it into all of PyTorch
        return "refusal", "compiled code cannot use the graph of a GraphModule"
    if loaded_torch() is not None and isinstance(value, loaded_torch()._ops.HigherOrderOperator):
        return "host", f"the operator {value.name()} is not supported", False
    if callable(value) and not isinstance(inspect.getattr_static(type(value), "__call__"), types.FunctionType):
        name = getattr(value, "__qualname__", type(value).__name__)
        return "host", f"{name} is not written in Python", False
    return ("object",)


def _stand_in(value: Any) -> tuple[Any, ...] | None:
    """What is used in its place, and for a function, the arguments that go before those of a call."""
    if (
        isinstance(value, types.MethodType)
        and getattr(value, "__name__", "") == "_make"
        and finding.package_of(value) == "collections"
    ):
        return classes.make_tuple, value.__self__
    parts = library.stand_in(value) or subclasses.stand_in(value) or inspections.stand_in(value)
    parts = parts or imports.stand_in(value) or numpy_scalars.stand_in(value)
    if parts or loaded_torch() is None:
        return parts
    from rushlight._optim import step
    from rushlight._standins import pytorch, torch_jit

    counterpart = torch_jit.counterpart(value)
    return (step.stand_in(value) or pytorch.stand_in(value)) if counterpart is None else (counterpart,)


def _classify_alias(alias: Any, origin: Any) -> tuple[Any, ...]:
    if origin in (typing.Union, types.UnionType, typing.Annotated) or not isinstance(origin, type):
        return ("object",)
    if not typing.get_args(alias):
        return "same_as", origin
    return ("alias", annotation_text._text(alias, {})) if origin in (list, dict, tuple) else ("object",)


def _classify_function(function: types.FunctionType) -> tuple[Any, ...]:
    name = function.__qualname__
    # functools.wraps copies attributes, but a wrapper is another function.
    compiled = vars(function).get("_rushlight_compiled")
    if compiled is not None and compiled is not getattr(vars(function).get("__wrapped__"), "_rushlight_compiled", None):
        return "same_as", compiled
    if reason := vars(function).get("_rushlight_host_reason"):
        return "host", reason, False
    if _marks.mark_of(function) == "unused" and not _is_only_hidden_from_torch_jit(function):
        return "refusal", f"{name} is marked as unused, but compiled code has reached it"
    # PyTorch's quantized recurrent layers have the mark only so that torch.jit picks one of their overloads.
    if _marks.mark_of(function) == "ignore" and function.__module__ != "torch.ao.nn.quantized.dynamic.modules.rnn":
        return "host", f"{name} is marked to be ignored", True
    if loaded_torch() is not None:
        from rushlight._standins.autocast import SWITCHES

        if function in SWITCHES:
            return "host", "autocast on that device is not supported", False
    if function.__module__ == _COLLECTIVES or name in _REDUCER_STEPS:
        return "host", f"{name} belongs to torch.distributed", True
    if function.__code__.co_flags & _SUSPENDS:
        return "host", f"{name} is a coroutine", False
    if str(function.__globals__.get("__name__")).startswith(_TRANSFORMS):
        return "host", f"{name} is one of PyTorch's transforms", False
    if finding.is_standard_library(function) or function.__module__ == "torch.nn.modules.module":
        return "host", f"{function.__module__}.{name} cannot be compiled", False
    if reason := finding.why_no_source(function):
        return ("same_as", vars(function)["__wrapped__"]) if finding.is_renamed(function) else ("host", reason, False)
    return ("function",)


def _is_only_hidden_from_torch_jit(function: types.FunctionType) -> bool:
    """A package marks a helper that torch.jit cannot compile, and then calls it freely from the rest of its code."""
    is_helper = function.__globals__.get("__package__") and not finding.enclosing_class(function)
    return bool(is_helper) and "_rushlight_mark" not in vars(function) and not finding.is_framework_code(function)


def is_constant(module: types.ModuleType, member: object) -> bool:
    """Whether a module's member may be read once, as math.pi and torch.float32 may."""
    kinds = ("float", "dtype", "layout", "memory_format", "qscheme")
    return module.__name__ in ("math", "torch") and type(member).__name__ in kinds


def builtin_named(name: str) -> Any:
    """One of the types that the core has its own form of, or None."""
    if name == "_LinAlgError":  # without PyTorch, nothing is one
        return getattr(getattr(loaded_torch(), "_C", None), name, ())
    return getattr(builtins, name, None) or _COLLECTIONS.get(name) or getattr(loaded_torch(), name, None)


def is_subclass(kind: type | str, base: type) -> bool:
    """`kind` is a class, or the name of a built-in one."""
    if isinstance(kind, str):
        kind = _UNNAMED_TYPES.get(kind) or builtin_named(kind) or object
    # The core tells a class by asking about None, and some classes refuse every such question.
    is_static = hasattr(base, "__total__") or getattr(base, "_is_protocol", False)
    if kind is type(None) and is_static and not getattr(base, "_is_runtime_protocol", False):
        return False
    return isinstance(kind, type) and issubclass(kind, base)


@functools.cache
def find_operator(name: str, method: bool) -> object:
    """The host's function for an operator that the core lacks, or None."""
    package, _, member = name.partition("::")
    torch = loaded_torch()
    if package == "math" or torch is None:
        return getattr(math, member, None) if package == "math" else None
    from rushlight._standins import pytorch

    return pytorch.find_operator(package, member, method)


def native_array(array: Any) -> Any:
    """A copy of a NumPy array that is aligned and in the machine's byte order. Writes to it would be lost."""
    if array.dtype.char not in "?bBhilqefdFD":
        raise Unsupported(f"arrays of dtype {array.dtype} are not supported")
    copy = array.astype(array.dtype.char)
    copy.setflags(write=False)
    return copy
