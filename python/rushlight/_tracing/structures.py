"""Nested values: tuples, lists, dicts, slices and records such as dataclasses."""

from __future__ import annotations

import argparse
import copy
import dataclasses
import enum
import operator
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributions import Distribution, Transform

_NAMES = {int: "int", float: "float", bool: "bool", str: "str", type(None): "NoneType"}
_NAMES |= {torch.dtype: "dtype", torch.device: "Device"}
_KNOWN = (torch.Tensor, int, float, str, enum.Enum)


def is_record(value: object) -> bool:
    """Whether it is a plain bag of attributes: a dataclass, a namespace, or a distribution or its transform."""
    cls = type(value)
    if issubclass(cls, (dict, torch.nn.Module)):
        return False
    if issubclass(cls, (Distribution, Transform)):
        return True
    return dataclasses.is_dataclass(cls) or cls in (types.SimpleNamespace, argparse.Namespace)


def is_opaque(value: object) -> bool:
    """Whether it is an instance of a class of the program's or a library's, and none that a trace takes apart."""
    package = type(value).__module__.partition(".")[0]
    if package in ("torch", "numpy") or package in sys.stdlib_module_names or isinstance(value, _KNOWN):
        return False
    return not callable(value) and parts_of(value) is None


def parts_of(value: Any) -> dict[Any, Any] | None:
    """Each part by its index, key or name. None for a leaf."""
    cls = type(value)
    if cls in _NAMES or cls is torch.Tensor:
        return None
    if issubclass(cls, (tuple, list)):
        return dict(enumerate(value))
    if issubclass(cls, dict):
        return dict(value.items())
    if cls is slice:
        return {"start": value.start, "stop": value.stop, "step": value.step}
    if not is_record(value):
        return None
    if isinstance(value, Transform) and isinstance(vars(value).get("_inv"), weakref.ref):
        return {**vars(value), "_inv": None}  # it makes its inverse again when that is gone
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    declared = {field.name: getattr(value, field.name) for field in fields if hasattr(value, field.name)}
    return declared | getattr(value, "__dict__", {})


def fill(value: Any, parts: dict[Any, Any]) -> None:
    """Makes these the parts of a list, a dict or a record."""
    if isinstance(value, list):
        value[:] = parts.values()
        return
    before = parts_of(value) or {}
    if isinstance(value, dict):
        if list(before) != list(parts):
            value.clear()
        for key, part in parts.items():
            value[key] = part
        return
    for name in before.keys() - parts.keys():
        object.__delattr__(value, name)
    for name, part in parts.items():
        object.__setattr__(value, name, part)


def rebuilt(value: Any, parts: dict[Any, Any]) -> Any:
    """A value of the same class with other parts."""
    cls = type(value)
    if cls is slice:
        return slice(*parts.values())
    if issubclass(cls, tuple):
        return cls._make(parts.values()) if hasattr(cls, "_make") else cls(list(parts.values()))
    if cls is dict:
        return parts
    other = copy.copy(value)
    fill(other, parts)
    return other


def same_parts(a: dict[Any, Any], b: dict[Any, Any]) -> bool:
    has_same_keys = len(a) == len(b) and all(
        x is y or (hash(x) == hash(y) and x == y) for x, y in zip(a, b, strict=True)
    )
    return has_same_keys and all(map(operator.is_, a.values(), b.values()))


def mapped(change: Callable[[Any], Any], value: Any, copying: bool = False) -> Any:
    """Applies `change` to each leaf and key. Unless `copying`, a container in which nothing changes is reused."""
    parts = parts_of(value)
    if parts is None:
        return change(value)
    changed = {change(key): mapped(change, part, copying) for key, part in parts.items()}
    if not copying and same_parts(parts, changed) and all(a is b for a, b in zip(parts, changed, strict=True)):
        return value
    return rebuilt(value, changed)


def walk(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """The value and everything in it."""
    seen = set() if seen is None else seen
    parts = parts_of(value)
    if parts is None or id(value) not in seen:
        yield value
    if parts is not None and id(value) not in seen:
        seen.add(id(value))
        for part in parts.values():
            yield from walk(part, seen)


def objects_in(value: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """As `walk`, but skips numbers, strings and other scalars, of which a table may have millions."""
    seen = set() if seen is None else seen
    if type(value) in _NAMES or id(value) in seen:
        return
    yield value
    if type(value) in (list, dict) and _NAMES.keys() >= set(
        map(type, value.values() if type(value) is dict else value)
    ):
        return
    if (parts := parts_of(value)) is not None:
        seen.add(id(value))
        for part in parts.values():
            yield from objects_in(part, seen)


def tensors_in(value: Any) -> list[Any]:
    return [part for part in objects_in(value) if isinstance(part, torch.Tensor)]


def annotation_of(value: Any) -> str:
    """Its type, as the core reads it."""
    if isinstance(value, torch.Tensor):
        return "Tensor"
    if isinstance(value, torch.Size):
        return "Tuple[int, ...]"
    if isinstance(value, tuple):
        items = [annotation_of(item) for item in value]
        if hasattr(value, "_fields"):
            fields = ", ".join(f"{name!r}: {item}" for name, item in zip(value._fields, items, strict=True))
            return f"NamedTuple[{type(value).__name__!r}, {{{fields}}}]"
        return f"Tuple[{', '.join(items) or '()'}]"
    if isinstance(value, list):
        return f"List[{_union_of(value, 'Tensor')}]"
    if isinstance(value, dict):
        return f"Dict[{_union_of(value, 'str')}, {_union_of(value.values(), 'Tensor')}]"
    return _NAMES.get(type(value), "Any")


def _union_of(values: Any, if_empty: str) -> str:
    options = list(dict.fromkeys(map(annotation_of, values))) or [if_empty]
    return options[0] if len(options) == 1 else f"Union[{', '.join(options)}]"
