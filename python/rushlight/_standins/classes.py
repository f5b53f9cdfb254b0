"""How compiled code makes the instances of Python's classes, and what it finds in those classes."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import sys
import types
import typing
from typing import Any

from rushlight._source import finding
from rushlight._standins import dataclass_methods, enums, inspections, library, subclasses

_ALLOCATORS = (object.__new__, dict.__new__, list.__new__, collections.OrderedDict.__new__)


def allocate(cls: Any) -> object:
    """An instance on which __init__ has not run, or None if making one takes more than that."""
    torch = sys.modules.get("torch")
    if cls is types.SimpleNamespace:
        return cls()
    if cls.__new__ not in _ALLOCATORS or type(cls).__call__ is not type.__call__ or inspect.isabstract(cls):
        return None
    if constructor_of(cls) is not None or (torch is not None and issubclass(cls, torch.optim.Optimizer)):
        return None
    if torch is not None and issubclass(cls, torch.nn.Module):
        from rushlight._standins.modules import allocate_layer

        return allocate_layer(cls)
    return cls.__new__(cls)


def constructor_of(cls: type) -> object:
    """What is called in place of the class, or None."""
    if issubclass(cls, enum.Enum):
        return enums.lookup_function(cls)
    if cls.__module__.partition(".")[0] == "torch":
        from rushlight._standins.pytorch import CONSTRUCTORS

        return CONSTRUCTORS.get(cls)
    return library.CONSTRUCTORS.get(cls)


def special_method(cls: type, name: str, member: Any) -> object:
    """What serves for a member such as __eq__. None if that does no more than the core does for any object."""
    torch = sys.modules.get("torch")
    if member is vars(object).get(name) or (torch and name == "__delattr__" and member is torch.nn.Module.__delattr__):
        return None
    if member is vars(type).get(name):
        return None
    if issubclass(cls, (int, float, str)) and inspect.ismethoddescriptor(member) and hasattr(member, "__objclass__"):
        if subclasses.changes_meaning(cls):
            return member
        if not issubclass(cls, enum.Enum):
            return None
    if issubclass(cls, (enum.Enum, enum.EnumMeta)):
        return enums.special_method(cls, name, member)
    if isinstance(member, (staticmethod, classmethod)):
        return _unbound(member)
    return dataclass_methods.written_out(cls, name, member) or member


def class_subscript(cls: type) -> object:
    """What `cls[item]` calls, if that is up to __class_getitem__."""
    member = inspect.getattr_static(cls, "__class_getitem__", None)
    if member is vars(typing.Generic)["__class_getitem__"]:
        return inspections.with_type_arguments
    return member.__func__ if isinstance(member, classmethod) else None


def find_inherited(cls: type, base: type, name: str) -> object:
    """What `super().name` gives, as a function that takes `self`. A name may end in ".getter", for other members."""
    name, _, wants_value = name.partition(".")
    later = cls.__mro__[cls.__mro__.index(base) + 1 :]
    owner = next((owner for owner in later if name in vars(owner)), None)
    if owner is None:
        return None
    member = vars(owner)[name]
    if name == "__new__" and "_fields" in vars(owner):
        return _new_tuple
    if isinstance(member, (staticmethod, classmethod)):
        return _unbound(member)
    if isinstance(member, property):
        return member.fget if wants_value else None
    if wants_value:
        return types.MethodType(_first, member) if member is not None else lambda _: None
    return (dataclass_methods.written_out(owner, name, member) or member) if callable(member) else None


def _unbound(member: Any) -> object:
    return types.MethodType(_call_static if isinstance(member, staticmethod) else _call_on_class, member.__func__)


def _call_static(function: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _call_on_class(function: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(self if isinstance(self, type) else type(self), *args, **kwargs)


def _first(value: Any, _: Any) -> Any:
    return value


def _new_tuple(_: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    return library.named_tuple(cls, *args, **kwargs)


def make_tuple(cls: Any, iterable: Any) -> Any:
    return library.named_tuple(cls, *iterable)


def own_new(cls: Any) -> object:
    """The __new__ that the user has given a named tuple's class, or None."""
    owner = next(owner for owner in cls.__mro__ if "__new__" in vars(owner))
    return cls.__new__ if "_fields" not in vars(owner) and isinstance(cls.__new__, types.FunctionType) else None


def tuple_method(cls: type, name: str) -> object:
    """A method that the user has given a named tuple's class, or None."""
    member = inspect.getattr_static(cls, name, None)
    return member if isinstance(member, types.FunctionType) and not finding.is_standard_library(member) else None


def attribute_reader(reader: types.FunctionType, descriptor: object, name: str) -> object:
    """What to call with the object in place of a __getattr__ or a __get__. None if Python may just run it."""
    if isinstance(descriptor, functools.cached_property):
        return types.MethodType(_read_cached_property, name)
    is_pytorchs_descriptor = descriptor is not None and finding.package_of(reader) == "torch"
    if finding.is_standard_library(reader) or (finding.is_framework_code(reader) and not is_pytorchs_descriptor):
        return None
    return types.MethodType(_read_missing, name) if descriptor is None else types.MethodType(_read, descriptor)


def _read_missing(name: str, owner: Any) -> object:
    return owner.__getattr__(name)


def _read(descriptor: Any, owner: object) -> object:
    return descriptor.__get__(owner, type(owner))


def _read_cached_property(name: str, owner: object) -> object:
    value = getattr(type(owner), name).func(owner)
    object.__setattr__(owner, name, value)
    return value


def write_own_way(name: str, owner: Any, value: object) -> None:
    """For a class that has its own __setattr__."""
    owner.__setattr__(name, value)


def descriptor_writer(descriptor: object, name: str) -> object:
    """What to call with the object and a value, for a member that is a property, or has a __set__."""
    if isinstance(descriptor, property):
        return descriptor.fset or types.MethodType(_refuse_write, name)
    return types.MethodType(_write, descriptor)


def _write(descriptor: Any, owner: object, value: object) -> None:
    descriptor.__set__(owner, value)


def _refuse_write(name: str, owner: object, _: object) -> None:
    raise AttributeError(f"property {name!r} of {type(owner).__name__!r} object has no setter")
