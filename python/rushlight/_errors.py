"""The core's errors as Python's exceptions."""

from __future__ import annotations

import builtins
import functools
import sys


class Error(RuntimeError):
    """A program that does not compile, a file that does not load, or a call that fails where PyTorch would."""

    __module__ = "rushlight"


class Unsupported(Error):
    """Raised towards the core for what we cannot do, so that a script's own `except` does not catch it."""


class OutOfMemoryError(Error, MemoryError):
    """Both, since Python raises a MemoryError for a list and PyTorch a RuntimeError for a tensor."""


@functools.cache
def _linalg_error(base: type) -> type[BaseException]:
    return type("LinAlgError", (Error, base), {"__module__": "rushlight", "__reduce__": lambda self: (base, self.args)})


class _Verbatim(str):
    """KeyError shows the repr of its message, which would escape the lines of the stack."""

    def __repr__(self) -> str:
        return str(self)


def make_exception(kind: str, message: str, report: str, original: BaseException | None) -> BaseException:
    """`report` is the message followed by the scripted call stack."""
    if original is not None:
        stack = report[len(message) :].strip("\n")
        if stack and hasattr(original, "add_note"):
            original.add_note(stack)
        return original
    if kind in ("RuntimeError", "Unsupported"):
        return Error(report)
    if kind == "OutOfMemoryError":
        return OutOfMemoryError(report)
    if kind == "_LinAlgError" and "torch" in sys.modules:
        return _linalg_error(sys.modules["torch"].linalg.LinAlgError)(report)
    exception: BaseException = getattr(builtins, kind, Error)(_Verbatim(report) if kind == "KeyError" else report)
    return exception
