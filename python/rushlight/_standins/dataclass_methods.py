"""The methods that `dataclass` makes have no source, so they are written out again here."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
from typing import Any

from rushlight._source import finding
from rushlight._source.generated import define

_COMPARISONS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


def written_out(cls: type, name: str, member: Any) -> object:
    """None unless `dataclass` made this member of the class."""
    if not hasattr(cls, "__dataclass_fields__") or not isinstance(member, types.FunctionType):
        return None
    # The wrapper of __repr__ is the standard library's, and any other is the program's.
    inner = inspect.unwrap(member)
    if not isinstance(inner, types.FunctionType) or not _is_generated(inner):
        return None
    if "_rushlight_compiled" not in vars(inner):
        owner = next(owner for owner in cls.__mro__ if vars(owner).get(name) is member)
        if "__dataclass_fields__" not in vars(owner):
            return None
        vars(inner)["_rushlight_compiled"] = _write(owner, name, inner)
    return vars(inner)["_rushlight_compiled"] if inner is member or finding.is_standard_library(member) else None


def _is_generated(function: Any) -> bool:
    code = function.__code__
    return code.co_filename == "<string>" and getattr(code, "co_qualname", "__create_fn__").startswith("__create_fn__")


def _write(cls: Any, name: str, member: types.FunctionType) -> object:
    fields = dataclasses.fields(cls)
    if name == "__init__":
        return _initializer(cls, member)
    if name == "__eq__" and sys.version_info >= (3, 13):  # it no longer compares tuples
        answer = " and ".join(f"a.{field.name} == b.{field.name}" for field in fields if field.compare) or "True"
        return define(name, "a, b", [f"return a is b or (({answer}) if type(a) is type(b) else NotImplemented)"])
    if name in _COMPARISONS:
        mine, theirs = ("".join(f"{side}.{field.name}, " for field in fields if field.compare) for side in "ab")
        answer = f"({mine}) {_COMPARISONS[name]} ({theirs})"
        return define(name, "a, b", [f"return {answer} if type(a) is type(b) else NotImplemented"])
    if name == "__hash__":
        hashed = [field for field in fields if (field.compare if field.hash is None else field.hash)]
        return define(name, "self", [f"return hash(({''.join(f'self.{field.name}, ' for field in hashed)}))"])
    if name == "__repr__":
        shown = ", ".join(f"{field.name}={{self.{field.name}!r}}" for field in fields if field.repr)
        return define(name, "self", [f"return f'{{type(self).__qualname__}}({shown})'"])
    if name in ("__setattr__", "__delattr__"):
        parameters, verb = ("self, name, value", "assign to") if name == "__setattr__" else ("self, name", "delete")
        body = [
            f"if type(self) is cls or name in {tuple(field.name for field in fields)}:",
            f"    raise FrozenInstanceError(f'cannot {verb} field {{name!r}}')",
            f"object.{name}({parameters})",
        ]
        return define(name, parameters, body, {"cls": cls, "FrozenInstanceError": dataclasses.FrozenInstanceError})
    return None


def _initializer(cls: Any, original: types.FunctionType) -> object:
    code, missing = original.__code__, dataclasses.MISSING
    self, *names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    known: dict[str, Any] = {"_store": object.__setattr__}
    body, passed_on = [], []
    for name, field in cls.__dataclass_fields__.items():
        # `...` stands for an argument that was left to its factory.
        known[f"_default_{name}"] = field.default if field.default_factory is missing else ...
        known[f"_make_{name}"] = field.default_factory
        if field not in dataclasses.fields(cls):
            passed_on += [name] if name in names else []
            continue
        if field.default_factory is not missing:
            value = f"_make_{name}() if {name} is ... else {name}" if field.init else f"_make_{name}()"
        elif field.init or field.default is not missing:
            value = name if field.init else f"_default_{name}"
        else:
            continue
        frozen = cls.__dataclass_params__.frozen
        body.append(f"_store({self}, {name!r}, {value})" if frozen else f"{self}.{name} = {value}")
    if hasattr(cls, "__post_init__"):
        body.append(f"{self}.__post_init__({', '.join(passed_on)})")
    parameters = [
        self,
        *(name if known[f"_default_{name}"] is missing else f"{name}=_default_{name}" for name in names),
    ]
    if code.co_kwonlyargcount:
        parameters.insert(code.co_argcount, "*")
    return define("__init__", ", ".join(parameters), body, known)
