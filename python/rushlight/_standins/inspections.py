"""Code that only inspects the program: signatures, caches, loggers and context variables.

Python answers these with no warning, and mostly with no flush. Freezing and saving ask ahead, and keep the answers
(vm/inspection.h). Where no answer was kept, a saved program runs the fallback.
"""

from __future__ import annotations

import contextvars
import copyreg
import functools
import inspect
import logging
import os
import sys
import types
import weakref
from typing import Any

from rushlight import _native
from rushlight._source.generated import primitive
from rushlight._standins import caches

log_levels = primitive("log_levels")
log_message = primitive("log_message")
require_unset = primitive("require_unset")
thread_values = primitive("thread_values")

# By module, the functions whose results depend on their arguments alone, and which change nothing.
_PURE = {
    "importlib.metadata": {"version"},
    "importlib.util": {"find_spec"},
    "inspect": {"getfullargspec", "isclass", "isfunction", "isgeneratorfunction", "ismethod", "signature", "unwrap"}
    | {f"Parameter.{name}" for name in ("annotation", "default", "kind", "name")}
    | {"Signature.parameters", "Signature.return_annotation"},
    "logging": {"getLogger"},
    "typing": {"get_args", "get_origin", "get_type_hints"},
}
_LEVELS = {name: getattr(logging, name.upper()) for name in ("debug", "info", "warning", "error", "critical")}
_PARAMETERS = vars(inspect.Signature)["parameters"].fget
_MOST_SOURCES = 4096  # functions may wrap each other in a ring
_CACHED = type(functools.lru_cache(int))
_COPY_PROTOCOL = ("__deepcopy__", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__", "__getnewargs__")
# A program names a cache by a number, so that a copy of the program holds nothing of it.
_ENTRIES: weakref.WeakValueDictionary[int, caches.Entries] = weakref.WeakValueDictionary()


class Inspection:
    """The rules for one function. Each method takes the arguments of a call."""

    is_repeatable = True  # asking twice is the same as asking once
    is_lasting = True
    is_cache = False
    compares_arguments = False  # so it cannot be asked about a copy of an object

    def __init__(self, function: Any, fallback: Any = None) -> None:
        self.ask, self.fallback = function, fallback
        self.name = getattr(function, "__qualname__", "a cached function")

    def has_run(self) -> bool:
        """Whether Python may have run the code that the fallback leads to."""
        return True

    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        """Whether it is sure to run none of the program's code."""
        return True

    def may_freeze(self, /, *args: Any, **kwargs: Any) -> bool:
        return True

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        return True


class _Description(Inspection):
    """Its answer is a new object each time, but a replay may use the last while `sources` gives the same objects."""

    def sources(self, subject: Any = None, /, *args: Any, **kwargs: Any) -> list[Any] | None:
        """All that the answer is made from, or None if we cannot tell."""
        if type(subject) is inspect.Signature:
            return []
        found: list[Any] = []
        function = subject.__func__ if type(subject) is types.MethodType else subject
        while type(function) is types.FunctionType and not args and not kwargs and len(found) < _MOST_SOURCES:
            found += function.__code__, function.__defaults__
            for table in function.__kwdefaults__ or {}, function.__annotations__, function.__dict__:
                found += *table, *table.values(), None
            if "__wrapped__" not in function.__dict__:
                return found
            function = function.__dict__["__wrapped__"]
        # A frozen copy of a function cannot change.
        is_copy = type(vars(function).get("_handle")) is _native.Handle if hasattr(function, "__dict__") else False
        return found if is_copy and "__wrapped__" not in vars(function) and not args and not kwargs else None


class Changing(Inspection):
    """Its answer is for now alone."""

    def may_freeze(self, /, *args: Any, **kwargs: Any) -> bool:
        return False

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        return False


class _State(Changing):
    """A file starts with the answer that there is when it is saved."""

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        return True


class _Effect(Changing):
    is_repeatable = False


class Message(_Effect):
    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        return False


class _Cached(Changing):
    """A function under `lru_cache`. Compiled code shares Python's cache, apart from keys that only it has."""

    is_cache = compares_arguments = True

    def __init__(self, function: Any) -> None:
        entries = self._entries = caches.Entries(function)
        _ENTRIES[id(entries)] = entries
        settings = entries.room, entries.is_typed, function.__wrapped__
        super().__init__(function, functools.partial(_remembered, {}, id(entries), *settings))
        self.is_lasting = "<locals>" not in self.name

    def has_run(self) -> bool:
        return bool(self.ask.cache_info().misses)

    def is_quiet(self, /, *args: Any, **kwargs: Any) -> bool:
        return self._entries.has(args, kwargs)

    def may_save(self, /, *args: Any, **kwargs: Any) -> bool:
        """A miss would run the function, perhaps for a branch that never runs."""
        return self._entries.has(args, kwargs) and not _is_for_message(args)


def _is_for_message(key: Any) -> bool:
    """As in `warning_once`. Each process that loads the program is to get the message."""
    return type(key) is tuple and any(isinstance(part, logging.Logger) for part in key)


def _is_saved() -> bool:
    return False


def _saved_entries(cache: int) -> dict[Any, Any]:
    return {key: result for key, result in _ENTRIES[cache].copy().items() if not _is_for_message(key)}


def _remembered(table: Any, cache: Any, room: Any, is_typed: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _is_saved() and (entries := _saved_entries(cache)):
        table.update(entries)
        entries.clear()
    return caches.call_cached(table, room, is_typed, function, args, kwargs)


def _log(self: Any, level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    if self.isEnabledFor(level):
        _emit(self, level, msg, args, kwargs)


def _log_at(level: int, self: Any, msg: Any, *args: Any, **kwargs: Any) -> None:
    if self.isEnabledFor(level):
        _emit(self, level, msg, args, kwargs)


def _emit(logger: Any, level: int, message: Any, args: Any, options: Any) -> None:
    """Logs from a frame that looks like the compiled call's, for the record to take its file and line from."""
    places, depth = _native.running_places(), max(options.get("stacklevel", 1), 1)
    settings = {**options, "stacklevel": 1}
    emit: Any = lambda: logger._log(level, message, args, **settings)  # noqa: E731 (it must be one line)
    if places:
        file, line, name = places[min(depth, len(places)) - 1]
        emit.__code__ = emit.__code__.replace(co_filename=file, co_firstlineno=line, co_name=name.rpartition(".")[2])
    emit()


def _emit_by_name(logger: Any, level: int, message: Any, args: Any, options: Any) -> None:
    for name, value in options.items():
        if value and name != "stacklevel":
            raise NotImplementedError(f"a saved program cannot log with {name}")
    values = args[0] if len(args) == 1 and isinstance(args[0], dict) and args[0] else args
    log_message(logger.name, level, str(message) % values if args else str(message))


def levels_of_logger(name: str) -> tuple[int, int]:
    """Its effective level, and the lowest one that it is enabled for."""
    logger = logging.getLogger(name)
    level = logger.getEffectiveLevel()
    return level, sys.maxsize if logger.disabled else max(level, logger.manager.disable + 1)


def log_by_name(name: str, level: int, message: str) -> None:
    if (logger := logging.getLogger(name)).isEnabledFor(level):
        _emit(logger, level, message, (), {})


def environment_values(environment: Any, name: Any) -> tuple[Any, ...]:
    return (environment[name],) if name in environment else ()


def _unset_variable(environment: Any, name: Any) -> tuple[Any, ...]:
    """A file neither keeps nor reads a value, since that may be a secret."""
    require_unset(name)
    return ()


def _read_variable(environment: Any, name: Any) -> Any:
    for value in environment_values(environment, name):
        return value
    raise KeyError(name)


def _present_value(variable: Any) -> tuple[Any, ...]:
    return (variable.get(),) if variable in contextvars.copy_context() else ()


def default_of_variable(variable: Any) -> tuple[Any, ...]:
    """In a tuple, which is empty if it has no default."""
    try:
        return (contextvars.Context().run(variable.get),)
    except LookupError:
        return ()


def _get(variable: Any, *default: Any) -> Any:
    found = thread_values().get(id(variable)) or _present_value(variable)
    for value in found or default or default_of_variable(variable):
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


def with_type_arguments(generic: Any, arguments: Any) -> Any:
    return generic[arguments]


_OWN_RULES: dict[int, Inspection] = {}


def add(*more: Inspection) -> None:
    _OWN_RULES.update({id(rules.ask): rules for rules in more})


add(
    Inspection(copies_plainly),
    Inspection(with_type_arguments),
    Inspection(default_of_variable),
    _State(_present_value),
    _State(_saved_entries),
    Changing(_is_saved, lambda: True),
    Changing(logging.Logger.getEffectiveLevel, lambda self: log_levels(self.name)[0]),
    Changing(logging.Logger.isEnabledFor, lambda self, level: level >= log_levels(self.name)[1]),
    Changing(environment_values, _unset_variable),
    Message(_emit, _emit_by_name),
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
        return (_Description if value in (inspect.signature, _PARAMETERS) else Inspection)(value)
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
