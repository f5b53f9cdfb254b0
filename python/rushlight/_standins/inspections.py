"""Code that only inspects the program: signatures, caches, loggers and context variables.

Python answers these with no warning, and mostly with no flush. Freezing and saving ask ahead, and keep the answers
(vm/inspection.h). Where no answer was kept, a saved program runs the fallback.
"""

from __future__ import annotations

import contextvars
import copyreg
import functools
import logging
import os
import sys
import types
import warnings
from typing import Any

from rushlight._source.generated import primitive

require_unset = primitive("require_unset")
thread_values = primitive("thread_values")

# By module, the functions whose results depend on their arguments alone, and which change nothing.
_PURE = {
    "importlib.metadata": {"version"},
    "importlib.util": {"find_spec"},
    "inspect": {"getfullargspec", "isclass", "isfunction", "isgeneratorfunction", "ismethod", "signature", "unwrap"}
    | {f"Parameter.{name}" for name in ("annotation", "default", "kind", "name")}
    | {"Signature.parameters", "Signature.return_annotation"},
    "logging": {"Logger.getEffectiveLevel", "Logger.isEnabledFor", "getLogger"},
    "typing": {"get_args", "get_origin", "get_type_hints"},
}
_LEVELS = {name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "error", "critical")}
_CACHED = type(functools.lru_cache(int))
_COPY_PROTOCOL = ("__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__getnewargs__")
_MOST_SEEN_KEYS = 4096


class Inspection:
    """The rules for one function. Each method takes the arguments of a call."""

    is_repeatable = True  # asking twice is the same as asking once
    is_lasting = True
    compares_arguments = False

    def __init__(self, function: Any, fallback: Any = None) -> None:
        self.ask, self.fallback = function, fallback
        self.name = getattr(function, "__qualname__", "a cached function")

    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether it is sure to run none of the program's code."""
        return True

    def may_freeze(self, /, *args: Any, **kwargs: Any) -> bool:
        return True

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        return True


class Changing(Inspection):
    """Its answer is for now alone."""

    def may_freeze(self, /, *args: Any, **kwargs: Any) -> bool:
        return False

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        return False


class _Effect(Changing):
    is_repeatable = False


class Message(_Effect):
    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        return False


class _Cached(Inspection):
    """A function under `lru_cache`. Compiled code shares Python's cache, apart from keys that only it has."""

    compares_arguments = True

    def __init__(self, function: Any) -> None:
        room = function.cache_parameters()
        super().__init__(function, functools.partial(_remembered, {}, room["maxsize"], function.__wrapped__))
        self.is_lasting = "<locals>" not in self.name
        self._seen: set[int] = set()
        self._counts = function.cache_info()

    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        before, now = self._counts, self.ask.cache_info()
        self._counts = now
        may_have_evicted = now.currsize == now.maxsize and now.misses != before.misses
        if may_have_evicted or now.currsize < before.currsize or not now.currsize or len(self._seen) > _MOST_SEEN_KEYS:
            self._seen.clear()
        key = hash((args, *kwargs.items()))
        is_seen = key in self._seen
        self._seen.add(key)
        return is_seen

    def may_freeze(self, /, *args: Any, **kwargs: Any) -> bool:
        """It may be in a branch that never runs, and a frozen program can still ask."""
        return False

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        """One that is given a logger is there for its message."""
        return not any(isinstance(value, logging.Logger) for value in args)


def _remembered(results: Any, room: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A tensor that the program has made is a new key each time.
    for value in (*args, *kwargs.values()):
        if hasattr(value, "is_sparse"):
            return function(*args, **kwargs)
    key = (args, tuple(kwargs.items()))
    for result in results.get(key, ()):
        return result
    result = function(*args, **kwargs)
    results[key] = (result,)
    if room is not None and len(results) > room:
        results.pop(next(iter(results)), None)
    return result


def _log(self: Any, level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    if self.isEnabledFor(level):
        _emit(self, level, msg, args, kwargs)


def _log_at(level: int, self: Any, msg: Any, *args: Any, **kwargs: Any) -> None:
    if self.isEnabledFor(level):
        _emit(self, level, msg, args, kwargs)


def _emit(logger: Any, level: int, message: Any, args: Any, options: Any) -> None:
    logger._log(level, message, args, **options)


def _emit_as_warning(logger: Any, level: int, message: Any, args: Any, options: Any) -> None:
    warnings.warn(str(message) % args if args else str(message), stacklevel=1)


def _variable(environment: Any, name: Any) -> tuple[Any, ...]:
    return (environment[name],) if name in environment else ()


def _unset_variable(environment: Any, name: Any) -> tuple[Any, ...]:
    """A file neither keeps nor reads a value, since that may be a secret."""
    require_unset(name)
    return ()


def _read_variable(environment: Any, name: Any) -> Any:
    for value in _variable(environment, name):
        return value
    raise KeyError(name)


def _initial_value(variable: Any) -> tuple[Any, ...]:
    """In a tuple, which is empty if it has no default."""
    try:
        return (contextvars.Context().run(variable.get),)
    except LookupError:
        return ()


def _get(variable: Any, *default: Any) -> Any:
    for value in thread_values().get(id(variable), default) or _initial_value(variable):
        return value
    raise LookupError("a context variable has no value")


def _set(variable: Any, value: Any) -> Any:
    values = thread_values()
    token = values.get(id(variable), ())
    values[id(variable)] = (value,)
    return token


def _reset(variable: Any, token: Any) -> None:
    if token:
        thread_values()[id(variable)] = token
    else:
        thread_values().pop(id(variable), None)


def copies_plainly(cls: Any) -> bool:
    """Whether a copy of an instance is a new one with the same attributes."""
    package = cls.__module__.partition(".")[0]
    if package in sys.stdlib_module_names or package == "torch" or cls.__new__ is not object.__new__:
        return False
    is_usual = all(getattr(cls, name, None) is getattr(object, name, None) for name in _COPY_PROTOCOL)
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return is_usual and not has_slots and cls not in copyreg.dispatch_table and type(cls).__call__ is type.__call__


_OWN_RULES: dict[int, Inspection] = {}


def add(*more: Inspection) -> None:
    _OWN_RULES.update({id(rules.ask): rules for rules in more})


add(
    Inspection(copies_plainly),
    Inspection(_initial_value),
    Changing(_variable, _unset_variable),
    Message(_emit, _emit_as_warning),
    _Effect(contextvars.ContextVar.get, _get),
    _Effect(contextvars.ContextVar.set, _set),
    _Effect(contextvars.ContextVar.reset, _reset),
)


def rules_for(value: Any) -> Inspection | None:
    if type(value) is _CACHED:
        if "_rushlight_rules" not in vars(value) or vars(value)["_rushlight_rules"].ask is not value:
            vars(value)["_rushlight_rules"] = _Cached(value)
        return vars(value)["_rushlight_rules"]  # type: ignore[no-any-return]
    if isinstance(value, types.FunctionType) and value.__qualname__ in _PURE.get(value.__globals__.get("__name__"), ()):  # type: ignore[arg-type]
        return Inspection(value)
    return _OWN_RULES.get(id(value))


def stand_in(value: Any) -> tuple[Any, ...] | None:
    """A function, and the arguments that go before those of a call."""
    if isinstance(value, types.BuiltinMethodType) and isinstance(value.__self__, contextvars.ContextVar):
        return getattr(contextvars.ContextVar, value.__name__), value.__self__
    if value is type(os.environ).__getitem__:
        return (_read_variable,)
    if value is os.getenv:
        return type(os.environ).get, os.environ
    if not isinstance(value, types.FunctionType) or value not in vars(logging.Logger).values():
        return None
    if value.__name__ in _LEVELS and value.__module__ == "logging":
        return _log_at, _LEVELS[value.__name__]
    return (_log,) if value.__qualname__ == "Logger.log" else None
