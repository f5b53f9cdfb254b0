"""Works out what Python state a bytecode instruction reads or changes, given its operands.

For `table[key]`, `load_item` records a read of that one item. A function written in C cannot be stepped through, so a
call to one is modelled here: `len(table)` reads the size, and an unknown function is assumed to read all its arguments.
"""

from __future__ import annotations

import collections
import contextvars
import functools
import io
import operator
import os
import pickle
import re
import stat
import time
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy
import torch

from rushlight import _native
from rushlight._standins.modules import GLOBAL_HOOKS
from rushlight._tracing import cached_sizes, sites, threads
from rushlight._tracing.bytecode import Step
from rushlight._tracing.lookups import Lookups, is_a
from rushlight._tracing.reads import CONTAINERS, RANDOM_SOURCES, Reads
from rushlight._tracing.state_guard import MISSING, Question

_BOUND = (types.BuiltinMethodType, types.MethodWrapperType)
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)
_CACHED = type(functools.cache(id))

# Functions that do what a method of their first argument does.
_AS_METHODS: dict[int, str] = {
    id(function): name
    for name, functions in {
        "__getattribute__": (getattr, hasattr),
        "__setattr__": (setattr, delattr),
        "__len__": (len, bool),
        "__next__": (next,),
        "__iter__": (iter,),
        "__getitem__": (operator.getitem,),
        "__contains__": (operator.contains,),
    }.items()
    for function in functions
}
_READ_NOTHING = frozenset(map(id, (isinstance, issubclass, type, id, callable, super, vars, print)))
_READ_NOTHING |= {id(functools.partial), id(weakref.ref)}
_ITERATE = frozenset(map(id, (list, tuple, set, frozenset, enumerate, zip, reversed)))
_MAKE_MAPPINGS = frozenset(map(id, (dict, collections.OrderedDict, collections.defaultdict)))
_READ_ATTRIBUTES = frozenset(map(id, (pickle.dumps, pickle.dump)))
_SHARE_MEMORY = frozenset(map(id, (torch.from_numpy, torch.as_tensor, torch.asarray)))
_CLOCK_NAMES = [name + unit for name in ("time", "monotonic", "perf_counter", "process_time") for unit in ("", "_ns")]
_CLOCKS = frozenset(map(id, (os.urandom, *(getattr(time, name) for name in _CLOCK_NAMES))))
_ADVANCE = frozenset({"send", "read", "readline", "readlines", "readinto"})
_ADD = frozenset({"extend", "extendleft", "appendleft", "insert", "update", "rotate", "reverse", "move_to_end"})
_READ_AND_CHANGE = frozenset(
    {"pop", "popleft", "popitem", "remove", "sort", "difference_update", "intersection_update"}
)


class Accesses:
    """Each public method takes a `Step` and its operands, or the frame if the instruction has no operands."""

    def __init__(self, reads: Reads, lookups: Lookups, assume_tensor: Callable[[Any], Any]) -> None:
        self._assume_tensor = assume_tensor
        self._reads = reads
        self._lookups = lookups

    # Variables

    def load_global(self, step: Step, frame: types.FrameType) -> None:
        name, reads = step.argument, self._reads
        value = dict.get(frame.f_globals, name, MISSING)
        if reads.is_by_library:
            if name.startswith("_") and is_a(value, CONTAINERS) and not any(value is hooks for hooks in GLOBAL_HOOKS):
                reads.ignore(value)  # a library's private cache
                return
            # Users monkey-patch PyTorch's functions, but seldom other libraries', so only those are guarded.
            if value is MISSING or (callable(value) and sites.package_of(frame) != "torch"):
                return
        reads.item(reads.note_lasting(frame.f_globals), name, f"the global `{name}`")
        if value is MISSING:
            reads.item(reads.note_lasting(frame.f_builtins), name, f"the builtin `{name}`")
        self._lookups.function(value)

    def store_global(self, step: Step, frame: types.FrameType) -> None:
        self._reads.write(self._reads.note_lasting(frame.f_globals), step.argument, step.is_update)

    def load_cell(self, step: Step, frame: types.FrameType) -> None:
        name, slot = step.argument
        if type(cell := _native.local_slot(frame, slot)) is types.CellType:
            self._reads.part(cell, Question.CELL, None, f"`{name}`", None)

    def store_cell(self, step: Step, frame: types.FrameType) -> None:
        self._reads.write(_native.local_slot(frame, step.argument[1]), None, step.is_update)

    # Attributes

    def load_attribute(self, step: Step, owner: Any) -> None:
        self._lookups.attribute(owner, step.argument)

    def load_inherited(self, step: Step, _: Any, cls: Any, receiver: Any) -> None:
        if is_a(cls, type) and (is_a(receiver, cls) or (is_a(receiver, type) and issubclass(receiver, cls))):
            self._lookups.attribute(super(cls, receiver), step.argument)

    def store_attribute(self, step: Step, owner: Any) -> None:
        self._lookups.store_attribute(owner, step.argument, step.is_update)

    def special_method(self, receiver: Any, name: str) -> None:
        """Records the implicit lookup of a special method that Python made for an operator, a call or a statement."""
        if type(receiver) is types.CellType and receiver != types.CellType():
            receiver = receiver.cell_contents
        self._lookups.member(type(receiver).__mro__, name)

    def match_class(self, step: Step, subject: Any, cls: Any, names: tuple[str, ...]) -> None:
        for name in (*getattr(cls, "__match_args__", ())[: step.argument], *names):
            self._lookups.attribute(subject, name)

    # Items

    def load_item(self, step: Step, container: Any, key: Any) -> None:
        self._lookups.item(container, key)

    def load_slice(self, step: Step, container: Any, start: Any, stop: Any) -> None:
        self._lookups.item(container, slice(start, stop))

    def store_item(self, step: Step, container: Any, key: Any) -> None:
        self._lookups.store_item(container, key, step.is_update)

    def delete_item(self, step: Step, container: Any, key: Any) -> None:
        self._lookups.store_item(container, key if is_a(container, dict) else slice(None))

    def store_slice(self, step: Step, container: Any, start: Any, stop: Any) -> None:
        self._lookups.store_item(container, slice(start, stop))

    def contains(self, step: Step, key: Any, container: Any) -> None:
        self._lookups.membership(container, key)

    def compare_identity(self, step: Step, *operands: Any) -> None:
        if not self._reads.is_by_library and all(is_a(operand, torch.Tensor) for operand in operands):
            self._reads.identity_site = self._reads.identity_site or sites.user_site()

    def measure(self, step: Step, value: Any) -> None:
        if is_a(value, numpy.ndarray):
            self._reads.whole(value)
        self._lookups.size(value)

    def iterate(self, step: Step | None, value: Any) -> None:
        if is_a(value, dict):
            self._reads.keys(value)
        elif is_a(value, Iterator):
            self._reads.advance(value)
        else:
            self._lookups.items(value)

    def merge(self, step: Step, mapping: Any) -> None:
        self._lookups.items(mapping)

    def compute(self, step: Step, *operands: Any) -> None:
        self._lookups.contents(*operands)

    def combine(self, step: Step, *operands: Any) -> None:
        """Joining or repeating containers does not look inside their items."""
        if all(type(operand) in (list, tuple, dict, int) for operand in operands):
            self._copy_from(operands)
        else:
            self._lookups.contents(*operands)

    def _copy_from(self, sources: Iterable[Any]) -> None:
        for source in sources:
            self._lookups.items(source)
            if is_a(source, Iterator):
                self._reads.advance(source)

    def compute_in_place(self, step: Step, target: Any, other: Any) -> None:
        if is_a(target, (list, dict)):
            self._copy_from([other])
        else:
            self._lookups.contents(other)
        if is_a(target, CONTAINERS):
            self._reads.rearrange(target)

    # Calls

    def call_unpacked(self, step: Step, callee: Any, args: Any, kwargs: Any = None) -> None:
        self.iterate(step, args)
        self._lookups.items(kwargs)
        named = kwargs if type(kwargs) is dict else {}
        self._call(callee, [*(args if type(args) in (tuple, list) else ()), *named.values()], tuple(named))

    def call(self, step: Step, callee: Any, *args: Any) -> None:
        if step.argument is None:
            self._call(callee, list(args[:-1]), args[-1])
        else:
            self._call(callee, list(args), step.argument)

    def _call(self, callee: Any, args: list[Any], keywords: tuple[str, ...]) -> None:
        """`keywords` names the last of the `args`."""
        lookups, cls = self._lookups, type(callee)
        lookups.function(callee)
        if not self._reads.is_by_library and threads.hands_over(callee):
            work = [callee, *args] if is_a(callee, type) else args[1:]
            threads.assume_reachable(work, self._reads, lookups, self._assume_tensor)
        if cls is types.FunctionType:
            return
        if cls is types.MethodType:
            self._call(callee.__func__, [callee.__self__, *args], keywords)
        elif is_a(callee, functools.partial):
            self._call(callee.func, [*callee.args, *args, *callee.keywords.values()], (*keywords, *callee.keywords))
        elif id(callee) in _AS_METHODS and args:
            self._method(_AS_METHODS[id(callee)], args[0], args[1:])
        elif is_a(callee, _UNBOUND) and args:
            self._method(callee.__name__, args[0], args[1:])
        elif (
            is_a(callee, _BOUND)
            and not is_a(callee.__self__, (types.ModuleType, types.NoneType))
            and not self._is_setting_getter(callee)
        ):
            self._method(callee.__name__, callee.__self__, args)
        elif id(callee) in _ITERATE:
            for argument in args:
                self.iterate(None, argument)
        elif id(callee) in _SHARE_MEMORY and args and type(args[0]) is numpy.ndarray:
            self._reads.whole(args[0])
            self._reads.shared_array = None if self._reads.is_for_output else args[0]
        elif id(callee) in _CLOCKS:
            self._read_clock()
        elif callee is os.stat or callee is os.listdir:
            self._ask_about_path(args, _kind_of if callee is os.stat else os.listdir)
        elif not args and self._is_setting_getter(callee):
            self._reads.part(callee, Question.CALL, (cls.__call__,), f"`{callee.__name__}()`", None, optional=True)
        elif callee is open:
            self._open(args)
        elif id(callee) in _MAKE_MAPPINGS:
            self._copy_from(args)
            self._copy_from(pair for pairs in args[:1] if type(pairs) in (list, tuple) for pair in pairs)
        elif cls is _CACHED:
            self._cached(callee, args, keywords)
        elif id(callee) not in _READ_NOTHING and not self._runs_python(callee):
            self._consume(callee, args)

    def _runs_python(self, callee: Any) -> bool:
        classes, names = (callee, ("__new__", "__init__")) if is_a(callee, type) else (type(callee), ("__call__",))
        members = [self._lookups.member(classes.__mro__, name) for name in names]
        return any(is_a(member, (types.FunctionType, staticmethod)) for member in members)

    def _cached(self, function: Any, args: list[Any], keywords: tuple[str, ...]) -> None:
        """Guards what a `functools.cache` returns, which may change if it is cleared.

        The check is deferred, since calling it now would fill the cache, and the trace would not see the function run.
        """
        is_plain = all(type(argument) in (int, float, bool, str, types.NoneType) for argument in args)
        if is_plain and not keywords and not self._reads.is_by_library:
            self._reads.later(function, (_applied, tuple(args)), f"what {function.__name__} has cached")
        elif not is_plain and not self._reads.is_for_output:
            count = len(args) - len(keywords)
            named = dict(zip(keywords, args[count:], strict=True))
            self._reads.is_passing_cache = cached_sizes.can_follow(function, tuple(args[:count]), named)

    def _read_clock(self) -> None:
        if not self._reads.is_for_output:
            self._reads.clock_site = self._reads.clock_site or sites.user_site()

    def _open(self, args: list[Any]) -> None:
        writes = any(type(mode) is str and re.fullmatch("[bt]?[wax][bt+]*", mode) for mode in args[1:])
        if not writes:
            self._ask_about_path(args, _stamp_of)

    def _ask_about_path(self, args: list[Any], question: Callable[[Any], Any]) -> None:
        if args and is_a(args[0], (str, bytes, os.PathLike)):
            self._reads.later(os.fspath(args[0]), (question,), f"the file {os.fsdecode(args[0])}")

    def _is_setting_getter(self, callee: Any) -> bool:
        """Whether it reads a global setting, such as torch.get_num_threads or those behind torch.backends.

        Calls from PyTorch's own layers are ignored, since those only choose between equivalent implementations.
        """
        if type(callee) is not types.BuiltinFunctionType or not str(callee.__module__).startswith("torch"):
            return False
        asker = str(next(sites.frames()).f_globals.get("__name__"))
        is_asked = not self._reads.is_by_library or asker == "torch" or asker.startswith("torch.backends")
        return is_asked and callee.__name__.lstrip("_").startswith(("get_", "is_"))

    def _consume(self, callee: Any, args: list[Any]) -> None:
        """For a function in C that may read all of any container that it is given."""
        self._lookups.contents(*args)
        for argument in args:
            if is_a(argument, (Iterator, *RANDOM_SOURCES)) and not is_a(argument, io.IOBase):
                self._reads.advance(argument)
        getters = [value for value in (callee, *args) if value is getattr or type(value) is operator.attrgetter]
        if id(callee) in _READ_ATTRIBUTES:
            self._lookups.named_attributes(args, None)
        elif getters:
            paths = [getter.__reduce__()[1] if getter is not getattr else args for getter in getters]
            self._lookups.named_attributes(args, _names_in(paths))

    def _method(self, name: str, receiver: Any, args: list[Any]) -> None:
        lookups, reads = self._lookups, self._reads
        if name in ("__getattribute__", "__setattr__", "__delattr__"):
            if args and is_a(args[0], str) and name == "__getattribute__":
                lookups.attribute(receiver, args[0])
            elif args and is_a(args[0], str):
                lookups.store_attribute(receiver, args[0], False)
        elif name == "__next__" or (name in _ADVANCE and is_a(receiver, Iterator)):
            reads.advance(receiver)
        elif name in ("now", "utcnow", "today") and is_a(receiver, type):
            self._read_clock()
        elif name == "__len__":
            lookups.size(receiver)
        elif name == "__iter__":
            self.iterate(None, receiver)
        elif name in ("__reduce__", "__reduce_ex__", "__getstate__"):
            lookups.named_attributes([receiver], None)
        elif type(receiver) is contextvars.ContextVar:
            if name == "get":
                reads.part(receiver, Question.CALL, (contextvars.ContextVar.get,), f"`{receiver.name}`", None)
            else:
                reads.write(receiver, None)
        elif name in ("format", "format_map") and type(receiver) is str:
            lookups.named_attributes(args, _names_in(re.findall(r"\.(\w+)", receiver)))
        elif not (
            is_a(receiver, (*CONTAINERS, types.MappingProxyType)) and self._container_method(name, receiver, args)
        ):
            self._consume(None, [receiver, *args])

    def _container_method(self, name: str, container: Any, args: list[Any]) -> bool:
        """Models a container's method. Returns False if it is unknown, and so may read everything."""
        lookups, reads, is_keyed = self._lookups, self._reads, is_a(container, (dict, set))
        if name in ("__getitem__", "get") and args:
            lookups.item(container, args[0])
        elif name == "__contains__" and args:
            lookups.membership(container, args[0])
        elif name in ("setdefault", "pop") and is_a(container, dict) and args:
            lookups.item(container, args[0])
            if name == "pop" or not dict.__contains__(container, args[0]):
                lookups.store_item(container, args[0])
        elif (name == "__setitem__" or (is_keyed and name in ("__delitem__", "add", "discard"))) and args:
            lookups.store_item(container, args[0])
        elif name == "update" and is_a(container, dict) and [*map(type, args)] == [dict]:
            lookups.items(args[0])
            for key in args[0]:
                lookups.store_item(container, key)
        elif name == "keys" and is_a(container, dict):
            reads.keys(container)
        elif name in ("values", "items", "copy"):
            lookups.items(container)
        elif name == "append":
            reads.append(container)
        elif name == "clear":
            reads.clear(container)
        elif name == "pop" and not args and reads.history(container).appended:
            reads.history(container).appended -= 1
        elif name == "extend" and is_a(container, list):
            self._copy_from(args)
            reads.rearrange(container)
        elif name in _ADD or name in _READ_AND_CHANGE:
            self._consume(None, args + [container] * (name in _READ_AND_CHANGE))
            reads.rearrange(container)
        else:
            return False
        return True


def _applied(function: Any, args: tuple[Any, ...]) -> Any:
    return function(*args)


def _kind_of(path: str | bytes) -> int:
    return stat.S_IFMT(os.stat(path).st_mode)


def _stamp_of(path: str | bytes) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _names_in(texts: Any) -> set[str]:
    if type(texts) is str:
        return set(texts.split("."))
    return {name for text in texts for name in _names_in(text)} if type(texts) in (list, tuple) else set()
