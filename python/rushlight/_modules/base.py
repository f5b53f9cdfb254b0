"""ScriptModule, which is an nn.Module as soon as the program has imported torch."""

from __future__ import annotations

import functools
import math
import sys
import textwrap
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._function import Graph, Savable, ScriptFunction
from rushlight._marks import ENABLED, export
from rushlight._source.annotation_text import STATED_TYPES, is_attribute, stated_types
from rushlight._source.generated import define_all

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _WithoutTorch:
    """The base that nn.Module replaces."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # isinstance reads __class__ when the real type does not match, and checks again only if that is a different
        # class. So return a subclass, which is an nn.Module now that the bases have changed.
        cls = type(self)
        return type(cls.__name__, (cls,), {}) if join_torch() else cls

    def __repr__(self: Any) -> str:
        return f"{self._get_name()}({self.extra_repr()})"

    def eval(self: Any) -> Any:
        return self.train(False)


def join_torch() -> bool:
    """Makes every ScriptModule an nn.Module, even those that exist already. False if torch has not been imported."""
    module = getattr(getattr(loaded_torch(), "nn", None), "Module", None)
    if module is not None and _WithoutTorch in ScriptModule.__bases__:
        ScriptModule.__bases__ = (Savable, module)
    return module is not None


def script_method(fn: _Function) -> _Function:
    """Marks a method of a ScriptModule's subclass to run compiled."""
    vars(fn)["_rushlight_script_method"] = True
    return export(fn)


def add_methods(module: Any, methods: dict[str, Any]) -> None:
    """Adds methods to this module alone, by giving it a class of its own."""
    cls = type(module)
    own = type(cls.__name__, (cls,), {"__module__": cls.__module__, "__slots__": (), **methods})
    object.__setattr__(module, "__class__", own)


def _compile_on_access(module: Any, name: str) -> Any:
    """A __getattribute__ that compiles script methods on access, so the class keeps plain functions for the core."""
    found = object.__getattribute__(module, name)
    if ENABLED and isinstance(found, types.MethodType) and hasattr(found.__func__, "_rushlight_script_method"):
        return functools.update_wrapper(ScriptFunction(_native.adopt(found, True), found), found, updated=())
    return found


vars(_compile_on_access)["_rushlight_reads_plainly"] = True


class ScriptModule(Savable, _WithoutTorch):
    """A compiled module. Its methods and attributes are those of the module that it was made from.

    A subclass is an ordinary module whose `@script_method`s run compiled.
    """

    __module__ = "rushlight"

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        join_torch()
        return object.__new__(cls)

    def __init_subclass__(cls) -> None:
        join_torch()
        for name, member in list(vars(cls).items()):
            if type(member).__name__ == "ScriptMethodStub":  # from torch.jit.script_method
                setattr(cls, name, script_method(member.original_method))
        if any(hasattr(member, "_rushlight_script_method") for member in vars(cls).values()):
            cls.__getattribute__ = _compile_on_access  # type: ignore[method-assign]

    if TYPE_CHECKING:  # otherwise it is nn.Module's, or a subclass's

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def __getattr__(self, name: str) -> Any:
        # Not a method of the class, because the core must treat a subclass's instance as a plain module.
        if name == "_to_core":
            return lambda: _native.adopt(self, True)
        if not join_torch():
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return loaded_torch().nn.Module.__getattr__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if is_attribute(value):
            vars(self)[name] = value
            vars(self)[STATED_TYPES] = (*vars(self).get(STATED_TYPES, ()), *stated_types(self))
            value = value.value
        super().__setattr__(name, value)

    __setattr__._rushlight_may_wait = True  # type: ignore[attr-defined]

    def define(self, src: str) -> None:
        """Adds the methods in a source string. They may use `torch`, `Tensor`, `math` and the caller's names."""
        caller, torch = sys._getframe(1), loaded_torch()
        usual = {"torch": torch, "Tensor": getattr(torch, "Tensor", None), "math": math}
        functions = define_all(textwrap.dedent(src), usual | caller.f_globals | dict(caller.f_locals))
        for function in functions.values():
            _native.adopt(function, True).prepare()
        self._add_methods({name: script_method(function) for name, function in functions.items()})

    def _add_methods(self, methods: dict[str, Any]) -> None:
        add_methods(self, methods)

    @property
    def original_name(self) -> str:
        """The name of the class that it was made from."""
        return type(self).__name__

    @property
    def graph(self) -> Graph:
        """The IR of `forward`."""
        graph: Graph = self.forward.graph
        return graph

    inlined_graph = graph

    @property
    def code(self) -> str:
        """The IR of `forward`, as Python source."""
        code: str = self.forward.code
        return code
