"""Rushlight: the successor to torch.jit. Importing it does not import torch."""

import sys
from typing import Any, Final

from rushlight import (
    _native,
    _pickling,  # noqa: F401 - it makes compiled code picklable
)
from rushlight._arrays import requires_grad
from rushlight._errors import Error
from rushlight._explain import explain, stats
from rushlight._export_onnx import export_onnx
from rushlight._freeze import export_opnames, freeze, optimize_for_inference
from rushlight._function import CompilationUnit, ScriptFunction
from rushlight._kernels import build_kernels, load_kernels
from rushlight._load import load
from rushlight._marks import (
    Attribute,
    Future,
    _overload,
    _overload_method,
    annotate,
    export,
    fork,
    ignore,
    interface,
    is_scripting,
    isinstance,
    unused,
    wait,
)
from rushlight._modules.base import ScriptModule, script_method
from rushlight._quantize import quantize
from rushlight._save import save
from rushlight._script import script
from rushlight._trace import (
    compile,
    get_trace_graph,
    is_tracing,
    record_trace,
    script_if_tracing,
    trace,
    trace_module,
    traced,
)

__version__ = _native.version

__all__ = [
    "Attribute",
    "CompilationUnit",
    "Error",
    "Final",
    "Future",
    "ScriptFunction",
    "ScriptModule",
    "_overload",
    "_overload_method",
    "annotate",
    "build_kernels",
    "compile",
    "explain",
    "export",
    "export_onnx",
    "export_opnames",
    "fork",
    "freeze",
    "get_trace_graph",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "load_kernels",
    "optimize_for_inference",
    "quantize",
    "record_trace",
    "requires_grad",
    "save",
    "script",
    "script_if_tracing",
    "script_method",
    "stats",
    "trace",
    "trace_module",
    "traced",
    "unused",
    "wait",
]

# Programs mention these, but they change nothing for us.
_LEFT_TO_TORCH = (
    "ScriptWarning",
    "TracerWarning",
    "annotations",
    "enable_onednn_fusion",
    "fuser",
    "onednn_fusion_enabled",
    "optimized_execution",
    "set_fusion_strategy",
    "strict_fusion",
)


def __getattr__(name: str) -> Any:
    if name not in _LEFT_TO_TORCH or "torch" not in sys.modules:
        raise AttributeError(f"module 'rushlight' has no attribute {name!r}")
    return getattr(sys.modules["torch"].jit, name)
