"""The way out to PyTorch: the tensors that only it can read, and its function for each operator."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections.abc import Callable
from typing import Any

from rushlight import _native
from rushlight._classify import find_operator, loaded_torch
from rushlight._errors import Unsupported

_Function = Callable[..., Any]

# The operators that Python's syntax and builtins stand for. PyTorch's functions take fewer kinds of operand.
_BINARY = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "truediv",
    "floordiv": "floordiv",
    "remainder": "mod",
    "pow": "pow",
    "matmul": "matmul",
}
_SYNTAX: dict[tuple[str, int], _Function] = {
    **{(name, 2): getattr(operator, function) for name, function in _BINARY.items()},
    **{(f"{name}_", 2): getattr(operator, f"i{function}") for name, function in _BINARY.items()},
    **{
        (name, 2): getattr(operator, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "__getitem__", "__contains__")
    },
    **{
        (f"__{form}{name}__", 2): getattr(operator, f"__{form}{name}__")
        for name in ("and", "or", "xor", "lshift", "rshift")
        for form in ("", "i")
    },
    ("_set_item", 3): operator.setitem,
    ("neg", 1): operator.neg,
    ("positive", 1): operator.pos,
    ("__invert__", 1): operator.invert,
    ("len", 1): len,
    ("Bool", 1): bool,
    ("Int", 1): int,
    ("Float", 1): float,
}
_INERT_MEMBERS = {"__new__", "__init__", "__doc__", "__module__", "__dict__", "__weakref__", "__annotations__"}
_INERT_MEMBERS |= {"__deepcopy__", "__reduce_ex__", "__torch_function__", "__firstlineno__", "__static_attributes__"}
_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_LAYOUTS = ("strided", "sparse_coo", "sparse_csr", "_mkldnn", "sparse_csc", "sparse_bsr", "sparse_bsc", "jagged")


def _changes_tensors(cls: Any) -> bool:
    """Whether results are of that class, as they are for any but a parameter, or it overrides what a tensor has."""
    torch = loaded_torch()
    if cls is torch.Tensor:
        return False
    own = {name for base in cls.__mro__ if base not in torch.nn.Parameter.__mro__ for name in vars(base)}
    return cls.__torch_function__ is not torch.nn.Parameter.__torch_function__ or any(
        hasattr(torch.Tensor, name) for name in own - _INERT_MEMBERS
    )


def why_foreign(tensor: Any) -> str | None:
    """Why a torch tensor's memory does not simply hold its values, if there is a reason."""
    from rushlight._standins.pytorch import DTYPE_CODES

    torch = loaded_torch()
    if _changes_tensors(type(tensor)):
        return f"{type(tensor).__name__} changes what operators mean"
    is_on_our_gpu = tensor.is_cuda and torch.version.cuda and not tensor.is_quantized and _native.uses_cuda()
    if not tensor.is_cpu and not is_on_our_gpu:
        return f"it is on {tensor.device}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "it is sparse or nested"
    return None if tensor.dtype in DTYPE_CODES else f"its dtype is {tensor.dtype}"


def sparse_parts(tensor: Any, grad: bool) -> tuple[Any, ...] | None:
    """The rows, columns, values, height and width of a sparse matrix, and whether the rows are compressed, as in CSR.

    None for any other tensor, and for one that is to get a gradient, since that is sparse too.
    """
    torch = loaded_torch()
    if _changes_tensors(type(tensor)) or tensor.layout not in (torch.sparse_coo, torch.sparse_csr):
        return None
    if tensor.dim() != 2 or tensor.dense_dim() or not tensor.is_cpu or (grad and tensor.requires_grad):
        return None
    if tensor.dtype not in (torch.float32, torch.float64):
        return None
    tensor = tensor.detach()
    if tensor.layout == torch.sparse_coo:
        return *tensor._indices(), tensor._values(), *tensor.shape, False
    return tensor.crow_indices(), tensor.col_indices(), tensor.values(), *tensor.shape, True


def overrides_functions(tensor: Any) -> bool:
    """Whether its class has a __torch_function__ of its own."""
    torch = loaded_torch()
    return any(
        "__torch_function__" in vars(cls) for cls in type(tensor).__mro__ if cls not in torch.nn.Parameter.__mro__
    )


def refuse_torch_tracers() -> None:
    native = loaded_torch()._C
    if native._get_tracing_state() or native._get_dispatch_mode(native._TorchDispatchModeKey.PROXY):
        raise Unsupported(
            "PyTorch's tracers cannot see into code that Rushlight has compiled:"
            " give them the original, or use rushlight.trace"
        )


def is_operand(value: object) -> bool:
    torch = loaded_torch()
    numpy = sys.modules.get("numpy")
    is_array = numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))
    return is_array or isinstance(value, (torch.dtype, torch.layout, torch.Generator))


def data_attribute(tensor: Any, name: str) -> tuple[Any, ...]:
    """The attribute in a tuple, which is empty if there is none. It must be data, from which no code can be reached."""
    if not hasattr(tensor, name):
        return ()
    torch, value = loaded_torch(), getattr(tensor, name)
    plain = (type(None), int, float, str, torch.Tensor, torch.Size, torch.device, torch.dtype, torch.layout)
    if not isinstance(value, plain):
        raise Unsupported(f"the attribute {name!r} of this tensor is not supported")
    return (value,)


def warn_of_foreign_tensors(what: str, file: str, line: int) -> None:
    message = f"{what}, so PyTorch runs such operators, one at a time"
    warnings.warn_explicit(message, RuntimeWarning, file, line)


def host_operator(
    name: str, known: bool, method: bool, by_name: bool, sealed: bool, archive_version: int
) -> _Function | None:
    """The host's function for an operator, which the core has if it is `known`. None if there is none that may run.

    One that is called `by_name` is torch.add, say, and not `+`.
    """
    if loaded_torch() is None:
        return None if sealed else find_operator(name, method)  # type: ignore[return-value]
    return _torch_operator(name, known, method, by_name, sealed, archive_version)


def custom_operator(name: str, sealed: bool, is_named: bool) -> _Function | None:
    """PyTorch's function for an operator that the program has registered. It `is_named` if `load` was told of it."""
    if loaded_torch() is None:
        return None
    from rushlight._host_custom import find_custom

    return find_custom(name, sealed, is_named)


@functools.cache
def _torch_operator(
    name: str, known: bool, method: bool, by_name: bool, sealed: bool, archive_version: int
) -> _Function | None:
    # A file that we saved has Python's meaning, and the operators that the core has are known to be pure.
    if archive_version > 0 or (sealed and not known):
        from rushlight._host_sealed import sealed_operator

        function = sealed_operator(name, known, archive_version)
    elif by_name and known:
        function = getattr(loaded_torch(), name.partition("::")[2])
    else:
        function = _python_operator(name, known, method)
    return function


def _python_operator(name: str, known: bool, method: bool) -> _Function | None:
    package, _, member = name.partition("::")
    if package == "attribute":
        return operator.attrgetter(member)
    if package == "assign":
        return lambda tensor, value: setattr(tensor, member, value)
    function: Any = None if method else find_operator(name, False)
    if function is None and not (package == "aten" and (method or known)):
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        torch = loaded_torch()
        # Saved code may have TorchScript's numbers for these.
        if type(kwargs.get("memory_format")) is int:
            kwargs["memory_format"] = getattr(torch, _MEMORY_FORMATS[kwargs["memory_format"]])
        if type(kwargs.get("layout")) is int:
            kwargs["layout"] = getattr(torch, _LAYOUTS[kwargs["layout"]])
        if not method and not kwargs and (member, len(args)) in _SYNTAX:
            return _SYNTAX[member, len(args)](*args)
        if function is not None:
            return function(*args, **kwargs)
        if not args or not isinstance(args[0], torch.Tensor):
            raise Unsupported(f"the operator {name} does not take these arguments")
        return getattr(args[0], member)(*args[1:], **kwargs)

    return call


def on_arrays(function: _Function, /, *args: Any, **kwargs: Any) -> Any:
    """Runs one of PyTorch's functions for a call that came with arrays, which stand for tensors in and out."""
    from torch.utils._pytree import tree_map_only

    def from_array(array: Any) -> Any:
        shareable = array.flags.writeable and min(array.strides, default=0) >= 0
        return loaded_torch().from_numpy(array if shareable else array.copy())

    args, kwargs = tree_map_only(sys.modules["numpy"].ndarray, from_array, (args, kwargs))
    result = function(*args, **kwargs)
    return tree_map_only(loaded_torch().Tensor, lambda x: x if why_foreign(x) else x.numpy(force=True), result)
