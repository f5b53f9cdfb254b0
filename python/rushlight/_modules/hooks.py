"""The hooks of frozen and loaded modules. Python runs those that are added later, around the compiled call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight._classify import loaded_torch
from rushlight._marks import ignore


class _Calling:
    """The `self` for nn.Module._call_impl. Its `forward` is the compiled call, which includes compiled hooks."""

    def __init__(self, module: Any, call: Callable[..., Any]) -> None:
        def of_module(hook: Callable[..., Any]) -> Callable[..., Any]:
            return lambda _, *rest: hook(module, *rest)

        self._module = module
        self.forward = self._slow_forward = call
        self._forward_hooks = {key: of_module(hook) for key, hook in module._forward_hooks.items()}
        self._forward_pre_hooks = {key: of_module(hook) for key, hook in module._forward_pre_hooks.items()}
        self._get_backward_pre_hooks = lambda: [*map(of_module, module._get_backward_pre_hooks())]
        self._get_backward_hooks = lambda: [[*map(of_module, hooks)] for hooks in module._get_backward_hooks()]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def call_with_hooks(module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return loaded_torch().nn.Module._call_impl(_Calling(module, call), *args, **kwargs)


class Hooked:
    """A frozen or loaded module with hooks, as other compiled code sees it: calling it goes through Python."""

    _module: Any

    def __init__(self, module: Any) -> None:
        vars(self)["_module"] = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)

    __setattr__._rushlight_may_wait = True  # type: ignore[attr-defined]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._module(*args, **kwargs)

    ignore(__call__)
