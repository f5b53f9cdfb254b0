"""What is compiled in place of the methods of nn.Module and its containers, which lean on the standard library."""

from __future__ import annotations

import types
import warnings
from typing import Any

import torch
from torch import nn

GLOBAL_HOOKS = (
    nn.modules.module._global_forward_pre_hooks,
    nn.modules.module._global_forward_hooks,
    nn.modules.module._global_backward_pre_hooks,
    nn.modules.module._global_backward_hooks,
)

_ALWAYS_CALLED = nn.modules.module._global_forward_hooks_always_called

_STATELESS_FAMILIES = [
    "activation",
    "channelshuffle",
    "distance",
    "dropout",
    "flatten",
    "fold",
    "loss",
    "padding",
    "pixelshuffle",
    "pooling",
    "upsampling",
]


def allocate_layer(cls: Any) -> object:
    """For a layer that `forward` makes as it goes: `nn.Softmax(dim=1)(x)`. Python makes those with parameters."""
    for base in cls.__mro__:
        family = base.__module__.removeprefix("torch.nn.modules.")
        is_stateless = family in _STATELESS_FAMILIES and base not in (nn.PReLU, nn.MultiheadAttention)
        is_given = base.__module__.partition(".")[0] in ("torch", "rushlight")
        if is_given and not is_stateless and base not in (nn.Module, nn.Identity):
            return None
    if cls.__setattr__ is not nn.Module.__setattr__ or isinstance(cls.__getattribute__, types.FunctionType):
        return None
    layer = object.__new__(cls)
    nn.Module.__init__(layer)
    return layer


def initialize(self: Any) -> None:
    """allocate_layer has run nn.Module's own."""


def has_backward_hooks(module: Any) -> bool:
    own = vars(module)
    return bool(own.get("_backward_hooks") or own.get("_backward_pre_hooks") or any(GLOBAL_HOOKS[2:]))


def _call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Live code leaves such a call to Python, so this is reached only where the module has been frozen or saved.
    has_hooks = module._backward_hooks or module._backward_pre_hooks or GLOBAL_HOOKS[2] or GLOBAL_HOOKS[3]
    if has_hooks and torch.is_grad_enabled():
        raise RuntimeError("a module with backward hooks has been frozen or saved, so it runs only with gradients off")
    if module._forward_hooks_always_called or _ALWAYS_CALLED:
        return _call_come_what_may(module, args, kwargs)
    for key, hook in {**GLOBAL_HOOKS[0], **module._forward_pre_hooks}.items():
        args, kwargs = _before(module, key, hook, args, kwargs)
    result = module.forward(*args, **kwargs)
    for key, hook in {**GLOBAL_HOOKS[1], **module._forward_hooks}.items():
        result = _after(module, key, hook, args, kwargs, result)
    return result


def _call_come_what_may(module: Any, args: Any, kwargs: Any) -> Any:
    """Apart from the plain call, since TorchScript has no `try`."""
    result, waiting = None, {**GLOBAL_HOOKS[1], **module._forward_hooks}
    try:
        for key, hook in {**GLOBAL_HOOKS[0], **module._forward_pre_hooks}.items():
            args, kwargs = _before(module, key, hook, args, kwargs)
        result = module.forward(*args, **kwargs)
        for key in list(waiting):
            result = _after(module, key, waiting.pop(key), args, kwargs, result)
    except Exception:
        for key, hook in waiting.items():
            if key in module._forward_hooks_always_called or key in _ALWAYS_CALLED:
                try:
                    result = _after(module, key, hook, args, kwargs, result)
                except Exception as error:
                    warnings.warn(f"a hook with always_call raised too, which is ignored: {error}", stacklevel=2)
        raise
    return result


def _before(module: Any, key: int, hook: Any, args: Any, kwargs: Any) -> Any:
    if key in module._forward_pre_hooks_with_kwargs:
        args, kwargs = hook(module, args, kwargs) or (args, kwargs)
    elif (changed := hook(module, args)) is not None:
        args = changed if isinstance(changed, tuple) else (changed,)
    return args, kwargs


def _after(module: Any, key: int, hook: Any, args: Any, kwargs: Any, result: Any) -> Any:
    named = key in module._forward_hooks_with_kwargs or key in nn.modules.module._global_forward_hooks_with_kwargs
    changed = hook(module, args, kwargs, result) if named else hook(module, args, result)
    return result if changed is None else changed


class _Slice:
    """Some of the modules of a ModuleList, since making a real one takes Python. To `isinstance` it is one."""

    _rushlight_stand_in = True

    def __init__(self, modules: list[Any]) -> None:
        self.parts = modules

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return nn.ModuleList

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "parts":
            raise AttributeError(name)
        return getattr(self._for_python(), name)

    def __getitem__(self, index: Any) -> Any:
        return type(self)(self.parts[index]) if isinstance(index, slice) else self.parts[index]

    def __add__(self, other: Any) -> Any:
        return type(self)([*self.parts, *other])

    def __iter__(self) -> Any:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)

    def children(self) -> Any:
        return iter([module for _, module in _distinct([("", module) for module in self.parts])])

    def _for_python(self) -> Any:
        return nn.ModuleList(self.parts)


class _SequentialSlice(_Slice):
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return nn.Sequential

    def __call__(self, value: Any) -> Any:
        for module in self.parts:
            value = module(value)
        return value

    def forward(self, value: Any) -> Any:
        return self(value)

    def _for_python(self) -> Any:
        return nn.Sequential(*self.parts)


def _items(container: Any) -> Any:
    return iter(container._modules.values())


def _item(kind: Any, container: Any, index: Any) -> Any:
    found = list(container._modules.values())[index]
    return kind(found) if isinstance(index, slice) else found


def _listed_parameters(parameters: Any) -> Any:
    return [getattr(parameters, str(index)) for index in range(parameters._size)]


def _distinct(pairs: Any) -> Any:
    seen: set[Any] = set()
    return [(name, value) for name, value in pairs if _is_new(value, seen)]


def _is_new(value: Any, seen: Any) -> bool:
    """`seen` is None where duplicates are kept."""
    if value is None or seen is None:
        return value is not None
    count = len(seen)
    seen.add(value)
    return len(seen) > count


def _joined(prefix: str, name: str) -> str:
    return prefix + "." + name if prefix else name


def _push_children(pending: list[Any], path: str, module: Any) -> None:
    if module._modules:
        pending.extend([(_joined(path, name), child) for name, child in module._modules.items()][::-1])


def _named_children(self: Any) -> Any:
    return iter(_distinct(self._modules.items()))


# The walks are lazy, since `next(self.parameters())` is the usual way to a model's device. Each step of a generator is
# costly, so there is just one, and plain functions do its work.


def _next_module(pending: list[Any], seen: Any, last: Any) -> Any:
    if last is not None:
        _push_children(pending, last[0], last[1])
    while pending:
        pair = pending.pop()
        if _is_new(pair[1], seen):
            return pair
    return None


def _walk(pending: list[Any], seen: Any, pair: Any) -> Any:
    while (pair := _next_module(pending, seen, pair)) is not None:
        yield pair


def _named_modules(self: Any, *, prefix: str = "", remove_duplicate: bool = True) -> Any:
    return _walk([(prefix, self)], set() if remove_duplicate else None, None)


def _weights_of_next(pending: list[Any], seen: Any, recurse: bool, are_buffers: bool) -> Any:
    """Those of the next module that has any."""
    found: list[Any] = []
    while pending and not found:
        path, module = pending.pop()
        if _is_new(module, seen):
            for name in module._buffers if are_buffers else module._parameters:
                weight = getattr(module, name)
                if _is_new(weight, seen):
                    found.append((_joined(path, name), weight))
            if recurse:
                _push_children(pending, path, module)
    return found


def _named_weights(pending: list[Any], seen: Any, recurse: bool, are_buffers: bool) -> Any:
    while pending:
        for pair in _weights_of_next(pending, seen, recurse, are_buffers):  # noqa: UP028
            yield pair


def _named_parameters(self: Any, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True) -> Any:
    return _named_weights([(prefix, self)], set() if remove_duplicate else None, recurse, False)


def _named_buffers(self: Any, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True) -> Any:
    return _named_weights([(prefix, self)], set() if remove_duplicate else None, recurse, True)


def _member_at(self: Any, target: str) -> Any:
    for name in target.split(".") if target else ():
        self = getattr(self, name)
    return self


def _registered_member(self: Any, name: str) -> Any:
    if name in self._parameters or name in self._buffers:
        return self._parameters[name] if name in self._parameters else self._buffers[name]
    if name in self._modules:
        return self._modules[name]
    raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")


def _register_buffer(self: Any, name: str, tensor: Any, persistent: bool = True) -> None:
    if name not in self._buffers and hasattr(self, name):
        raise KeyError(f"attribute '{name}' already exists")
    self._buffers[name] = tensor
    if persistent:
        self._non_persistent_buffers_set.discard(name)
    else:
        self._non_persistent_buffers_set.add(name)


def _train(self: Any, mode: bool = True) -> Any:
    self.training = mode
    for child in self.children():
        child.train(mode)
    return self


def _set_requires_grad(self: Any, requires_grad: bool = True) -> Any:
    for parameter in self.parameters():
        parameter.requires_grad_(requires_grad)
    return self


def _apply(self: Any, fn: Any) -> Any:
    for child in self.children():
        child.apply(fn)
    fn(self)
    return self


# PyTorch's own code for parametrizations raises when it is scripted.
def read_parametrized(name: str, module: Any) -> Any:
    return module.parametrizations[name]()


def _parametrize(self: Any) -> Any:
    values = [self.original] if self.is_tensor else [getattr(self, f"original{i}") for i in range(self.ntensors)]
    for step in self:
        values = [step(*values)]
    return values[0]


REPLACEMENTS: dict[Any, Any] = {
    nn.Module.__call__: _call_module,
    nn.Module.__getattr__: _registered_member,
    nn.Module.__init__: initialize,
    nn.Module._get_name: lambda self: type(self).__name__,
    nn.Module.apply: _apply,
    nn.Module.buffers: lambda self, recurse=True: (value for _, value in self.named_buffers(recurse=recurse)),
    nn.Module.children: lambda self: iter([child for _, child in self.named_children()]),
    nn.Module.eval: lambda self: self.train(False),
    nn.Module.get_buffer: _member_at,
    nn.Module.get_parameter: _member_at,
    nn.Module.get_submodule: _member_at,
    nn.Module.modules: lambda self, **options: (module for _, module in self.named_modules(**options)),
    nn.Module.named_buffers: _named_buffers,
    nn.Module.named_children: _named_children,
    nn.Module.named_modules: _named_modules,
    nn.Module.named_parameters: _named_parameters,
    nn.Module.parameters: lambda self, recurse=True: (p for _, p in self.named_parameters(recurse=recurse)),
    nn.Module.register_buffer: _register_buffer,
    nn.Module.requires_grad_: _set_requires_grad,
    nn.Module.train: _train,
    nn.ModuleList.__getitem__: lambda self, index: _item(_Slice, self, index),
    nn.ModuleList.__iter__: _items,
    nn.ParameterDict.items: lambda self: iter([(key, self[key]) for key in self._keys]),
    nn.ParameterDict.values: lambda self: iter([self[key] for key in self._keys]),
    nn.ParameterList.__getitem__: lambda self, index: _listed_parameters(self)[index],
    nn.ParameterList.__iter__: _listed_parameters,
    nn.utils.parametrize.ParametrizationList.forward: _parametrize,
    nn.Sequential.__getitem__: lambda self, index: _item(_SequentialSlice, self, index),
    nn.Sequential.__iter__: _items,
}
