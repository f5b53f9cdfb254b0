"""Rushlight: the successor to torch.jit. Importing it does not import torch."""

from rushlight import _native
from rushlight._errors import Error
from rushlight._explain import explain, stats
from rushlight._function import CompilationUnit, ScriptFunction
from rushlight._marks import annotate, export, fork, ignore, is_scripting, unused, wait
from rushlight._module import ScriptModule, freeze, load
from rushlight._script import script
from rushlight._trace import compile, get_trace_graph, is_tracing, script_if_tracing, trace, trace_module, traced

__version__ = _native.version

__all__ = [
    "CompilationUnit",
    "Error",
    "ScriptFunction",
    "ScriptModule",
    "annotate",
    "compile",
    "explain",
    "export",
    "fork",
    "freeze",
    "get_trace_graph",
    "ignore",
    "is_scripting",
    "is_tracing",
    "load",
    "script",
    "script_if_tracing",
    "stats",
    "trace",
    "trace_module",
    "traced",
    "unused",
    "wait",
]
