"""Frozen and loaded modules. Their state is in the core, and their weights are constants until Python asks for them."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._dynamo import call_untraced, is_in_dynamo
from rushlight._errors import Error
from rushlight._function import ScriptFunction
from rushlight._modules.base import join_torch
from rushlight._modules.proxy import ModuleProxy, Table
from rushlight._modules.scripted import LiveModule, shown
from rushlight._modules.tree import is_plain_module, replicate
from rushlight._object import ScriptObject

WEIGHTS = ("parameter", "buffer")
_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_DERIVED = ("_handle", "_methods", "_children", "_roles", "_dropped", "_entry_points", "_hook_tables")

_by_address: weakref.WeakValueDictionary[int, NativeModule] = weakref.WeakValueDictionary()


def wrap(handle: _native.Handle) -> Any:
    """One of the core's objects, as users see it."""
    if handle.name is not None:
        return ScriptFunction(handle)
    if not handle.is_module:
        return ScriptObject(handle)
    known = _by_address.get(handle.address)
    return NativeModule(handle, is_root=False) if known is None else known


class NativeModule(ModuleProxy):
    _roles: dict[str, str]
    _dropped: set[str]
    _entry_points: list[str]
    _is_root: bool
    _is_frozen: bool
    _stays_in_eval: bool
    _hook_tables: tuple[Any, ...]  # empty until torch has been imported

    def __init__(self, handle: _native.Handle, is_root: bool = True) -> None:
        super().__init__(handle)
        _, _, members, entry_points = handle.outline()
        hidden = {name for name, role, dropped in members if dropped and role != "internal"}
        vars(self).update(
            _roles={name: role for name, role, _ in members if role != "internal"},
            _dropped=hidden,
            _entry_points=entry_points,
            _is_root=is_root,
            _is_frozen=bool(hidden),  # even if it has been saved and loaded since
            _stays_in_eval=bool(hidden),
            _hook_tables=(),
        )
        _by_address[handle.address] = self
        if join_torch():
            self._add_bookkeeping()
            if any(name == "_non_persistent_buffers_set" for name, _, _ in members):
                self._non_persistent_buffers_set.update(handle.get("_non_persistent_buffers_set"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_in_dynamo():
            return call_untraced(self, args, kwargs)
        call = self._methods.get("__call__") or self._method("__call__")
        if call is None:
            raise Error(f"{self._handle.type_name} has no forward method")
        if any(self._hook_tables):
            from rushlight._modules.hooks import call_with_hooks

            return call_with_hooks(self, call, args, kwargs)
        return call._handle(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_hook_tables" not in vars(self):
            raise AttributeError(name)
        if not self._hook_tables and join_torch():
            self._add_bookkeeping()
            return getattr(self, name)
        if name in self._roles:
            self._check_kept(name)
            return self._member(name)
        if name == "training":
            return False
        if name in ("keys", "values", "items") and self.original_name == "ModuleDict":
            return getattr(self._modules, name)
        if self._is_frozen and name not in self._entry_points and not self._handle.has_property(name):
            raise AttributeError(f"this frozen module has no {name!r}: if the original has, name it in preserved_attrs")
        return self._method(name) or self._member(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._check_kept(name)
        torch, role = loaded_torch(), self._roles.get(name)
        if role is None and torch is not None and isinstance(value, (torch.nn.Parameter, torch.nn.Module)):
            role = "parameter" if isinstance(value, torch.Tensor) else "submodule"
        if role == "constant":
            raise AttributeError(f"{name!r} is a constant of {self.original_name}, so it cannot be set")
        if name == "training" and (self._stays_in_eval or role is None):
            return
        if role is not None:
            self._put(role, name, value)
        elif self._handle.has_property(name):
            self._handle.set(name, value)
        elif name in self._entry_points:
            raise AttributeError(f"the compiled method {name!r} cannot be replaced")
        else:
            vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        if name in self._roles or name not in vars(self):
            raise AttributeError(f"{name!r} cannot be removed from {self.original_name}")
        del vars(self)[name]

    def __dir__(self) -> list[str]:
        members = [name for name in self._roles if name not in self._dropped and not name[0].isdigit()]
        return sorted({*dir(type(self)), *vars(self), *members, *self._entry_points})

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._items()) if self._is_container() else int(self._special("__len__")())

    def __iter__(self) -> Iterator[Any]:
        if not self._is_container():
            return iter(list(self._special("__iter__")()))
        return iter(self._items() if self.original_name == "ModuleDict" else [*map(self.__getattr__, self._items())])

    def __contains__(self, item: Any) -> bool:
        if "__contains__" in self._entry_points and not self._is_container():
            return bool(self._special("__contains__")(item))
        return item in iter(self)

    def __getitem__(self, index: Any) -> Any:
        if not self._is_container():
            return self._special("__getitem__")(index)
        if isinstance(index, slice):
            kind = getattr(loaded_torch().nn, "ModuleList" if "forward" not in self._entry_points else "Sequential")
            return kind().extend([*map(self.__getattr__, self._items()[index])])
        if isinstance(index, str) and index not in self._items():
            raise KeyError(index)
        return self.__getattr__(index if isinstance(index, str) else self._items()[index])

    def __copy__(self) -> NativeModule:
        return self.__deepcopy__({id(weight): weight for weight in (*self.parameters(), *self.buffers())})

    def __deepcopy__(self, memo: dict[int, Any]) -> NativeModule:
        other = memo[id(self)] = NativeModule(_native.copy_state(self._handle))
        copies = dict(other._parts())
        for path, part in self._parts():
            copies[path]._restore(copy.deepcopy(part._python_state(), memo), copy.deepcopy(part._lent_weights(), memo))
        vars(other)["_is_root"] = True
        return other

    @property
    def original_name(self) -> str:
        return self._handle.type_name.rpartition(".")[2]

    def train(self, mode: bool = True) -> NativeModule:
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be a bool, not {type(mode).__name__}")
        if not self._stays_in_eval:
            self.training = mode
            for _, child in self._all_children():
                child.train(mode)
        return self

    def register_parameter(self, name: str, param: Any) -> None:
        self._put("parameter", name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        self._put("buffer", name, tensor)
        (self._non_persistent_buffers_set.discard if persistent else self._non_persistent_buffers_set.add)(name)

    def register_forward_hook(self, hook: Callable[..., Any], **options: Any) -> Any:
        return self._hooks_owner().register_forward_hook(self, hook, **options)

    def register_forward_pre_hook(self, hook: Callable[..., Any], **options: Any) -> Any:
        return self._hooks_owner().register_forward_pre_hook(self, hook, **options)

    @property
    def _parameters(self) -> Table:
        return self._table("parameter")

    @property
    def _buffers(self) -> Table:
        return self._table("buffer")

    @property
    def _modules(self) -> Table:
        return self._table("submodule")

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> NativeModule:
        from rushlight._modules.weights import convert_weights

        for _, child in self._all_children() if recurse else ():
            child._apply(fn)
        convert_weights(self._handle, {n: role for n, role in self._roles.items() if role in WEIGHTS}, fn, self._member)
        return self

    def _to_core(self) -> _native.Handle:
        # Compiled code that calls this module has to come back to Python for its hooks.
        if any(self._hook_tables[: len(_HOOK_TABLES)]) and _native.is_in_call():
            from rushlight._modules.hooks import Hooked

            return _native.adopt(Hooked(self), self._handle.optimize)
        return self._handle

    def _add_methods(self, methods: dict[str, Any]) -> None:
        raise Error("methods cannot be added to a frozen or loaded module: make it a submodule of one that has them")

    def _add_bookkeeping(self) -> None:
        module = loaded_torch().nn.modules.module
        fresh = vars(module.Module())
        for name in fresh.keys() - {"training", "_parameters", "_buffers", "_modules"}:
            vars(self).setdefault(name, fresh[name])
        shared = [getattr(module, f"_global{name}") for name in _HOOK_TABLES]
        vars(self)["_hook_tables"] = (*(vars(self)[name] for name in _HOOK_TABLES), *shared)

    def _check_takes_hooks(self) -> None:
        if not self._is_root:
            raise Error(
                f"a hook cannot be added to {self.original_name} inside a frozen or loaded module, whose code would not"
                " run it: add the hook to the whole module, or a forward hook before freezing"
            )
        if not join_torch():
            raise Error("hooks need PyTorch: import torch first")

    def _hooks_owner(self) -> Any:
        self._check_takes_hooks()
        return loaded_torch().nn.Module

    def _check_kept(self, name: str) -> None:
        # The module's @ignore methods run in Python during a call, and need the same members as compiled code.
        if name in self._dropped and not _native.is_in_call():
            raise AttributeError(f"freezing dropped {name!r}: to keep it, name it in preserved_attrs")

    def _table(self, role: str) -> Table:
        names = [name for name in self._names(role) if name not in self._dropped]
        return Table(names, self._member, functools.partial(self._put, role))

    def _names(self, role: str) -> list[str]:
        return [name for name, its_role in self._roles.items() if its_role == role]

    def _member(self, name: str) -> Any:
        role = self._roles.get(name)
        if role in WEIGHTS and loaded_torch() is not None:
            from rushlight._modules.weights import hand_out

            return hand_out(self._handle, name, role == "parameter")
        value = self._handle.get(name)
        if isinstance(value, (NativeModule, ScriptObject)) and value is not self._children.get(name):
            value._handle.optimize, value._handle.from_archive = self._handle.optimize, self._handle.from_archive
        if isinstance(value, NativeModule) and self._is_frozen:
            vars(value).update(_is_frozen=True, _stays_in_eval=self._stays_in_eval)
        if role == "submodule":
            value = self._children[name] = shown(value, self._handle.optimize)
        return value

    def _put(self, role: str, name: str, value: Any) -> None:
        self._check_kept(name)
        torch = loaded_torch()
        if role in WEIGHTS and torch is not None:
            if value is not None and not isinstance(value, torch.Tensor):
                raise TypeError(f"the {role} {name!r} takes a tensor or None, not {type(value).__name__}")
            _native.hold(self._handle, name, value)
        elif role == "submodule":
            if is_plain_module(value):
                value = LiveModule(replicate(value, {}, prepare=True), self._handle.optimize)
            if value is not None and not hasattr(value, "_to_core"):
                raise TypeError(f"the submodule {name!r} takes a module or None, not {type(value).__name__}")
            _native.hold(self._handle, name, value)
            self._children[name] = value
        else:
            self._handle.set(name, value)
        self._roles[name] = role

    def _is_container(self) -> bool:
        names = self._names("submodule")
        return self.original_name in _CONTAINERS or (bool(names) and all(name.isdigit() for name in names))

    def _items(self) -> list[str]:
        return self._names("submodule")

    def _special(self, name: str) -> ScriptFunction:
        if (method := self._method(name)) is None:
            raise TypeError(f"{self.original_name} has no {name}")
        return method

    def _all_children(self) -> list[tuple[str, Any]]:
        """Includes the children that freezing has dropped, which compiled code still uses."""
        return [(name, child) for name in self._names("submodule") if (child := self._member(name)) is not None]

    def _parts(self, path: str = "") -> Iterator[tuple[str, NativeModule]]:
        yield path, self
        for name, child in self._all_children():
            if isinstance(child, NativeModule):
                yield from child._parts(f"{path}.{name}".lstrip("."))

    def _python_state(self) -> dict[str, Any]:
        """The attributes that exist only on this wrapper, and not in the core."""
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    def _lent_weights(self) -> dict[str, Any]:
        names = [name for name, role in self._roles.items() if role in WEIGHTS and loaded_torch() is not None]
        peeked = {name: _native.peek(self._handle, name) for name in names}
        return {name: weight for name, (weight, is_lent, _) in peeked.items() if is_lent and weight is not None}

    def _restore(self, state: dict[str, Any], weights: dict[str, Any]) -> None:
        vars(self).update(state)
        if join_torch():
            self._add_bookkeeping()
        for name, weight in weights.items():
            if name in self._roles:
                _native.hold(self._handle, name, weight)
