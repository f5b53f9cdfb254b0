"""What scripted, frozen and loaded modules have in common: each stands for a value that compiled code works on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._function import MethodOwner, Writers
from rushlight._modules.base import ScriptModule


class Table(MutableMapping[str, Any]):
    """A module's `_parameters`, `_buffers` or `_modules`. A value is fetched only when it is asked for."""

    def __init__(self, names: Iterable[str], get: Callable[[str], Any], put: Callable[[str, Any], None]) -> None:
        self._names, self._get, self._put = dict.fromkeys(names), get, put

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._get(name)

    def __setitem__(self, name: str, value: Any) -> None:
        self._put(name, value)
        self._names[name] = None

    def __delitem__(self, name: str) -> None:
        raise TypeError(f"{name!r} cannot be removed, since compiled code may use it")

    def copy(self) -> dict[str, Any]:
        return dict(self)


def _adding_hook(name: str) -> Any:
    def register(self: ModuleProxy, hook: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._check_takes_hooks()
        return getattr(loaded_torch().nn.Module, name)(self, hook, *args, **kwargs)

    register.__name__ = name
    return register


class ModuleProxy(MethodOwner, ScriptModule):
    _children: dict[str, Any]  # keeps each child the same object from one access to the next

    def __init__(self, handle: _native.Handle) -> None:
        vars(self).update(_handle=handle, _methods={}, _children={})

    @property
    def forward(self) -> Any:
        """Overrides nn.Module.forward, which would hide the compiled one."""
        return self.__getattr__("forward")

    register_backward_hook = _adding_hook("register_backward_hook")
    register_full_backward_hook = _adding_hook("register_full_backward_hook")
    register_full_backward_pre_hook = _adding_hook("register_full_backward_pre_hook")

    def extra_repr(self) -> str:
        return f"original_name={self.original_name}"

    def __reduce_ex__(self, protocol: object) -> Any:
        return Writers.reduce_module(self)

    def _check_takes_hooks(self) -> None:
        """Raises if a hook added to this module would never run."""
        raise NotImplementedError

    def _get_name(self) -> str:
        return "ScriptModule"
