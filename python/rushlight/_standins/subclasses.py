"""Subclasses of Python's built-in types, whose instances keep their class and their overrides.

Such an instance is an object like any other. What it inherits is written in C, so a function that works on it as on
the built-in type is compiled in its place: `dict.__len__` is `lambda self: len(builtin(self))`.
"""

from __future__ import annotations

import collections
import functools
import types
import typing
from typing import Any

from rushlight._source import finding
from rushlight._source.generated import define, primitive

builtin = primitive("builtin")

_PLAIN_VALUES: Any = (
    (int, int.__int__),
    (float, float.__float__),
    (str, str.__str__),
    (tuple, lambda value: tuple(tuple.__iter__(value))),
)
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_SIGNS |= {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_READS = {
    "__contains__": ("self, item", "return item in builtin(self)"),
    "__getitem__": ("self, key", "return builtin(self)[key]"),
    "__iter__": ("self", "return iter(builtin(self))"),
    "__len__": ("self", "return len(builtin(self))"),
    "__reversed__": ("self", "return reversed(builtin(self))"),
    **{f"__{name}__": ("a, b", f"return builtin(a) {sign} builtin(b)") for name, sign in _COMPARISONS.items()},
}
_WRITES = {
    "__delitem__": ("self, key", "del builtin(self)[key]"),
    "__setitem__": ("self, key, value", "builtin(self)[key] = value"),
}
_OF_IMMUTABLES = {
    **_READS,
    **{f"__{name}__": ("a, b", f"return builtin(a) {sign} builtin(b)") for name, sign in _SIGNS.items()},
    **{f"__r{name}__": ("a, b", f"return builtin(b) {sign} builtin(a)") for name, sign in _SIGNS.items()},
    **{f"__{name}__": ("a", f"return {name}(builtin(a))") for name in ("abs", "bool", "float", "hash", "int")},
    "__index__": ("a", "return builtin(a)"),
    "__invert__": ("a", "return ~builtin(a)"),
    "__neg__": ("a", "return -builtin(a)"),
}
_PASSED_OVER = {*_OF_IMMUTABLES, "__round__", *(f"__i{name}__" for name in _SIGNS)}
# The core asks a named tuple's class for any other.
_PASSED_OVER_FOR_TUPLES = {"__bool__", "__contains__", "__eq__", "__getitem__", "__hash__", "__iter__", "__len__"}
_PASSED_OVER_FOR_TUPLES |= {"__ne__", "__radd__"}
_DICT_ITEM = ("self, key", "return self.__missing__(key) if lacks(self, key) else builtin(self)[key]")
_ANY = "self, /, *args, **kwargs"
# Only methods that call no other, since a subclass may have overridden that one.
_SPECIAL_METHODS: dict[type, dict[str, tuple[str, str]]] = {
    **dict.fromkeys((int, float, tuple), _OF_IMMUTABLES),
    str: _OF_IMMUTABLES | {"__str__": ("a", "return builtin(a)")},
    list: _READS | _WRITES | {"__init__": ("self, items=(), /", "builtin(self)[:] = list(items)")},
    collections.OrderedDict: _READS | _WRITES | {"__init__": (_ANY, "set_each(self, dict(*args, **kwargs))")},
    **dict.fromkeys((set, frozenset), _READS),
    dict: _READS | _WRITES | {"__getitem__": _DICT_ITEM, "__init__": (_ANY, "builtin(self).update(*args, **kwargs)")},
}
_METHODS: dict[type, set[str]] = {
    tuple: {"count", "index"},
    list: {"append", "clear", "copy", "count", "extend", "index", "insert", "pop", "remove", "reverse", "sort"},
    dict: {"clear", "get", "items", "keys", "pop", "popitem", "setdefault", "update", "values"},
    collections.OrderedDict: {"items", "keys", "move_to_end", "values"},
    set: {"add", "clear", "discard", "pop", "remove", "update"},
    str: {"endswith", "find", "format", "join", "lower", "replace", "split", "startswith", "strip", "upper"},
}


def builtin_of(value: Any) -> Any:
    """The plain value of a number, a string or a tuple, or the options of a union. None for anything else."""
    if typing.get_origin(value) in (typing.Union, types.UnionType):
        return typing.get_args(value)
    if type(value).__module__ == "numpy" and value.dtype.kind == "u":
        return value.item()
    return next((convert(value) for kind, convert in _PLAIN_VALUES if isinstance(value, kind)), None)


def changes_meaning(cls: type) -> bool:
    """Whether a subclass of int, float, str or tuple has a special method that the core would pass over."""
    names = _PASSED_OVER_FOR_TUPLES if issubclass(cls, tuple) else _PASSED_OVER
    return any(
        name in names and isinstance(member, types.FunctionType) and not finding.is_standard_library(member)
        for base in cls.__mro__
        for name, member in vars(base).items()
    )


def _lacks(mapping: Any, key: Any) -> bool:
    return key not in builtin(mapping) and hasattr(type(mapping), "__missing__")


def _set_each(mapping: Any, items: Any) -> None:
    for key, value in items.items():
        mapping[key] = value


def fill(instance: Any, items: Any) -> None:
    """Gives a new instance the items that compiled code has kept for it, past any method of its class."""
    if isinstance(instance, list):
        list.extend(instance, items)
        return
    base: Any = collections.OrderedDict if isinstance(instance, collections.OrderedDict) else dict
    for key, value in items.items():
        base.__setitem__(instance, key, value)


def _inherited(owner: type, name: str) -> Any:
    """The cache must not hold a class of the user's."""
    return _defined(owner, name) if owner in _SPECIAL_METHODS else None


@functools.cache
def _defined(owner: type, name: str) -> Any:
    if name in _METHODS.get(owner, ()):
        parameters, line = _ANY, f"return builtin(self).{name}(*args, **kwargs)"
    elif name in _SPECIAL_METHODS.get(owner, ()):
        parameters, line = _SPECIAL_METHODS[owner][name]
    else:
        return None
    return define(name, parameters, [line], {"builtin": builtin, "lacks": _lacks, "set_each": _set_each})


def stand_in(value: Any) -> tuple[Any, ...] | None:
    """For a method of a built-in type: a function, and the instance if it is bound to one."""
    if isinstance(value, (types.WrapperDescriptorType, types.MethodDescriptorType)):
        function = _inherited(value.__objclass__, value.__name__)
        return None if function is None else (function,)
    if not isinstance(value, (types.BuiltinMethodType, types.MethodWrapperType)):
        return None
    instance, name = value.__self__, value.__name__
    owner = next((base for base in type(instance).__mro__ if name in vars(base)), None)
    function = None if owner is None else _inherited(owner, name)
    return None if function is None else (function, instance)
