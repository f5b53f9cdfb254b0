"""What is compiled in place of the machinery of `enum`."""

from __future__ import annotations

import enum
import functools
import gc
import types
from typing import Any

from rushlight._source import finding
from rushlight._source.generated import define


def _members(cls: Any) -> Any:
    return [cls._member_map_[name] for name in cls._member_names_]


_OF_CLASS = {
    "__contains__": lambda cls, member: isinstance(member, cls) or member in [own._value_ for own in _members(cls)],
    "__getitem__": lambda cls, name: cls._member_map_[name],
    "__iter__": lambda cls: iter(_members(cls)),
    "__len__": lambda cls: len(cls._member_names_),
    "__reversed__": lambda cls: reversed(_members(cls)),
}


def special_method(cls: Any, name: str, member: Any) -> object:
    """For an enum's members, or with its metaclass, for the enum itself."""
    in_python = isinstance(member, types.FunctionType)
    if in_python and not finding.is_standard_library(member):
        return member
    if issubclass(cls, type):
        return _OF_CLASS.get(name)
    if name in ("__str__", "__repr__", "__format__") and not issubclass(cls, enum.Flag):
        return _text_function(cls, name)
    return member if in_python and member is not vars(enum.Enum).get("__hash__") else None


@functools.lru_cache(maxsize=256)
def _text_function(cls: Any, name: str) -> object:
    """How members are shown differs between versions of Python, so Python is asked."""
    show: Any = {"__str__": str, "__repr__": repr, "__format__": _formatted_as}[name]
    table = {member.name: show(member) for member in cls}
    if name == "__format__":
        return define(name, "self, spec", ["return format(table[self._name_], spec)"], {"table": table})
    return define(name, "self", ["return table[self._name_]"], {"table": table})


def _formatted_as(member: Any) -> object:
    is_number = issubclass(type(member), (int, float))
    return member.value if is_number and format(member) == format(member.value) else format(member)


@functools.lru_cache(maxsize=256)
def lookup_function(cls: Any) -> object:
    """What `Color(1)` does. None for flags, which make members as they go."""
    if issubclass(cls, enum.Flag):
        return None
    own_missing = not finding.is_standard_library(cls._missing_.__func__)
    body = [
        "for member in members:",
        "    if member is value or member._value_ == value:",
        "        return member",
        *(["if (member := cls._missing_(value)) is not None:", "    return member"] if own_missing else []),
        f"raise ValueError(repr(value) + {' is not a valid ' + cls.__qualname__!r})",
    ]
    return define("lookup", "value", body, {"cls": cls, "members": tuple(cls)})


def _forget_classes(phase: str, info: dict[str, int]) -> None:
    """The caches hold their enums, so a full collection empties them."""
    if phase == "start" and info["generation"] == 2:
        _text_function.cache_clear()
        lookup_function.cache_clear()


gc.callbacks.append(_forget_classes)
