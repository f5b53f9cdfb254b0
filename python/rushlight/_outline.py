"""What makes up a module or a plain object, for freezing and saving."""

from __future__ import annotations

import enum
import functools
import inspect
import sys
import types
from typing import Any

from rushlight._classify import loaded_torch
from rushlight._marks import mark_of
from rushlight._source.annotation_text import STATED_TYPES, attribute_types

_Member = tuple[str, str, "str | None"]


def exported_methods(cls: type) -> list[str]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return sorted(name for name, member in members.items() if mark_of(member) == "export")


def member_names(cls: type) -> list[str]:
    """Those of the class and its bases, apart from the standard library's and PyTorch's."""
    packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
    own = [base for base, package in zip(cls.__mro__, packages, strict=True) if not _is_given(package)]
    return sorted({name for base in own for name in vars(base) if isinstance(name, str)} - {"_abc_impl"})


def _is_given(package: str) -> bool:
    return package == "torch" or package in sys.stdlib_module_names


def outline_of(value: Any) -> tuple[str, bool, list[_Member], list[str]] | None:
    """Its class's name, whether it is a module, each member's (name, role, type), and its entry points.

    None for an object whose state is not simply its attributes.
    """
    cls, torch = type(value), loaded_torch()
    name = f"{cls.__module__}.{cls.__name__}"
    if torch is not None and isinstance(value, torch.nn.Module):
        forward = [] if cls.forward is torch.nn.Module.forward and "forward" not in vars(value) else ["forward"]
        # The attributes themselves are saved, so a loader must not look for a state of another form.
        exported = [method for method in exported_methods(cls) if method not in ("__getstate__", "__setstate__")]
        return name, True, module_members(value), list(dict.fromkeys(forward + exported))
    if isinstance(value, enum.Enum) or not _is_plain(cls):
        return None
    declared, _ = attribute_types(cls)
    slots = [slot for base in cls.__mro__ for slot, member in vars(base).items() if inspect.ismemberdescriptor(member)]
    names = [*getattr(value, "__dict__", ()), *(slot for slot in slots if slot != "__dict__" and hasattr(value, slot))]
    return name, False, [(member, "attribute", declared.get(member)) for member in names], []


def _is_plain(cls: Any) -> bool:
    if cls is types.SimpleNamespace or (cls.__module__, cls.__name__) == ("argparse", "Namespace"):
        return True
    if cls.__module__.startswith("torch._"):  # PyTorch's machinery is no part of a program's state
        return False
    own = [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in sys.stdlib_module_names]
    return bool(own) and cls.__new__ is object.__new__


@functools.cache
def _bookkeeping() -> frozenset[str]:
    return frozenset(vars(loaded_torch().nn.Module())) - {"training"} | {STATED_TYPES}


def module_members(module: Any) -> list[_Member]:
    cls, torch = type(module), loaded_torch()
    declared, final = attribute_types(cls)
    declared |= vars(module).get(STATED_TYPES, ())
    constants = {*final, *getattr(module, "__constants__", ())}
    layers = [base for base in cls.__mro__[:-1] if base is not torch.nn.Module]
    is_framework = all(base.__module__.startswith("torch.") for base in layers)
    roles = dict.fromkeys(module._parameters, "parameter") | dict.fromkeys(module._buffers, "buffer")
    for name, value in vars(module).items():
        is_setting = is_framework and name != "training" and not isinstance(value, torch.Tensor)
        roles[name] = "internal" if name in _bookkeeping() else "constant" if is_setting else "attribute"
    for name in sorted(constants):
        if roles.get(name, "attribute") == "attribute" and hasattr(module, name):
            roles[name] = "constant"
    roles |= dict.fromkeys(module._modules, "submodule")
    return [(name, role, declared.get(name)) for name, role in roles.items()]
