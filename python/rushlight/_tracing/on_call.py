"""Tracing on the first call, and again where a guard fails."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import types
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from rushlight import _native
from rushlight._cuda import seconds_of
from rushlight._errors import Error
from rushlight._function import Graph
from rushlight._tracing import checks, current, structures
from rushlight._tracing.ahead import module_of, name_of
from rushlight._tracing.autocast import current_modes
from rushlight._tracing.compiled_modules import is_compiled
from rushlight._tracing.program import GUARD_FAILED, guard_message
from rushlight._tracing.recording import Recording, Target, trace_call
from rushlight._tracing.snapshot import Snapshot, copied
from rushlight._tracing.state_guard import StateGuard

_MOST_TRACES = 32
_VERIFY_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Options:
    parameters: tuple[Any, ...]
    optimize: bool
    verify: bool
    time: bool
    enabled: bool
    name: str | None
    retraces: bool


class _Trace:
    def __init__(self, recording: Recording, target: Target, form: tuple[Any, ...], optimize: bool) -> None:
        self.recording, self.form = recording, form
        self._autocast = {device: mode for device, mode in current_modes().items() if mode[0]}
        self._site = recording.program.site
        self._guard = StateGuard(recording.checks, recording.program.live_functions())
        handle = self._handle = recording.program.build(optimize, self._guard.handle)
        self._compiled = handle if target.root is None else functools.partial(handle, target.root)

    def __call__(self, form: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if form != self.form:
            given = f"{self.form[0]} positional arguments and the keywords {list(self.form[1:])}"
            raise Error(guard_message(f"the call has {given}", self._site))
        for device, mode in self._autocast.items():
            if mode != current_modes()[device]:
                raise Error(guard_message(f"autocast is on, to {mode[1]}", self._site))
        return self._compiled(*args, **kwargs)

    def graph(self) -> Graph:
        return Graph(self._handle.graph)

    def snapshot(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Snapshot:
        """Saves the state that the trace may change before its last guard, so that a failed call can be undone."""
        effects = self.recording.effects_before_guards
        undo = Snapshot(random=effects.draws)
        # Copying the weights of compiled code on every call would cost too much.
        for roots in (effects.written, effects.at_risk):
            undo.keeps_parameters = roots is effects.written
            for (_, name), owner in roots.items():
                undo.keep((args, kwargs) if owner is None else getattr(owner, name, None))
        for module in effects.stored.values():
            undo.keep_module(module, tensors=False)
        return undo


class Traced:
    """A function that runs as its trace."""

    def __init__(self, function: Any, options: Options, root: Any = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._root = function, options, root
        name = options.name or name_of(function)
        self._target = Target(
            function,
            name,
            root if root is not None else module_of(function),
            host_random=options.verify,
        )
        self._signature = self._target.signature()
        self._traces: list[_Trace] = []
        self._wasted_runs = 0  # consecutive runs that gave no trace, because they changed state that they had read
        self._lock = threading.RLock()

    def __reduce__(self) -> Any:
        """A copy starts with no traces."""
        return Traced, self._made_from()

    def _made_from(self) -> tuple[Any, ...]:
        return self._function, self._options, self._root

    def __set_name__(self, owner: type, name: str) -> None:
        # The core treats only plain functions as methods, so freezing and saving need one in the class.
        @functools.wraps(self._function)
        def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self.__get__(instance)(*args, **kwargs)

        if isinstance(self._function, types.FunctionType):
            vars(method)["_rushlight_compiled"] = self._function
            setattr(owner, name, method)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """As a method, it has traces of its own for each object."""
        if instance is None:
            return self
        key = f"_traced_{self._function.__qualname__}"
        if (
            key not in vars(instance) or vars(instance)[key]._function.__self__ is not instance
        ):  # a copied object has inherited the original's entry
            root = instance if isinstance(instance, nn.Module) else None
            vars(instance)[key] = Traced(types.MethodType(self._function, instance), self._options, root)
        return vars(instance)[key]

    def _to_core(self) -> Any:
        """Scripted code compiles the original."""
        return self._function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current.tracer() is not None:
            return self._function(*args, **kwargs)
        if not self._options.time:
            return self._untimed(args, kwargs)
        if torch.cuda.is_initialized():
            result, seconds = seconds_of(lambda: self._untimed(args, kwargs))
        else:
            started = time.perf_counter()
            result, seconds = self._untimed(args, kwargs), time.perf_counter() - started
        print(f"{self._target.name}: {seconds * 1000:.3f} ms")
        return result

    @functools.cached_property
    def _scripted(self) -> Any:
        """For a call with an object whose state no trace could guard, such as a cache."""
        return _native.adopt(self._function, self._options.optimize)

    def _untimed(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._run(args, kwargs) if self._options.enabled else self._function(*args, **kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs and self._signature is not None:
            with contextlib.suppress(TypeError):  # the function will raise it
                bound = self._signature.bind(*args, **kwargs)
                args, kwargs = bound.args, bound.kwargs
        if self._options.retraces and any(map(structures.is_opaque, (*args, *kwargs.values()))):
            return self._scripted(*args, **kwargs)
        form, traces = (len(args), *kwargs), self._traces
        for trace in traces:
            is_last_hope = not self._options.retraces and trace is traces[-1]
            if trace.form != form and not is_last_hope:
                continue
            undo = None if is_last_hope else trace.snapshot(args, kwargs)
            try:
                result = self._call(trace, form, args, kwargs)
            except Error as error:
                if undo is None or GUARD_FAILED not in str(error):
                    raise
                undo.restore()
                continue
            if trace is not traces[0]:
                self._traces = [trace, *(other for other in self._traces if other is not trace)]
            return result
        if len(traces) + self._wasted_runs < _MOST_TRACES:
            return self._trace(form, args, kwargs)
        warnings.warn(f"{self._target.name} has too many traces, so Python runs it: use script", RuntimeWarning, 3)
        return self._function(*args, **kwargs)

    def _call(self, trace: _Trace, form: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._options.verify:
            return trace(form, args, kwargs)
        extra = list(self._options.parameters)
        expected = checks.observe(self._function, trace.recording, args, kwargs, extra)
        if not self._options.retraces:
            checks.compare_state(trace.recording, self._target.name)
        result = trace(form, args, kwargs)
        actual = checks.outcome(result, trace.recording, args, kwargs, extra)
        checks.compare(actual, expected, _VERIFY_TOLERANCE, self._target.name)
        return result

    def _trace(self, form: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        untouched = copied((args, kwargs))
        recordings, target, result = trace_call(self._target, args, kwargs, can_wait=True)
        if recordings:
            checks.refuse_clock(target, recordings[-1], *untouched)
        with self._lock:
            self._target = replace(target, separates_arguments=False)
            self._wasted_runs = 0 if recordings else self._wasted_runs + 1
            for recording in recordings:
                traces = [
                    trace
                    for trace in self._traces
                    if not (trace.form == form and checks.same_steps(trace.recording, recording))
                ]
                self._traces = [_Trace(recording, target, form, self._options.optimize), *traces]
        return result


def record(target: Any, args: tuple[Any, ...], options: Options) -> tuple[Graph | None, Any]:
    """The graph is None if tracing is not enabled."""
    if isinstance(target, type) or not callable(target):
        raise TypeError(f"expected a function or an nn.Module, not {target!r}")
    function = Traced(target, options, target if isinstance(target, nn.Module) else None)
    # The tracing call runs the original, so only a second one can be verified.
    untouched = Snapshot(random=True)
    if options.verify:
        untouched.keep(args)
        if isinstance(target, nn.Module):
            for module in target.modules():
                untouched.keep_module(module, tensors=True)
    result = function(*args)
    if options.verify and function._traces:
        untouched.restore()
        result = function(*args)
    if options.enabled and not function._traces:
        raise Error(f"{name_of(target)} changes state that it reads, so one call gives no trace: use script")
    return (function._traces[0].graph() if options.enabled else None), result


def wrap(target: Any, options: Options) -> Any:
    if not all(isinstance(parameter, torch.Tensor) for parameter in options.parameters):
        raise TypeError("parameters must be tensors")
    if isinstance(target, type) or not callable(target):
        raise TypeError(f"expected a function or an nn.Module, not {target!r}")
    if is_compiled(target):
        return target
    if not isinstance(target, nn.Module):
        return Traced(target, options)
    forward = target.forward._function if isinstance(target.forward, Traced) else target.forward
    named = replace(options, name=options.name or type(target).__name__)
    vars(target)["forward"] = Traced(forward, named, target)
    return target
