"""Which operators may give a view of an argument, and which write to one.

Our own operator table and PyTorch's schemas both have a say, since a trace may meet an operator that we lack.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from rushlight import _native
from rushlight._tracing import structures


def _overloads(name: str) -> list[Any]:
    packet: Any = getattr(torch.ops.aten, name, None)
    return [getattr(packet, overload) for overload in packet.overloads()] if hasattr(packet, "overloads") else []


def _is_composite(overload: Any) -> bool:
    name = overload.name()
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(torch._C._dispatch_has_kernel(name) and has_kernel(name, "CompositeImplicitAutograd"))


@functools.cache
def _has_statistics(operator: Any) -> bool:
    """A norm's schema does not say that it updates them."""
    return any(argument.name == "running_mean" for argument in operator._schema.arguments)


@functools.cache
def may_give_view(name: str) -> bool:
    """Even if it did not this time: `contiguous` and `to` copy only where they must."""
    overloads = [overload for overload in _overloads(name) if not overload._schema.is_mutable]
    if not overloads or _native.may_alias(f"aten::{name}"):
        return True
    # One that PyTorch writes in terms of others may give back its input, whatever its schema says.
    if not _native.has_operator(f"aten::{name}") and any(map(_is_composite, overloads)):
        return True
    return any(result.alias_info for overload in overloads for result in overload._schema.returns)


@functools.cache
def changes_metadata(name: str) -> bool:
    return _native.changes_metadata(f"aten::{name}") or any(
        torch.Tag.inplace_view in op.tags for op in _overloads(name)
    )


def written_by(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that a call to one of the dispatcher's operators writes to."""
    schema = operator._schema
    updates = _has_statistics(operator)
    if not schema.is_mutable and not updates:
        return []
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    names = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    if updates and given.get("training", given.get("use_input_stats")):
        names += ["running_mean", "running_var"]
    return structures.tensors_in([given.get(name) for name in names])
