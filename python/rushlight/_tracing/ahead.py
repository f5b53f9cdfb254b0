"""Tracing ahead of time, from examples, into a ScriptFunction or a ScriptModule."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from rushlight._errors import Error
from rushlight._function import Graph, ScriptFunction
from rushlight._modules.scripted import LiveModule
from rushlight._standins.modules import GLOBAL_HOOKS
from rushlight._tracing import checks, current
from rushlight._tracing.recording import Recording, Target, record, trace_call
from rushlight._tracing.replicas import GuardedTrace, replica_with
from rushlight._tracing.snapshot import copied
from rushlight._tracing.state_guard import StateGuard

Call = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Options:
    optimize: bool
    check: bool
    tolerance: float


def as_call(example: Any, by_keyword: bool) -> Call:
    """As in torch.jit, a tuple or a list holds the arguments, and anything else is the only one."""
    if not by_keyword:
        return tuple(example) if type(example) in (tuple, list) else (example,), {}
    if not isinstance(example, dict):
        raise TypeError(f"keyword examples must be a dict, not {type(example).__name__}")
    return (), example


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _in_order(target: Target, call: Call) -> Call:
    """Orders the keywords as the function declares them, so that the trace can also be called by position."""
    signature = target.signature()
    declared = [name for name in signature.parameters if name in call[1]] if signature else []
    return call[0], {name: call[1][name] for name in declared} | call[1]


def _trace(target: Target, call: Call, others: Iterable[Call], options: Options) -> tuple[GuardedTrace, Recording]:
    call = _in_order(target, call)
    untouched = copied(call)
    others = list(others) or [untouched]
    recordings, target, _ = trace_call(target, *call)
    checks.refuse_clock(target, recordings[-1], *untouched)
    guard = StateGuard(recordings[-1].checks, recordings[-1].program.live_functions())
    handle = recordings[-1].program.build(options.optimize, guard.handle)
    compiled = handle if target.root is None else functools.partial(handle, target.root)
    for other in others if options.check else ():
        checks.check(target, recordings[-1], compiled, *_in_order(target, other), options.tolerance)
    return GuardedTrace(handle, _held_by(recordings[-1]), guard), recordings[-1]


def trace_function(function: Callable[..., Any], call: Call, others: list[Call], options: Options) -> ScriptFunction:
    with current.paused():
        trace, _ = _trace(Target(function, name_of(function)), call, others, options)
    traced = ScriptFunction(trace.handle, [*trace.held, trace.guard])
    return functools.update_wrapper(traced, function, updated=())  # type: ignore[return-value]


def _held_by(recording: Recording) -> list[Any]:
    """What the trace must keep alive: its captured values, and the Python wrappers of the compiled code it calls."""
    callees = [node.value for node in recording.program.nodes if isinstance(node.value, ScriptFunction)]
    return [recording.captured, *callees]


def trace_methods(
    module: Any, calls: dict[str, Call], others: list[dict[str, Call]], options: Options, callable_as: str = ""
) -> Any:
    """`callable_as` names a method that also becomes `forward`."""
    if "forward" in calls and any(GLOBAL_HOOKS):
        raise Error("a module cannot be traced under global forward hooks, which would run twice: add them afterwards")
    traces: dict[str, GuardedTrace] = {}
    passed: list[Any] = []
    with current.paused():
        for name, call in calls.items():
            if not callable(method := getattr(module, name, None)):
                raise Error(f"{type(module).__name__} has no method {name!r} to trace")
            target = Target(module if name == "forward" else method, name, module)
            traces[name], recording = _trace(target, call, [other[name] for other in others if name in other], options)
            passed += recording.passed
            # no submodule ran, and the root runs global hooks around its trace
            if not any(node.scope for node in recording.program.nodes):
                traces[name] = traces[name].without(GLOBAL_HOOKS)
        if callable_as:
            traces["forward"] = traces[callable_as]
        return LiveModule(replica_with(module, traces, passed), options.optimize)


def module_of(function: Any) -> Any:
    """The module whose method this is, if it is one."""
    owner = function.__self__ if isinstance(function, types.MethodType) else None
    return owner if isinstance(owner, nn.Module) and getattr(owner, function.__name__, None) == function else None


def graph_and_output(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Graph, Any]:
    root = function if isinstance(function, torch.nn.Module) else module_of(function)
    recording, output = record(Target(function, name_of(function), root), args, kwargs)
    if recording.refusal is not None:
        raise Error(recording.refusal)
    with current.paused():
        return Graph(recording.program.build(True).graph), output
