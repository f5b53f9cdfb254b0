"""Rushlight: the successor to torch.jit. Importing it does not import torch."""

from rushlight import _native
from rushlight._errors import Error
from rushlight._explain import explain, stats
from rushlight._function import CompilationUnit, ScriptFunction
from rushlight._marks import annotate, export, fork, ignore, is_scripting, unused, wait
from rushlight._module import ScriptModule, freeze, load
from rushlight._script import script

__version__ = _native.version

__all__ = [
    "CompilationUnit",
    "Error",
    "ScriptFunction",
    "ScriptModule",
    "annotate",
    "explain",
    "export",
    "fork",
    "freeze",
    "ignore",
    "is_scripting",
    "load",
    "script",
    "stats",
    "unused",
    "wait",
]
