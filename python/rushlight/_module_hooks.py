"""The hooks of frozen and loaded modules. Python runs those that are added later, around the compiled call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from rushlight._classify import loaded_torch
from rushlight._errors import Error
from rushlight._marks import ignore


def refuse_backward_hooks(module: Any, saving: bool) -> None:
    """Raises if freezing or saving would drop a hook that takes part in a backward pass."""
    if loaded_torch() is None or not hasattr(module, "named_modules"):
        return
    # A file may have a name that is not UTF-8. Python cannot reach such a member, nor walk past it to add a hook.
    with contextlib.suppress(AttributeError):
        for name in _hooked_parts(module, saving):
            action = "saving" if saving else "freezing"
            raise Error(f"{name} has a backward hook, which {action} cannot keep: remove the hook first")


def _hooked_parts(module: Any, saving: bool) -> Iterator[str]:
    from rushlight._module_native import NativeModule

    for path, part in module.named_modules():
        is_native = isinstance(part, NativeModule)
        # A frozen copy of a frozen or loaded module has its hooks too.
        if (saving or not is_native) and (part._backward_hooks or part._backward_pre_hooks):
            yield path or "the module"
        # A frozen weight takes no gradient. Reading one that Python does not have yet would hand it out.
        weights = {} if not saving else part._lent_weights() if is_native else part._parameters
        for name, weight in weights.items():
            if weight is not None and (weight._backward_hooks or weight._post_accumulate_grad_hooks):
                yield f"{path}.{name}".lstrip(".")


class _Calling:
    """The module as nn.Module's own call is to see it: its `forward` includes the hooks that were compiled."""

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
    """Such a module as other compiled code sees it."""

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
