"""Tracing. A trace gives what its original would, or it raises: docs/tracing.md has the rules."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from rushlight import _marks
from rushlight._errors import Error
from rushlight._function import Graph, ScriptFunction
from rushlight._modules.proxy import ModuleProxy
from rushlight._script import script
from rushlight._source.annotation_text import signature_of
from rushlight._tracing import current
from rushlight._versions import check_torch


def is_tracing() -> bool:
    """True in code that is being traced, by Rushlight or by torch.jit."""
    torch = sys.modules.get("torch")
    return current.tracer() is not None or (torch is not None and bool(torch.jit.is_tracing()))


_marks.OPERATORS[is_tracing] = "prim::is_tracing"


def _with_decorator_form(plain: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def either(*args: Any, **kwargs: Any) -> Any:
        if "func" in kwargs or (args and (callable(args[0]) or isinstance(args[0], str))):
            return plain(*args, **kwargs)
        if not args:
            return functools.partial(plain, **kwargs)
        return lambda function: plain(function, args[0] if _holds_arguments(args, function) else args, **kwargs)

    return either


def _holds_arguments(examples: tuple[Any, ...], function: Any) -> bool:
    """Whether `@trace((a, b))` stands for two arguments, rather than for one that is a pair."""
    try:
        signature_of(function).bind(*examples)
    except (TypeError, ValueError):
        return len(examples) == 1
    return False


@_with_decorator_form
def trace(
    func: Any,
    example_inputs: Any = None,
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Iterable[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: Any = None,
    _compilation_unit: Any = None,
    example_kwarg_inputs: dict[str, Any] | None = None,
    _store_inputs: bool = True,
) -> Any:
    """Calls a function, a module or a module's method on the examples, and compiles what it did.

    `@trace(example, ...)` is a decorator, and `trace(module, {"method": inputs})` is `trace_module`. Lists and dicts
    may always be returned, so `strict` changes nothing.
    """
    if not _marks.ENABLED:
        return func
    check_torch()
    from rushlight._tracing import ahead

    options = ahead.Options(optimize is None or bool(optimize), check_trace, check_tolerance)
    torch = sys.modules["torch"]
    if isinstance(func, (ScriptFunction, ModuleProxy, torch.jit.ScriptModule)):
        return script(func)
    if not callable(func):
        raise Error(f"trace takes a function, a method or an nn.Module, not {type(func).__name__}")
    if (example_inputs is None) == (example_kwarg_inputs is None):
        raise Error("trace takes either example_inputs or example_kwarg_inputs")
    is_module = isinstance(func, torch.nn.Module)
    if is_module and _names_methods(example_inputs, func):
        return trace_module(func, example_inputs, optimize, check_trace, check_inputs, check_tolerance)
    by_keyword = example_kwarg_inputs is not None
    call = ahead.as_call(example_kwarg_inputs if by_keyword else example_inputs, by_keyword)
    others = [ahead.as_call(other, by_keyword and isinstance(other, dict)) for other in check_inputs or ()]
    module, name = (func, "forward") if is_module else (ahead.module_of(func), ahead.name_of(func))
    if module is None:
        return ahead.trace_function(func, call, others, options)
    return ahead.trace_methods(module, {name: call}, [{name: other} for other in others], options, name)


def _names_methods(example: Any, module: Any) -> bool:
    """A dict may also be the one argument of `forward`."""
    if not isinstance(example, dict) or not example:
        return False
    own = [name for name in example if name == "forward" or not hasattr(sys.modules["torch"].nn.Module, str(name))]
    return len(own) == len(example) and all(callable(getattr(type(module), str(name), None)) for name in own)


def trace_module(
    mod: Any,
    inputs: dict[str, Any],
    optimize: bool | None = None,
    check_trace: bool = True,
    check_inputs: Iterable[dict[str, Any]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    _force_outplace: bool = False,
    _module_class: Any = None,
    _compilation_unit: Any = None,
    example_inputs_is_kwarg: bool = False,
    _store_inputs: bool = True,
) -> Any:
    """Traces each method that `inputs` has examples for. They share the module's parameters and buffers."""
    if not _marks.ENABLED:
        return mod
    check_torch()
    from rushlight._tracing import ahead

    if not isinstance(mod, sys.modules["torch"].nn.Module):
        raise Error(f"trace_module takes an nn.Module, not {type(mod).__name__}")
    if not isinstance(inputs, dict):
        raise Error(f"trace_module takes a dict from the names of methods to examples, not {type(inputs).__name__}")
    first, *others = (
        {name: ahead.as_call(example, example_inputs_is_kwarg) for name, example in examples.items()}
        for examples in (inputs, *(check_inputs or ()))
    )
    options = ahead.Options(optimize is None or bool(optimize), check_trace, check_tolerance)
    return ahead.trace_methods(mod, first, others, options)


def get_trace_graph(f: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> tuple[Graph, Any]:
    """Makes one call, and gives its graph, with the path of the module that ran each operator, and its result."""
    check_torch()
    from rushlight._tracing import ahead

    return ahead.graph_and_output(f, args if isinstance(args, tuple) else (args,), kwargs or {})


def record_trace(f: Any, *args: Any, **options: Any) -> tuple[Graph | None, Any]:
    """Makes one call as `traced(f, **options)` would, and gives its graph and its result. `f` stays as it is."""
    check_torch()
    from rushlight._tracing import on_call

    return on_call.record(f, args, traced(**options).keywords["options"])


def script_if_tracing(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Leaves a function to Python, but scripts it for a trace, which then keeps its branches and loops."""
    scripted = functools.cache(lambda: script(fn))

    @functools.wraps(fn)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if current.tracer() is None:
            return fn(*args, **kwargs)
        with current.paused():
            compiled = scripted()
        return compiled(*args, **kwargs)

    vars(wrapper)["_rushlight_compiled"] = fn
    return wrapper


def traced(
    f_or_module: Any = None,
    *,
    parameters: Iterable[Any] = (),
    optimize: bool = True,
    verify: bool = False,
    time: bool = False,
    enabled: bool = True,
    trace_name: str | None = None,
) -> Any:
    """Traces a function on its first call, and runs the trace from then on. A module gets this for its `forward`.

    `verify` also runs the original on copies, and raises on a mismatch. `time` prints how long each call took.
    `enabled=False` runs the original. Tensors from outside stay live whether or not `parameters` lists them.
    """
    return _on_call(f_or_module, tuple(parameters), optimize, verify, time, enabled, trace_name, False)


def compile(
    f_or_module: Any = None,
    *,
    parameters: Iterable[Any] = (),
    optimize: bool = True,
    verify: bool = False,
    time: bool = False,
    enabled: bool = True,
    trace_name: str | None = None,
) -> Any:
    """As `traced`, but where a guard fails it traces again, and keeps both traces."""
    return _on_call(f_or_module, tuple(parameters), optimize, verify, time, enabled, trace_name, True)


def _on_call(target: Any, *settings: Any) -> Any:
    check_torch()
    from rushlight._tracing import on_call

    options = on_call.Options(*settings)
    if not _marks.ENABLED:
        options = dataclasses.replace(options, enabled=False)
    return functools.partial(on_call.wrap, options=options) if target is None else on_call.wrap(target, options)
