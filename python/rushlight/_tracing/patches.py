"""Intercepts what torch's modes do not report.

The patches are in place while any thread traces, and do nothing in a thread that does not.
"""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.utils import stateless
from torch.utils import checkpoint

from rushlight import _native
from rushlight._classify import operator_of
from rushlight._function import ScriptFunction
from rushlight._modules.native import NativeModule
from rushlight._modules.scripted import LiveModule
from rushlight._script import script
from rushlight._standins import pytorch, transformer
from rushlight._standins.autocast import AUTOCAST_DEVICES
from rushlight._tracing import current, numbers, sites, structures
from rushlight._tracing.grad_modes import is_grad_manager
from rushlight._tracing.program import Kind

_FOLLOWED_MATH = ("sqrt", "log", "log2", "log10", "exp", "pow", "sin", "cos", "tan", "tanh", "fabs")
_TABLES = ("_parameters", "_buffers", "_modules")
_MISSING = object()


@contextlib.contextmanager
def _stepping_aside() -> Iterator[None]:
    """Pauses tracing for the tracer's own code. Inside a patch, the function mode is still on and must be disabled."""
    with current.paused(), torch._C.DisableTorchFunction():
        yield


def _read_attribute(original: Any, module: Any, name: str) -> Any:
    own = object.__getattribute__(module, "__dict__")
    value = own.get(name, _MISSING)
    if value is _MISSING and not hasattr(type(module), name):
        tables = (table for table in map(own.get, _TABLES) if isinstance(table, dict) and name in table)
        value = next((table[name] for table in tables), _MISSING)
    if value is _MISSING or isinstance(getattr(type(module), name, None), property):
        return original(module, name)
    by_library = sites.is_library(next(sites.frames()))
    tracer = current.tracer()
    with _stepping_aside():
        return tracer.attributes.read(module, name, value, by_library)


def _store_attribute(original: Any, module: Any, name: str, value: Any) -> None:
    tracer = current.tracer()
    if hasattr(getattr(type(module), name, None), "__set__"):
        original(module, name, value)
        return
    with _stepping_aside():
        original(module, name, tracer.attributes.store(module, name, value))


def _make_module(original: Any, module: Any, *args: Any, **kwargs: Any) -> None:
    current.tracer().attributes.note_temporary(module)
    original(module, *args, **kwargs)


def _call_module(original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer = current.tracer()
    outer = tracer.scope
    tracer.scope = tracer.attributes.path_of(module) or outer
    with _stepping_aside():
        tracer.attributes.note_call(module)
    try:
        return original(module, *args, **kwargs)
    finally:
        tracer.scope = outer


def _call_compiled(original: Any, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer = current.tracer()
    with _stepping_aside():
        return tracer.calls.record(callee, functools.partial(original, callee), args, kwargs)


def _read_compiled(original: Any, module: Any, name: str) -> Any:
    tracer = current.tracer()
    with _stepping_aside():
        value = original(module, name)
        return value if name.startswith("_") else tracer.attributes.read_compiled(module, name, value)


def _store_compiled(original: Any, module: Any, name: str, value: Any) -> None:
    if not name.startswith("_"):
        current.tracer().refuse(f"it sets {name} of a compiled module")
    with _stepping_aside():
        original(module, name, structures.mapped(numbers.plain, value))


def _function_member(original: Any, cls: Any, name: str) -> Any:
    """Intercepts Function.apply. It is in C++ and may be bound already, but it looks up `forward` on each call."""
    member, tracer = original(cls, name), current.tracer()
    if name != "forward":
        return member

    @functools.wraps(member)
    def forward(*args: Any, **kwargs: Any) -> Any:
        if current.tracer() is not tracer or torch._C._is_fwd_grad_enabled():  # not under apply
            return member(*args, **kwargs)
        count = 1 if args and isinstance(args[0], torch.autograd.function.FunctionCtx) else 0
        with _stepping_aside():
            return tracer.calls.record(cls.apply, functools.partial(member, *args[:count]), args[count:], kwargs)

    return forward


def _skip_checkpoint(original: Any, function: Any, keeps_random_state: bool, *args: Any) -> Any:
    return function(*args)


def _make_parameter(original: Any, cls: type, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    tracer = current.tracer()
    with _stepping_aside():
        parameter = original(cls, data, *args, **kwargs)
        if data is not None and tracer.known_node(data) is not None:
            tracer.track(parameter, tracer.detached(tracer.node_of(data)))
    return parameter


def _is_grad_enabled(original: Any) -> Any:
    tracer, enabled = current.tracer(), original()
    if tracer.operators.grad_modes.forced is None and not is_grad_manager(next(sites.frames())):
        with _stepping_aside():
            tracer.guard(tracer.query("aten::is_grad_enabled"), enabled)
    return enabled


def _is_autocast_enabled(original: Any, *device: Any) -> Any:
    """Guards on the caller's autocast. Each block asks too, as it is entered."""
    tracer, enabled, frame = current.tracer(), original(*device), next(sites.frames())
    if tracer.operators.autocast.is_decided(device[0] if device else "cuda"):
        return enabled
    if not sites.is_library(frame) or frame.f_globals.get("__name__") == "torch.amp.autocast_mode":
        with _stepping_aside():
            tracer.guard(tracer.query("aten::is_autocast_enabled", *map(tracer.constant, device)), enabled)
    return enabled


def _autocast_dtype(original: Any, device_type: str) -> Any:
    tracer, dtype = current.tracer(), original(device_type)
    if device_type in AUTOCAST_DEVICES and not tracer.operators.autocast.is_decided(device_type):
        with _stepping_aside():
            tracer.guard_equal(tracer.query("aten::get_autocast_dtype", tracer.constant(device_type)), dtype)
    return dtype


def _default_dtype(original: Any) -> Any:
    tracer, dtype = current.tracer(), original()
    with _stepping_aside():
        probe = tracer.query("aten::empty", tracer.node_of([0]))
        tracer.guard_equal(tracer.query("dtype", probe, kind=Kind.GET), dtype)
    return dtype


def _current_gpu(original: Any) -> Any:
    index = original()
    if not sites.is_library(next(sites.frames())):
        _guard_current_gpu(index)
    return index


def _switch_gpu(original: Any, index: Any) -> Any:
    """A trace does not change the current GPU, so that must be the one that is asked for."""
    tracer = current.tracer()
    if numbers.is_number(index):
        tracer.guard_equal(tracer.node_of(index), index.value)
        index = index.value
    before = original(index)
    if index >= 0 and index != before:
        tracer.refuse("it changes the current GPU")
    elif index >= 0:
        _guard_current_gpu(index)
    return before


def _guard_current_gpu(index: int) -> None:
    tracer = current.tracer()
    with _stepping_aside():
        probe = tracer.query("cuda", tracer.query("aten::empty", tracer.node_of([0])), kind=Kind.METHOD)
        tracer.guard_equal(tracer.query("get_device", probe, kind=Kind.METHOD), index)


def _change_setting(original: Any, *args: Any, **kwargs: Any) -> Any:
    current.tracer().refuse(f"it calls {original.__name__}")
    return original(*args, **kwargs)


def _compute(original: Any, *operands: Any) -> Any:
    return numbers.compute(f"math::{original.__name__}", original, *operands)


def _encode(
    original: Any, encoder: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Any:
    """TransformerEncoder zeroes padded positions in inference, but not under a function mode. This restores that."""
    with _stepping_aside():
        infers = script(transformer.is_inference)
    return transformer.encode(encoder, src, mask, src_key_padding_mask, is_causal, infers)


def _expected_state_size(original: Any, layer: Any, input: Any, batch_sizes: Any) -> Any:
    """A recurrent layer takes `int` of a packed sequence's batch size, which would pin it."""
    if batch_sizes is not None:
        input = types.SimpleNamespace(size=lambda dim: batch_sizes[0].item())
    return original(layer, input, None)


def _functional_call(
    original: Any, module: Any, tensors: Any, args: Any = None, kwargs: Any = None, **options: Any
) -> Any:
    """PyTorch's refuses to be traced. The trace sees which tensors are used, so it need not repeat the swap."""
    tracer = current.tracer()
    with _stepping_aside():
        # The tracer must meet the modules and their weights before the swap.
        for part in module.modules():
            tracer.attributes.note_call(part)
        for tensor in structures.tensors_in(tensors):
            tracer.node_of(tensor)
    start, passed = len(tracer.nodes), len(tracer.calls.passed)
    with stateless._reparametrize_module(module, tensors, **options):
        result = module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    is_unswapped = any(node.kind in (Kind.SET, Kind.CALL) and not node.is_query for node in tracer.nodes[start:])
    if is_unswapped or len(tracer.calls.passed) > passed:
        tracer.refuse("under functional_call it calls compiled code or an autograd.Function, or sets an attribute")
    return result


def _is_tracing(original: Any) -> bool:
    return True


_HANDLERS: list[tuple[Any, str, Callable[..., Any]]] = [
    (nn.Module, "__getattribute__", _read_attribute),
    (nn.Module, "__setattr__", _store_attribute),
    (nn.Module, "__init__", _make_module),
    (nn.Module, "_call_impl", _call_module),
    (ScriptFunction, "__call__", _call_compiled),
    *((cls, "__call__", _call_compiled) for cls in (LiveModule, NativeModule)),
    *((cls, "__getattr__", _read_compiled) for cls in (LiveModule, NativeModule, torch.jit.RecursiveScriptModule)),
    *((cls, "__setattr__", _store_compiled) for cls in (LiveModule, NativeModule, torch.jit.RecursiveScriptModule)),
    (_native.Handle, "__call__", _call_compiled),
    (torch._C.ScriptFunction, "__call__", _call_compiled),
    (torch._C.ScriptMethod, "__call__", _call_compiled),
    (torch.autograd.function.FunctionMeta, "__getattribute__", _function_member),
    (checkpoint.CheckpointFunction, "apply", _skip_checkpoint),
    (nn.Parameter, "__new__", _make_parameter),
    (nn.TransformerEncoder, "forward", _encode),
    (nn.RNNBase, "get_expected_hidden_size", _expected_state_size),
    (nn.LSTM, "get_expected_cell_size", _expected_state_size),
    (stateless, "_functional_call", _functional_call),
    (torch._C, "_is_tracing", _is_tracing),
    (torch, "is_grad_enabled", _is_grad_enabled),
    (torch, "is_autocast_enabled", _is_autocast_enabled),
    (torch, "get_autocast_dtype", _autocast_dtype),
    (torch, "get_default_dtype", _default_dtype),
    *((torch, name, _change_setting) for name in ("manual_seed", "seed", "set_rng_state", "set_default_dtype")),
    *((torch.random, name, _change_setting) for name in ("manual_seed", "seed", "set_rng_state")),
    *(
        (torch.cuda, name, _change_setting)
        for name in ("manual_seed", "manual_seed_all", "set_rng_state", "set_device")
    ),
    (torch.cuda, "current_device", _current_gpu),
    (torch.cuda, "_exchange_device", _switch_gpu),
    *((math, name, _compute) for name in _FOLLOWED_MATH),
]


_patches: list[Any] = []  # never freed, since the operator table identifies them by id


def _patch_for(original: Any, handler: Callable[..., Any]) -> Any:
    for known in _patches:
        if known.__wrapped__ == original:
            return known

    @functools.wraps(original)
    def patch(*args: Any, **kwargs: Any) -> Any:
        if current.tracer() is None:
            return original(*args, **kwargs)
        return handler(original, *args, **kwargs)

    # Code that is compiled during a trace must see the original, and so must the guards of other traces.
    vars(patch)["_rushlight_patches"] = original
    if operator := operator_of(original):
        pytorch.OPERATORS[id(original)] = pytorch.OPERATORS[id(patch)] = operator[0]
    else:
        vars(patch)["_rushlight_compiled"] = original
    _patches.append(patch)
    return patch


_lock = threading.Lock()
_users = 0
_replaced: list[tuple[Any, str, Any]] = []


@contextlib.contextmanager
def installed() -> Iterator[None]:
    global _users
    try:
        with _lock:
            _users += 1
            for owner, name, handler in _HANDLERS if _users == 1 else ():
                patch = _patch_for(getattr(owner, name), handler)
                _replaced.append((owner, name, vars(owner).get(name, _MISSING)))
                setattr(owner, name, patch)
        yield
    finally:
        with _lock:
            _users -= 1
            while _users == 0 and _replaced:
                owner, name, original = _replaced.pop()
                if original is _MISSING:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
