"""What we know of PyTorch's own Python. Imported only by programs that have imported torch."""

from __future__ import annotations

import inspect
import types
import typing
import warnings
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import nn

from rushlight._standins import (
    autocast,
    autograd,
    graphs,
    inspections,
    modules,
    profiler,
    recurrent,
    torch_state,
    transformer,
)
from rushlight._standins.training_in_python import is_readable

DTYPE_CODES = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.qint8: 12,
    torch.quint8: 13,
    torch.qint32: 14,
    torch.bfloat16: 15,
    torch.quint4x2: 16,
}

BUFFER_HOOKS = nn.modules.module._global_buffer_registration_hooks
GLOBAL_HOOKS = modules.GLOBAL_HOOKS
has_backward_hooks = modules.has_backward_hooks

# By id, since not every callable can be hashed.
OPERATORS = {
    id(function): name
    for function, name in (
        (torch.Tensor, "aten::Tensor"),
        (torch.Size, "aten::Size"),
        (torch.device, "aten::device"),
        (is_readable, "prim::IsReadable"),
        (torch.dtype, "aten::dtype"),
        (torch.from_numpy, "aten::as_tensor"),
        (torch.finfo, "aten::finfo"),
        (torch.iinfo, "aten::iinfo"),
        (torch._C._infer_size, "aten::broadcast_shapes"),
        (torch._is_all_true, "aten::all"),
        (torch._is_any_true, "aten::any"),
        (torch.autograd.backward, "aten::backward"),
        (torch.autograd.grad, "aten::grad"),
        (torch.no_grad, "aten::no_grad"),
        (torch.enable_grad, "aten::enable_grad"),
        (torch.inference_mode, "aten::inference_mode"),
        (torch.set_grad_enabled, "aten::set_grad_enabled"),
        (torch.is_grad_enabled, "aten::is_grad_enabled"),
        (torch.cuda.is_available, "prim::has_gpu"),
        (autocast.swap, "prim::SwapAutocast"),
        (inspect.unwrap(torch.manual_seed), "aten::manual_seed"),
        (torch.Generator.manual_seed, "aten::manual_seed"),
        (torch.jit.fork, "prim::fork"),
        (torch.jit.wait, "prim::wait"),
        (torch.jit.annotate, "prim::annotate"),
        (typing.cast, "prim::unchecked_cast"),
        (torch.jit.isinstance, "prim::isinstance"),
        (torch.jit.is_scripting, "prim::is_scripting"),
        (torch.jit.is_tracing, "prim::is_tracing"),
        (torch.overrides.has_torch_function, "prim::has_torch_function"),
        (torch.overrides.has_torch_function_unary, "prim::has_torch_function"),
        (torch.overrides.has_torch_function_variadic, "prim::has_torch_function"),
        (warnings.warn, "aten::warn"),
    )
}


# The functions below are compiled in place of PyTorch's, which lean on the standard library.


def _repeater(count: int) -> Callable[[Any], Any]:
    return lambda value: tuple(value) if isinstance(value, (list, tuple)) else (value,) * count


def _assert(condition: Any, message: Any) -> None:
    assert condition, message


def _do_nothing(*args: Any) -> None:
    pass


def _run_wrapped(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    return wrapper.module(*args, **kwargs)


def stand_in(value: Any) -> tuple[Any, ...] | None:
    """A function, and the arguments that go before those of a call."""
    if parts := graphs.stand_in(value) or torch_state.stand_in(value):
        return parts
    if isinstance(value, (types.MethodType, types.BuiltinMethodType)):
        if isinstance(value.__self__, torch.Generator) and value.__name__ == "manual_seed":
            return torch.Generator.manual_seed, value.__self__
        is_idle = value is torch._C._log_api_usage_once or value is torch._C._get_tracing_state
        return (_do_nothing,) if is_idle else autograd.applying(value)
    if not isinstance(value, types.FunctionType):
        return None
    if value.__globals__.get("__name__") == "torch._compile" and getattr(value, "__name__", "") == "manual_seed":
        return (vars(value)["__wrapped__"],)  # importing torch._dynamo wraps it
    if value.__code__ is autograd.DECORATED:
        mode = getattr(_cell(value, "ctx_factory"), "__self__", None)
        if parts := autograd.decorated(vars(value)["__wrapped__"], mode):
            return parts
    if value.__code__ is autocast.DECORATED:
        return autocast.decorated(_cell(value, "func"), _cell(value, "autocast_instance"))
    if (value.__module__, value.__name__) == ("torch.fx.graph_module", "call_wrapped"):  # it only rewords errors
        return (REPLACEMENTS[nn.Module.__call__],)
    if (value.__globals__.get("__name__"), value.__code__.co_name) == ("torch._dynamo.mutation_guard", "patched_init"):
        return (modules.initialize,)  # torch.compile puts it in place of nn.Module's
    if (value.__module__, value.__name__) == ("torch.utils.checkpoint", "checkpoint"):
        return (autograd.checkpoint,)
    if (value.__module__, value.__name__) == ("torch.nn.utils.parametrize", "get_parametrized"):
        return modules.read_parametrized, _cell(value, "tensor_name")
    return (REPLACEMENTS[value],) if value in REPLACEMENTS else None


def _cell(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **modules.REPLACEMENTS,
    **autocast.REPLACEMENTS,
    **graphs.REPLACEMENTS,
    **recurrent.REPLACEMENTS,
    nn.modules.utils._single: _repeater(1),
    nn.modules.utils._pair: _repeater(2),
    nn.modules.utils._triple: _repeater(3),
    nn.modules.utils._quadruple: _repeater(4),
    torch._assert: _assert,
    nn.parallel.DistributedDataParallel._run_ddp_forward: _run_wrapped,  # the rest of it is for torch.compile
    nn.TransformerEncoder.forward: transformer.forward,
    # The fast path calls fused operators of PyTorch's, where we fuse the plain one ourselves.
    torch.backends.mha.get_fastpath_enabled: lambda: False,
}


# Nothing of PyTorch's is at work around a saved program.
inspections.add(
    *(
        inspections.Changing(question, lambda: False)
        for question in (
            torch.cuda.is_current_stream_capturing,
            getattr(torch.xpu, "is_current_stream_capturing", None),
        )
        if question is not None
    )
)


def _typed_constructor(dtype: torch.dtype) -> Callable[..., Any]:
    def construct(*given: Any) -> Any:
        if len(given) == 1 and isinstance(given[0], (torch.Tensor, numpy.ndarray)):
            given = (torch.as_tensor(given[0]).to(dtype),)
        return torch.empty(0, dtype=dtype).new(*given)

    return construct


_TYPED_TENSORS = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")

# What is called in place of a class.
CONSTRUCTORS: dict[Any, Any] = {
    **{cls: _typed_constructor(cls.dtype) for cls in (getattr(torch, f"{kind}Tensor") for kind in _TYPED_TENSORS)},
    **autocast.CONSTRUCTORS,
    torch.Generator: lambda device="cpu": torch.ops.aten.Generator(device=device),
    torch.autograd.Variable: lambda data, requires_grad=False: data.detach().requires_grad_(requires_grad),
    torch.autograd.profiler.record_function: profiler.record_function,
}


def find_operator(package: str, name: str, method: bool) -> Callable[..., Any] | None:
    """PyTorch's function for an operator."""
    families = [torch._C._nn, torch._C._linalg, torch._C._special, torch._C._fft, torch._C._sparse]
    owners = [torch.Tensor] if method else [torch, *families]
    owners = owners if package == "aten" else [getattr(torch.ops, package)]
    owners = [torch.autograd] if (package, name, method) == ("aten", "grad", False) else owners
    return next((getattr(owner, name) for owner in owners if hasattr(owner, name)), None)


def draw_seed(generator: torch.Generator | None, is_for_gpu: bool) -> int:
    """From PyTorch's generator, so that torch.manual_seed decides our random numbers too."""
    device = "cpu" if generator is None else generator.device
    if generator is not None and (generator.device.type != "cpu") != is_for_gpu:
        raise RuntimeError(f"the generator is for {device}, but the tensor is not there")
    return int(torch.randint(2**62, (), device=device, generator=generator))


def seed_generator(generator: torch.Generator | None, seed: int) -> None:
    (torch if generator is None else generator).manual_seed(seed)


def fix_memory(tensor: torch.Tensor) -> object:
    """An object that keeps the tensor's memory where it is: PyTorch does not resize what NumPy has seen.

    Nothing can fix a GPU's memory, so a backward pass checks that it has not moved.
    """
    storage = tensor.untyped_storage()
    can_be_fixed = storage.resizable() and tensor.is_cpu
    return torch.empty(0, dtype=torch.uint8).set_(storage).numpy() if can_be_fixed else storage


def view_of(
    origin: torch.Tensor, sizes: list[int], strides: list[int], offset: int, is_complex: bool, grad: bool
) -> torch.Tensor:
    """The sizes, strides and offset count real numbers, so those of a complex view describe its pairs."""
    base = origin if grad or not origin.requires_grad else origin.detach()
    if base.is_complex():
        base = torch.view_as_real(base.conj() if base.is_conj() else base)
    view = base.as_strided(sizes, strides, int(base.storage_offset()) + offset)
    return torch.view_as_complex(view) if is_complex else view
