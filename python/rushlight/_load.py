"""Loading archives."""

from __future__ import annotations

import os
from collections.abc import Iterable, MutableMapping
from typing import IO, Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._errors import Error
from rushlight._modules.base import ScriptModule
from rushlight._modules.native import NativeModule


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: Any = None,
    _extra_files: MutableMapping[str, Any] | None = None,
    _restore_shapes: bool = False,
    *,
    custom_operators: Iterable[str] = (),
) -> ScriptModule:
    """Loads a TorchScript archive from a path or a binary file. It needs no PyTorch.

    Tensors load on the CPU wherever they were saved, or on the device that `map_location` is or names. Each key of
    `_extra_files` gets the bytes of that extra file.

    The file may call an operator that the program has registered with `torch.library` if that has only tensors and
    numbers in its schema, or if `custom_operators` has its name, such as "lab::lookup".
    """
    granted = _names_of(custom_operators)
    device = _device_of(map_location)
    is_ours = device is not None and device.type == "cuda" and _native.uses_cuda()
    first_place = str(device) if is_ours else "cpu"
    if isinstance(f, (str, bytes, os.PathLike)):
        source = os.fsencode(f), ""
    elif hasattr(f, "read") and isinstance(data := f.read(), bytes):
        source = data, str(getattr(f, "name", "") or "<buffer>")
    else:
        raise TypeError(f"load takes a path or a file opened in binary mode, not {type(f).__name__}")
    handle, extra_files = _native.with_operators_granted(granted, lambda: _native.load(*source, first_place))
    if _extra_files is not None:
        _extra_files.update({name: extra_files[name] for name in _extra_files if name in extra_files})
    module = NativeModule(handle)
    if device is not None:
        from rushlight._modules.weights import convert_weights

        for _, part in module._parts():
            convert_weights(part._handle, part._roles, lambda tensor: tensor.to(device), part._member)
    return module


def host_tensor(
    dtype: str, storage: Any, sizes: tuple[int, ...], strides: tuple[int, ...], offset: int, requires_grad: bool
) -> Any:
    """An archive's tensor that only PyTorch can hold, or None without it. With no storage it is on the meta device."""
    torch = loaded_torch()
    if torch is None or not hasattr(torch, dtype):
        return None
    with torch.inference_mode(False):
        if storage is None:
            tensor = torch.empty_strided(sizes, strides, dtype=getattr(torch, dtype), device="meta")
        else:
            tensor = (
                torch.as_tensor(storage, device="cpu").view(getattr(torch, dtype)).as_strided(sizes, strides, offset)
            )
        return tensor.requires_grad_(requires_grad)


def host_schema(name: str, overload: str) -> str:
    """The schema of an operator that is registered with PyTorch, or an empty string."""
    torch = loaded_torch()
    schemas = [] if torch is None else torch._C._jit_get_schemas_for_operator(name)
    return next((str(schema) for schema in schemas if (schema.overload_name or "default") == overload), "")


def _names_of(custom_operators: Iterable[str]) -> list[str]:
    names = list(custom_operators)
    if isinstance(custom_operators, str) or not all(isinstance(name, str) for name in names):
        raise TypeError("custom_operators takes a list of names, such as ['lab::lookup']")
    for name in names:
        package, _, member = name.partition("::")
        if not package.isidentifier() or not member.isidentifier():
            raise ValueError(f"the name of a custom operator is written like 'lab::lookup', not {name!r}")
        if not _native.is_custom_operator(name):
            raise ValueError(f"{name} belongs to PyTorch or Rushlight, so it cannot be among the custom operators")
    return names


def _device_of(map_location: Any) -> Any:
    """None for the CPU."""
    torch = loaded_torch()
    if map_location is None:
        return None
    if not isinstance(map_location, str) and not (torch is not None and isinstance(map_location, torch.device)):
        raise ValueError(f"map_location must be None, a str or a torch.device, not {type(map_location).__name__}")
    if str(map_location).partition(":")[0] == "cpu":
        return None
    if torch is None:
        raise Error(f"map_location={map_location!r} needs PyTorch: import torch first")
    return torch.device(map_location)
