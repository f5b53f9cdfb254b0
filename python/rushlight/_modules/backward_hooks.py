"""Finds the backward hooks that freezing or saving would drop."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from rushlight._classify import loaded_torch
from rushlight._errors import Error
from rushlight._modules.native import NativeModule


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
    for path, part in module.named_modules():
        is_native = isinstance(part, NativeModule)
        # A frozen copy of a frozen or loaded module has its hooks too.
        if (saving or not is_native) and (part._backward_hooks or part._backward_pre_hooks):
            yield path or "the module"
        # A frozen weight takes no gradient. Look only at lent weights, since reading any other would lend it.
        weights = {} if not saving else part._lent_weights() if is_native else part._parameters
        for name, weight in weights.items():
            if weight is not None and (weight._backward_hooks or weight._post_accumulate_grad_hooks):
                yield f"{path}.{name}".lstrip(".")
