"""Scripted modules."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import Callable, ItemsView, Iterator, ValuesView
from typing import Any

from rushlight import _native
from rushlight._classify import classify
from rushlight._dynamo import call_untraced, is_in_dynamo
from rushlight._errors import Error
from rushlight._marks import ignore, mark_of
from rushlight._modules.base import ScriptModule, add_methods
from rushlight._modules.proxy import ModuleProxy, Table
from rushlight._modules.tree import deep_copy, is_plain_module, replicate
from rushlight._source import finding

__all__ = ["LiveModule", "ScriptModule", "shown"]

_CHANGES_CHILDREN = ("append", "clear", "extend", "insert", "pop", "update")

_by_module: weakref.WeakValueDictionary[int, LiveModule] = weakref.WeakValueDictionary()


def shown(value: Any, optimize: bool) -> Any:
    """Wraps plain modules as LiveModules, in an attribute's value or the result of a method such as `values`."""
    if is_plain_module(value):
        known = _by_module.get(id(value))
        return LiveModule(value, optimize) if known is None else known
    if isinstance(value, types.MethodType) and isinstance(value.__func__, types.FunctionType):
        return functools.wraps(value)(lambda *args, **kwargs: shown(value(*args, **kwargs), optimize))
    if isinstance(value, ItemsView):
        return [(key, shown(item, optimize)) for key, item in value]
    return [shown(item, optimize) for item in value] if isinstance(value, ValuesView) else value


def _left_to_python(hook: Callable[..., Any], optimize: bool) -> Any:
    def forward_hook(module: Any, *rest: Any) -> Any:
        return hook(shown(module, optimize), *rest)

    vars(forward_hook)["late_hook"] = hook
    return ignore(forward_hook)


def _is_traced(cls: type) -> bool:
    methods = [member for member in vars(cls).values() if isinstance(member, types.FunctionType)]
    return any(str(method.__module__).startswith("rushlight._tracing") for method in methods)


def _is_programs(method: types.FunctionType) -> bool:
    """It may be under one of PyTorch's decorators that compiled code has its own form of, such as `no_grad`."""
    inner = inspect.unwrap(method)
    is_decorated = inner is not method and isinstance(inner, types.FunctionType) and classify(method)[0] == "bound"
    return not finding.is_framework_code(inner if is_decorated else method)


def _delegated(name: str) -> Any:
    """Forwards one of nn.Module's methods to the wrapped module, whose class may override it."""

    def method(self: LiveModule, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._module, name)(*args, **kwargs)
        return self if result is self._module else result

    method.__name__ = name
    return method


class LiveModule(ModuleProxy):
    """A scripted nn.Module. Its state stays in Python, and compiled code reads it on every call."""

    _module: Any
    _is_inside_trace = False

    def __init__(self, module: Any, optimize: bool) -> None:
        super().__init__(_native.adopt(module, optimize))
        vars(self)["_module"] = module
        _by_module[id(module)] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_in_dynamo():
            return call_untraced(self, args, kwargs)
        return self._handle(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if "_module" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        if name in self._module._modules:
            return self._child(name)
        if name in _CHANGES_CHILDREN and type(self._module).__module__ == "torch.nn.modules.container":
            self._check_replaceable(None)
        member = inspect.getattr_static(self._module, name, None)
        if isinstance(member, types.FunctionType) and name not in vars(self._module):
            # The framework's other methods, such as reset_parameters, are for Python.
            compiles = name == "forward" or mark_of(member) == "export" or _is_programs(member)
            if (compiles or hasattr(member, "_rushlight_compiled")) and (method := self._method(name)):
                return functools.update_wrapper(method, types.MethodType(member, self._module), updated=())
        return shown(getattr(self._module, name), self._handle.optimize)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._module._modules or self._is_fixed_by_trace(name, value):
            self._check_replaceable(name)
        setattr(self._module, name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._module._modules:
            self._check_replaceable(name)
        delattr(self._module, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(type(self)), *dir(self._module)})

    def __bool__(self) -> bool:
        return bool(self._module)

    def __len__(self) -> int:
        return len(self._module)

    def __iter__(self) -> Iterator[Any]:
        return iter([self._kept(item) for item in self._module])

    def __getitem__(self, index: Any) -> Any:
        return self._kept(self._module[index])

    def __contains__(self, item: Any) -> bool:
        return item in self._module or (isinstance(item, LiveModule) and item._module in self._module)

    def __copy__(self) -> LiveModule:
        return self._over(replicate(self._module, {}))

    def __deepcopy__(self, memo: dict[int, Any]) -> LiveModule:
        return self._over(deep_copy(self._module, memo))

    @property
    def original_name(self) -> str:
        return type(self._module).__name__

    def register_forward_hook(self, hook: Callable[..., Any], **options: Any) -> Any:
        return self._module.register_forward_hook(self._late(hook), **options)

    def register_forward_pre_hook(self, hook: Callable[..., Any], **options: Any) -> Any:
        return self._module.register_forward_pre_hook(self._late(hook), **options)

    def _add_methods(self, methods: dict[str, Any]) -> None:
        add_methods(self._module, methods)
        LiveModule.__init__(self, self._module, self._handle.optimize)

    train = _delegated("train")
    state_dict = _delegated("state_dict")
    load_state_dict = _delegated("load_state_dict")
    get_extra_state = _delegated("get_extra_state")
    set_extra_state = _delegated("set_extra_state")
    register_buffer = _delegated("register_buffer")
    register_parameter = _delegated("register_parameter")
    _apply = _delegated("_apply")
    _load_from_state_dict = _delegated("_load_from_state_dict")
    _register_load_state_dict_pre_hook = _delegated("_register_load_state_dict_pre_hook")

    @property
    def _modules(self) -> Table:
        return Table(self._module._modules, self._child, self._put_child)

    def _put_child(self, name: str, child: Any) -> None:
        if name in self._module._modules or type(self._module).__module__ == "torch.nn.modules.container":
            self._check_replaceable(name)
        self._module._modules[name] = child

    def _holds_trace(self) -> bool:
        return self._is_inside_trace or _is_traced(type(self._module))

    def _is_fixed_by_trace(self, name: str, value: Any) -> bool:
        """Whether the trace has the attribute built in with no guard, and so would miss this change."""
        before = inspect.getattr_static(self._module, name, None)
        is_layer = type(self._module).__module__.startswith("torch.nn.modules.")
        return inspect.isfunction(before) or (is_layer and type(before) in (int, str, tuple) and before != value)

    def _check_replaceable(self, name: str | None) -> None:
        """Raises if the submodule was inlined into a trace. A compiled one stayed a call, and can be replaced."""
        child = self._module._modules.get(name)
        if self._holds_trace() and (child is None or is_plain_module(child)):
            raise Error(
                f"{self.original_name} cannot be changed in this way, since its trace would not follow:"
                " change the original and trace it again, or use script"
            )

    def _child(self, name: str) -> Any:
        module = self._module._modules[name]
        child = self._children[name] = shown(module, self._handle.optimize)
        if child is not module and self._holds_trace():
            vars(child)["_is_inside_trace"] = True
        return child

    def _check_takes_hooks(self) -> None:
        if self._is_inside_trace:
            raise Error(
                f"a hook cannot be added to {self.original_name} inside a traced module, whose trace would not run it:"
                " add the hook to the whole module, or use script"
            )

    def _late(self, hook: Callable[..., Any]) -> Any:
        self._check_takes_hooks()
        return _left_to_python(hook, self._handle.optimize)

    def _kept(self, item: Any) -> Any:
        name = next((name for name, child in self._module._modules.items() if child is item), None)
        return shown(item, self._handle.optimize) if name is None else self._child(name)

    def _over(self, module: Any) -> LiveModule:
        if _is_traced(type(self._module)) and hasattr(self._module, "_share_traces"):
            self._module._share_traces(module)
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        LiveModule.__init__(other, module, self._handle.optimize)
        return other
