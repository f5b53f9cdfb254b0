"""The operators that the program has registered with PyTorch, and which of them code from a file may call."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import torch

from rushlight._errors import Unsupported
from rushlight._host_sealed import NUMBERS, kinds_in

# Where PyTorch's C++ was built. Its Python defines operators for others too, in the files that the second names.
_TORCH_SOURCES = re.compile(r"/torch/csrc/|/aten/src/ATen/")
_DEFINES_FOR_OTHERS = re.compile(r"library\.py|_library/|_custom_op")
_DATA = (torch.Tensor, type(None), int, float, complex, str, torch.device, torch.dtype)


def find_custom(name: str, sealed: bool, is_named: bool) -> Callable[..., Any] | None:
    """Nothing is cached, since a library may be registered late, or removed and defined again."""
    schemas = {schema.overload_name or "default": schema for schema in torch._C._jit_get_schemas_for_operator(name)}
    if not schemas:
        return None
    package, _, member = name.partition("::")
    overloads = getattr(getattr(torch.ops, package), member)
    return functools.partial(_call_from_file, name, overloads, schemas, is_named) if sealed else overloads


def _call_from_file(
    name: str, overloads: Any, schemas: dict[str, Any], is_named: bool, /, *args: Any, **kwargs: Any
) -> Any:
    overload = next(iter(schemas)) if len(schemas) == 1 else torch._C._jit_resolve_packet(name, *args, **kwargs)
    function = getattr(overloads, overload)
    if not _is_the_programs(function):
        raise Unsupported(f"code from a file may not call {name}, which is PyTorch's own")
    if not is_named and not has_only_numbers(schemas[overload]):
        raise Unsupported(
            f"the custom operator {schemas[overload]} has more than tensors and numbers, so a file may call it only"
            f" with your leave: if you trust the file, load it with custom_operators=[{name!r}]"
        )
    result = function(*args, **kwargs)
    if not _is_data(result):
        raise Unsupported(f"{name} has returned one of Python's objects, which code from a file may not have")
    return result


def has_only_numbers(schema: Any) -> bool:
    """Whether it takes and gives only tensors and numbers. So a file cannot hand it a path, or code to run."""
    kinds = {kind for part in (*schema.arguments, *schema.returns) for kind in kinds_in(part.type)}
    return kinds <= NUMBERS


def _is_the_programs(function: Any) -> bool:
    """The core knows PyTorch's namespaces. This catches those that a later release adds."""
    if (known := vars(function).get("_rushlight_is_the_programs")) is None:
        known = vars(function)["_rushlight_is_the_programs"] = not _is_pytorchs(function.name())
    return bool(known)


def _is_pytorchs(name: str) -> bool:
    if not torch._C._dispatch_has_kernel(name):  # a builtin of torch.jit's interpreter
        return True
    if definition := torch._library.custom_ops.OPDEFS.get(name):
        return str(getattr(definition._init_fn, "__module__", "")).partition(".")[0] == "torch"
    place = torch._C._dispatch_dump(name).partition("\ndebug: registered at ")[2].partition("\n")[0]
    within_torch = place.removeprefix(os.path.dirname(torch.__file__) + os.sep)
    return not _DEFINES_FOR_OTHERS.match(within_torch) if within_torch != place else bool(_TORCH_SOURCES.search(place))


def _is_data(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_data, value.items()))
    return all(map(_is_data, value)) if isinstance(value, (list, tuple)) else isinstance(value, _DATA)
