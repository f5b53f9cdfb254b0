"""Saving compiled modules and functions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from typing import IO, Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._errors import Error
from rushlight._function import Writers
from rushlight._modules.backward_hooks import refuse_backward_hooks
from rushlight._modules.native import NativeModule
from rushlight._modules.state import update_recurrent_layers, with_state_restored


def save(m: Any, f: str | os.PathLike[str] | IO[bytes], _extra_files: Mapping[str, str | bytes] | None = None) -> None:
    """Saves a compiled module or function to a path, which is replaced all at once, or to a binary file.

    `torch.jit.load` runs the file too, unless the program needs more than TorchScript has. Then `save` warns.
    """
    is_path = isinstance(f, (str, bytes, os.PathLike))
    if not is_path and not hasattr(f, "write"):
        raise TypeError(f"save takes a path or a file opened in binary mode, not {type(f).__name__}")
    path = os.fsencode(f) if isinstance(f, (str, bytes, os.PathLike)) else None
    if path is not None and b"\0" in path:
        raise ValueError("the path has a null byte in it")
    refuse_backward_hooks(m, saving=True)
    _refuse_later_hooks(m)
    update_recurrent_layers(m)
    data, obstacle, left_out = write_archive(with_state_restored(m), path, _extra_files)
    if not isinstance(f, (str, bytes, os.PathLike)):
        rest = memoryview(data)
        while rest:
            written = f.write(rest)
            rest = rest[len(rest) if written is None else written :]
    if obstacle is not None:
        warnings.warn(f"only Rushlight can load this file, and not torch.jit: {obstacle}", stacklevel=2)
    if left_out is not None:
        warnings.warn(f"the saved program will raise in a branch that calls Python: {left_out}", stacklevel=2)


def _refuse_later_hooks(m: Any) -> None:
    """The core knows nothing of a hook that has been added to a frozen or loaded module."""
    if isinstance(m, NativeModule) and (vars(m).get("_forward_hooks") or vars(m).get("_forward_pre_hooks")):
        raise Error(
            f"{m.original_name} has a hook that was added after freezing or loading, and that only Python can run:"
            " remove it, or use pickle, which keeps it"
        )


def write_archive(
    m: Any, path: bytes | None = None, extra_files: Mapping[str, str | bytes] | None = None
) -> tuple[bytes, str | None, str | None]:
    """The archive unless it goes to a path, why torch.jit cannot load it, and a call of Python that it lacks."""
    if not hasattr(m, "_to_core"):
        raise Error(
            f"save takes a ScriptModule or a ScriptFunction, not {type(m).__name__}: call script or trace first"
        )
    extra = {
        name: contents.encode() if isinstance(contents, str) else bytes(memoryview(contents))
        for name, contents in (extra_files or {}).items()
    }
    return _native.save(m._to_core(), path, extra, _schema_finder())


def _schema_finder() -> Callable[[str], list[str]] | None:
    """PyTorch's own schemas say best what its loader will accept."""
    torch = loaded_torch()
    find = getattr(torch._C, "_jit_get_schemas_for_operator", None) if torch is not None else None
    return None if find is None else lambda name: [str(schema) for schema in find(name)]


Writers.save = save
