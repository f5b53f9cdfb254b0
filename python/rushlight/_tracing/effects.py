"""Which operators may give a view of an argument, and which write to one."""

from __future__ import annotations

import functools
from typing import Any

import torch

from rushlight._tracing import structures

# Their schemas do not say that they may give back their input, or that they update the running statistics.
_MAY_PASS_THROUGH = (
    "dropout",
    "type_as",
    "atleast_",
    "broadcast_tensors",
    "meshgrid",
    "einsum",
    "sum_to_size",
    "_cast",
)
_UPDATES_STATISTICS = ("batch_norm", "instance_norm")


def _overloads(name: str) -> list[Any]:
    packet: Any = getattr(torch.ops.aten, name, None)
    return [getattr(packet, overload) for overload in packet.overloads()] if hasattr(packet, "overloads") else []


@functools.cache
def may_give_view(name: str) -> bool:
    """Even if it did not this time: `contiguous` and `to` copy only where they must."""
    overloads = [overload for overload in _overloads(name) if not overload._schema.is_mutable]
    if not overloads or any(part in name for part in _MAY_PASS_THROUGH):
        return True
    return any(result.alias_info for overload in overloads for result in overload._schema.returns)


@functools.cache
def changes_metadata(name: str) -> bool:
    return name in ("requires_grad_", "detach_") or any(torch.Tag.inplace_view in op.tags for op in _overloads(name))


def written_by(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The tensors that a call to one of the dispatcher's operators writes to."""
    schema = operator._schema
    updates = any(part in schema.name for part in _UPDATES_STATISTICS)
    if not schema.is_mutable and not updates:
        return []
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    names = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
    if updates and given.get("training", given.get("use_input_stats")):
        names += ["running_mean", "running_var"]
    return structures.tensors_in([given.get(name) for name in names])
