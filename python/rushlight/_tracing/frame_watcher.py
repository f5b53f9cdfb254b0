"""Decides which of the running code is watched, and hands its instructions with their operands to `Accesses`."""

from __future__ import annotations

import gc
from types import CodeType, FrameType
from typing import Any, NamedTuple

from rushlight import _native
from rushlight._tracing import bytecode, current, output_lines, sites
from rushlight._tracing.accesses import Accesses
from rushlight._tracing.reads import ATOMS, Reads

# Code in these modules is not watched, and neither is anything that it calls.
_MUTED = frozenset(
    {"logging", "warnings", "_py_warnings", "importlib", "_frozen_importlib", "linecache", "traceback", "re", "typing"}
    | {"abc", "threading", "concurrent", "queue", "rushlight._tracing.sites", "rushlight._tracing.blind_spots"}
)
# Code in these modules is not watched, but what it calls is.
_SKIPPED = frozenset({"rushlight", "contextlib", "torch.overrides", "torch._ops", "torch.autograd.grad_mode"})


class _Code(NamedTuple):
    code: CodeType  # held, so that its id is not used again
    steps: dict[int, bytecode.Step]
    is_muted: bool = False
    is_library: bool = False
    output_lines: frozenset[int] = frozenset()
    is_lenient: bool = False


def _is_finalizer(code: CodeType, modules: set[str]) -> bool:
    """Whether it runs when some object happens to be freed."""
    if modules & {"weakref", "_weakrefset"}:
        return code.co_name in ("__call__", "remove", "_remove")
    return code.co_name == "__del__" or any(getattr(callback, "__code__", None) is code for callback in gc.callbacks)


def _describe(frame: FrameType) -> _Code:
    code, names = frame.f_code, {str(frame.f_globals.get("__name__")), sites.package_of(frame)}
    if names & _MUTED or _is_finalizer(code, names):
        return _Code(code, {}, is_muted=True)
    if names & _SKIPPED:
        return _Code(code, {})
    if sites.is_library(frame):
        return _Code(
            code, bytecode.steps_of(code), is_library=True, is_lenient="unittest" in names
        )  # a mock counts its calls
    return _Code(code, bytecode.steps_of(code), output_lines=output_lines.output_lines(code))


class FrameWatcher:
    def __init__(self, reads: Reads, accesses: Accesses) -> None:
        self._reads = reads
        self._accesses = accesses
        self._codes: dict[int, _Code] = {}
        self._muted: FrameType | None = None
        # calls from lines that only print, each with its Reads.mark()
        self._for_output: list[tuple[FrameType, Any]] = []

    def release(self) -> None:
        vars(self).clear()

    def enter(self, frame: FrameType) -> bool | None:
        """Whether to report the frame's instructions. None means that its return need not be reported either."""
        if self._muted is not None:
            return None
        code = self._codes.get(id(frame.f_code))
        if code is None:
            with current.paused():
                code = self._codes[id(frame.f_code)] = _describe(frame)
        if code.is_muted:
            self._muted = frame
            return False
        if not code.steps:
            return None
        self._reads.is_passing_cache = False
        caller: Any = frame.f_back
        if (outer := self._codes.get(id(caller.f_code))) and caller.f_lineno in outer.output_lines:
            self._for_output.append((frame, self._reads.mark()))
        name = frame.f_code.co_name
        if name.startswith("__") and frame.f_code.co_argcount:
            self._reads.stand_at(frame, code.is_library, False)
            with current.paused():
                self._accesses.special_method(_native.local_slot(frame, 0), name)
        return True

    def leave(self, frame: FrameType) -> None:
        if frame is self._muted:
            self._muted = None
        elif self._muted is None and (code := self._codes.get(id(frame.f_code))) and code.steps:
            self._reads.is_for_output = self._reads.is_lenient = False
            if self._for_output and self._for_output[-1][0] is frame:
                self._reads.forget_since(self._for_output.pop()[1])

    def step(self, frame: FrameType, offset: int) -> None:
        code = self._codes.get(id(frame.f_code))
        if code is None or self._muted is not None:
            return
        step, self._reads.is_passing_cache = code.steps.get(offset), False
        if step is None:
            self._reads.is_for_output = False
            return
        self._reads.stand_at(frame, code.is_library, frame.f_lineno in code.output_lines)
        self._reads.is_lenient = code.is_lenient
        operands = _native.top_of_stack(frame, step.operands, step.depth)
        if step.operands and ATOMS.issuperset(map(type, operands)):
            return
        with current.paused():
            getattr(self._accesses, step.action)(step, *(operands or [frame]))
