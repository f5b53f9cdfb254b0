"""Has Python report each call, return and instruction to the `FrameWatcher` of the thread's trace."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from rushlight._errors import Error
from rushlight._tracing import current

if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    _SPARE_TOOLS = (4, 3, 5)  # the others are for debuggers, coverage and profilers
    _lock = threading.Lock()
    _users = 0
    _tool = 0
    _stepped: dict[int, CodeType] = {}

    def _on_enter(code: CodeType, *details: Any) -> None:
        tracer = current.tracer()
        if tracer is not None and tracer.watcher.enter(sys._getframe(1)) and id(code) not in _stepped:
            sys.monitoring.set_local_events(_tool, code, _EVENTS.INSTRUCTION)
            _stepped[id(code)] = code

    def _on_leave(*details: Any) -> None:
        if (tracer := current.tracer()) is not None:
            tracer.watcher.leave(sys._getframe(1))

    def _on_instruction(code: CodeType, offset: int) -> None:
        if (tracer := current.tracer()) is not None:
            tracer.watcher.step(sys._getframe(1), offset)

    _CALLBACKS = {
        **dict.fromkeys((_EVENTS.PY_START, _EVENTS.PY_RESUME, _EVENTS.PY_THROW), _on_enter),
        **dict.fromkeys((_EVENTS.PY_RETURN, _EVENTS.PY_YIELD, _EVENTS.PY_UNWIND), _on_leave),
    }

    def _start() -> None:
        global _tool
        spare = [tool for tool in _SPARE_TOOLS if sys.monitoring.get_tool(tool) is None]
        if not spare:
            raise Error("tracing needs one of the tool numbers of sys.monitoring, and all are taken")
        _tool = spare[0]
        sys.monitoring.use_tool_id(_tool, "rushlight")
        for event, callback in (*_CALLBACKS.items(), (_EVENTS.INSTRUCTION, _on_instruction)):
            sys.monitoring.register_callback(_tool, event, callback)
        sys.monitoring.set_events(_tool, sum(_CALLBACKS))

    def _stop() -> None:
        sys.monitoring.set_events(_tool, 0)
        while _stepped:
            sys.monitoring.set_local_events(_tool, _stepped.popitem()[1], 0)
        sys.monitoring.free_tool_id(_tool)

    @contextlib.contextmanager
    def reporting(tracer: Any) -> Iterator[None]:
        """The events are on for all threads while any traces."""
        global _users
        with _lock:
            if _users == 0:
                _start()
            _users += 1
        try:
            yield
        finally:
            with _lock:
                _users -= 1
                if _users == 0:
                    _stop()

else:

    @contextlib.contextmanager
    def reporting(tracer: Any) -> Iterator[None]:
        """A thread has only one trace function, so forward the events to that of a debugger or of coverage."""
        outer: Any = sys.gettrace()
        token, watcher = tracer.token, tracer.watcher

        def is_watching() -> bool:
            active = current.tracer()
            return active is not None and active.token is token

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            theirs = None if outer is None else outer(frame, event, argument)
            if outer is not None and sys.gettrace() is outer:  # coverage reinstalls itself whenever it is called
                sys.settrace(on_call)
            steps = watcher.enter(frame) if is_watching() else None
            if steps is None:
                return theirs

            def on_event(frame: FrameType, event: str, argument: Any) -> None:
                nonlocal theirs
                if event == "opcode":
                    if is_watching():
                        watcher.step(frame, frame.f_lasti)
                    return
                if event == "return" and is_watching():
                    watcher.leave(frame)
                if theirs is not None:
                    theirs = theirs(frame, event, argument) or theirs

            frame.f_trace_opcodes, frame.f_trace_lines = steps, theirs is not None
            return on_event

        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() is on_call:
                sys.settrace(outer)
            else:
                tracer.refuse("a debugger or sys.settrace took over while it ran, so what it read is not known")
