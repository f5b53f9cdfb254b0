"""Operators by name. A mapping takes and gives plain values; its views and its in-place form are derived.

A parameter that is annotated as a number or as `Ints` gets Python's own. `Size` and `Operand` may depend on the inputs.
"""

from __future__ import annotations

import enum
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from rushlight import _native
from rushlight._onnx.checks import fixed
from rushlight._onnx.memory import Container, Tensor, contents, hold
from rushlight._onnx.values import Refusal, TensorList, Value

_Function = TypeVar("_Function", bound=Callable[..., Any])
_KNOWN = re.compile(r"(int|float|bool|Ints)( \| None)?")
# ONNX has none of these notions.
_IGNORED = (
    "layout",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "requires_grad",
    "sparse_grad",
    "cudnn_enable",
    "cudnn_enabled",
)


class Memory(enum.Enum):
    NEW = enum.auto()
    VIEW = enum.auto()  # of the first argument
    MAYBE_VIEW = enum.auto()  # strides decide
    OWN = enum.auto()  # the mapping takes and gives tensors and containers as the program has them


@dataclass(frozen=True)
class Mapping:
    function: Callable[..., Any]
    signature: inspect.Signature
    memory: Memory
    takes_complex: bool


_MAPPINGS: dict[str, Mapping] = {}
_OVERLOADS: dict[str, list[tuple[Callable[..., bool], Mapping]]] = {}


def maps(names: str, memory: Memory = Memory.NEW, takes_complex: bool = False) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for name in names.split():
            _MAPPINGS[name] = Mapping(function, inspect.signature(function), memory, takes_complex)
        return function

    return register


def overloads(names: str, applies: Callable[..., bool]) -> Callable[[_Function], _Function]:
    """For the form of an operator that takes a container or a text."""

    def register(function: _Function) -> _Function:
        for name in names.split():
            mapping = Mapping(function, inspect.signature(function), Memory.OWN, False)
            _OVERLOADS.setdefault(name, []).append((applies, mapping))
        return function

    return register


def _known(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_known(item, name) for item in value]
    return fixed(value, f"ONNX has to know `{name}` when the file is written")


def _has_complex(value: Any) -> bool:
    return any(map(_has_complex, value)) if isinstance(value, list) else isinstance(value, Value) and value.is_complex


def _bind(mapping: Mapping, args: list[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
    kwargs = {name: value for name, value in kwargs.items() if name not in _IGNORED}
    if "device" not in mapping.signature.parameters and kwargs.pop("device", None) not in (None, "cpu"):
        raise Refusal("it names another device than the CPU")
    if mapping.memory is not Memory.OWN:
        args, kwargs = contents(args), contents(kwargs)
        if not mapping.takes_complex and _has_complex([*args, *kwargs.values()]):
            raise Refusal("it is given a complex tensor")
    try:
        bound = mapping.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise Refusal(f"this form of it is not supported ({error})") from None
    for name, value in bound.arguments.items():
        annotation = str(mapping.signature.parameters[name].annotation)
        if _KNOWN.fullmatch(annotation):
            bound.arguments[name] = _known(value, name)
        elif isinstance(value, TensorList) and "TensorList" not in annotation and annotation != "Any":
            raise Refusal("it is given a list whose length depends on the inputs")
    return bound


def _run(mapping: Mapping, args: list[Any], kwargs: dict[str, Any]) -> Any:
    bound = _bind(mapping, args, kwargs)
    result = mapping.function(*bound.args, **bound.kwargs)
    if mapping.memory is Memory.OWN:
        return result
    source = args[0] if args else None
    if mapping.memory is Memory.NEW or not isinstance(source, (Tensor, Container)):
        return hold(result)
    if isinstance(source, Container):
        return hold(result, frozenset().union(*(item.cell.roots for item in source.cell.read())))
    if mapping.memory is Memory.MAYBE_VIEW or isinstance(result, TensorList):
        is_converted = isinstance(result, Value) and result.dtype != source.value.dtype
        return hold(result, frozenset() if is_converted else source.cell.roots)

    def again(x: Value) -> Any:
        return mapping.function(x, *bound.args[1:], **bound.kwargs)

    def part(index: int) -> Tensor:
        return source.view(lambda x: again(x)[index], result[index])

    if isinstance(result, list):
        return hold([part(index) for index in range(len(result))])
    return source.view(again, result)


def apply(name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    for applies, mapping in _OVERLOADS.get(name, ()):
        if args and applies(*args):
            return _run(mapping, args, kwargs)
    if name in _MAPPINGS:
        return _run(_MAPPINGS[name], args, kwargs)
    plain = _native.out_of_place_name(name)
    if plain not in _MAPPINGS or not args or not isinstance(args[0], Tensor):
        raise Refusal("there is no mapping to ONNX for it")
    target, result = args[0], _run(_MAPPINGS[plain], args, kwargs)
    if _MAPPINGS[plain].memory is Memory.VIEW:
        target.become(result)
    elif result is not target:
        target.write(result.read())
    return target
