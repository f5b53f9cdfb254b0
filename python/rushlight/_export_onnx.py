"""The way into `_onnx`, which needs a package that may not be installed."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rushlight._errors import Error


def export_onnx(
    compiled: Any,
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Iterable[int]] | None = None,
    opset: int = 18,
    check: bool = True,
) -> None:
    """Writes a scripted, traced, frozen or loaded module, one of its methods or a function as an ONNX file.

    The tensors in `example_inputs`, a tuple or a single argument, become the file's inputs, and all else is fixed.
    Every axis is dynamic that can be, unless `dynamic_axes` lists them by input, or maps them to names. With `check`,
    the file is compared with the program at two shapes, if ONNX Runtime is installed.
    """
    if not hasattr(compiled, "_to_core"):
        kind = type(compiled).__name__
        raise Error(f"export_onnx takes a ScriptModule or a ScriptFunction, not {kind}: call script or trace first")
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ImportError("export_onnx needs the onnx package: pip install 'rushlight[onnx]'") from error
    from rushlight._onnx.files import export

    arguments = tuple(example_inputs) if type(example_inputs) in (tuple, list) else (example_inputs,)
    found = export(compiled, arguments, os.fsdecode(path), input_names, output_names, dynamic_axes, opset, check)
    for warning in found:
        warnings.warn(warning, stacklevel=2)
