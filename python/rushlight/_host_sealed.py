"""The operators of PyTorch's that code from a file may reach: those that only compute on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from rushlight._errors import Unsupported

NUMBERS = {"TensorType", "IntType", "SymIntType", "FloatType", "ComplexType", "NumberType", "BoolType", "SymBoolType"}
NUMBERS |= {"SymFloatType", "NoneType"}
_PLAIN = NUMBERS | {"DeviceObjType", "GeneratorType"}
# Under vmap only their methods answer, since the dispatcher has no rule for them.
_QUERIES = {"dim", "size", "stride", "numel", "element_size", "storage_offset", "is_contiguous", "get_device"}
_QUERIES |= {"is_floating_point", "is_complex", "is_signed", "is_conj", "is_neg", "is_inference"}


def kinds_in(of: Any) -> set[str]:
    if of.kind() in ("OptionalType", "ListType", "TupleType"):
        return {kind for part in of.containedTypes() for kind in kinds_in(part)}
    return {of.kind()}


def is_pure(schema: Any) -> bool:
    """It takes and gives tensors and plain data. A string may only choose how it works on a tensor that it reads.

    So it is given no path, and is there for its results.
    """
    takes = {kind for argument in schema.arguments if not argument.is_out for kind in kinds_in(argument.type)}
    gives = {kind for result in schema.returns for kind in kinds_in(result.type)}
    name = f"{schema.name}.{schema.overload_name}".rstrip(".")
    return (
        schema.name.startswith("aten::")  # PyTorch's other packages reach Python, files and other processes
        and torch._C._dispatch_has_kernel(name)  # the rest are the builtins of torch.jit's interpreter
        and bool(gives)
        and gives <= _PLAIN
        and "TensorType" in takes | gives
        and (takes <= _PLAIN or (takes <= _PLAIN | {"StringType"} and "TensorType" in takes & gives))
    )


def sealed_operator(name: str, known: bool, archive_version: int) -> Callable[..., Any] | None:
    """It takes TorchScript's arguments. An operator that the core has is `known` to be pure."""
    if known and name in ("aten::tensor", "aten::as_tensor"):
        return functools.partial(_from_data, getattr(torch, name.partition("::")[2]))
    allowed = {
        schema.overload_name or "default"
        for schema in torch._C._jit_get_schemas_for_operator(name)
        if known or is_pure(schema)
    }
    if not allowed:
        return None
    package, _, member = name.partition("::")
    overloads = getattr(getattr(torch.ops, package), member)

    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs = _as_of_version(name, archive_version, args, kwargs)
        overload = torch._C._jit_resolve_packet(name, *args, **kwargs)
        if overload not in allowed:
            raise Unsupported(f"code from a file may not call {name}.{overload}")
        if member in _QUERIES and type(args[0]) is torch.Tensor:
            answer = getattr(torch.Tensor, member)(*args, **kwargs)
            return list(answer) if isinstance(answer, tuple) else answer
        return getattr(overloads, overload)(*args, **kwargs)

    return call


def _from_data(make: Callable[..., Any], data: Any, dtype: Any = None, **options: Any) -> Any:
    """torch.ops takes no list for these, since their schemas leave the type of its items open."""
    return make(data, dtype=None if dtype is None else torch.ops.aten.empty([0], dtype=dtype).dtype, **options)


def _as_of_version(name: str, version: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keywords that give an operator the meaning that it had in an old archive."""
    if name in ("aten::div", "aten::div_") and 0 < version <= 3 and not torch.result_type(*args).is_floating_point:
        return {"rounding_mode": "trunc", **kwargs}
    if name == "aten::full" and 0 < version <= 4 and kwargs.get("dtype") is None:
        return {**kwargs, "dtype": torch.get_default_dtype()}
    return kwargs
