"""What a trace assumes about Python's state, as checks that `python/native/traced_state.cpp` makes in every call.

`x * settings.TABLE["gain"]` gives three, each of one item of a dict: of the globals, of the module's attributes, and of
the table. An attribute of a class is an item of each dict along its bases, which is missing from all but the last.
"""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from rushlight import _native
from rushlight._tracing.program import guard_message
from rushlight._tracing.sites import Site

MISSING: Any = object()


class Question(enum.IntEnum):
    """What a check asks of its owner. The native code has them in this order."""

    ITEM = 0  # of a dict, under the key
    SIZE = 1  # of a list or a dict
    CONTENTS = 2  # of a list, a dict or an array, which are compared with a copy
    CLASS = 3  # of an object, and whether the key is still its __dict__
    FUNCTION = 4  # its code and its defaults
    CELL = 5
    CALL = 6  # the key is a function and at most one more argument for it
    PART = 7  # likewise, but the result is an array, which is compared with a copy
    CHAINED_ITEM = 8  # the key is the item's key, followed by the dicts to try if the owner lacks it


class Check(NamedTuple):
    question: Question
    owner: Any
    key: Any
    expected: Any
    subject: str
    site: Site

    def holds(self) -> bool:
        return _native.check_holds(self, MISSING)

    def assumption(self) -> str:
        """Describes the check for an error message. It never shows a string, which could be a secret."""
        if self.expected is MISSING:
            return f"{self.subject} is missing"
        is_shown = type(self.expected) in (bool, int, float, type(None))
        return f"{self.subject} is {self.expected!r}" if is_shown else f"{self.subject} is unchanged"


def copy_of(container: Any) -> Any:
    """A shallow copy, of a built-in class so that none of the user's code runs."""
    for mapping in (collections.OrderedDict, dict):
        if isinstance(container, mapping):
            return dict(mapping.items(container))
    for sequence in (list, collections.deque):
        if isinstance(container, sequence):
            return list(sequence.__iter__(container))  # type: ignore[arg-type]
    if isinstance(container, set):
        return set.copy(container)
    return container.copy() if hasattr(container, "copy") else container[:]


def answer(question: Question, owner: Any, key: Any) -> Any:
    try:
        match question:
            case Question.ITEM:
                return dict.get(owner, key, MISSING)
            case Question.CHAINED_ITEM:
                return collections.ChainMap(owner, *key[1:]).get(key[0], MISSING)
            case Question.SIZE:
                return (dict if isinstance(owner, dict) else list).__len__(owner)
            case Question.CONTENTS:
                return copy_of(owner)
            case Question.CLASS:
                return type(owner)
            case Question.FUNCTION:
                return owner.__code__, owner.__defaults__, owner.__kwdefaults__ and dict(owner.__kwdefaults__)
            case Question.CELL:
                return owner.cell_contents
        result = key[0](owner, *key[1:])
        return result.copy() if question is Question.PART and hasattr(result, "__array_interface__") else result
    except Exception:
        return MISSING


def own_attributes(value: Any) -> dict[str, Any] | None:
    """An object's __dict__, bypassing any __getattribute__."""
    try:
        own = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return own if isinstance(own, dict) else None


def linked(value: Any) -> list[Any]:
    """The objects that code can get from a value without a recorded read, such as a tuple's items."""
    if issubclass(type(value), tuple):
        return list(tuple.__iter__(value))
    if type(value) is types.MethodType:
        return [value.__func__, value.__self__]
    if issubclass(type(value), functools.partial):
        return [value.func, value.args, value.keywords]
    if type(value) is types.FunctionType:
        return [value.__closure__, vars(value)]
    return [] if issubclass(type(value), (type, types.ModuleType)) or (own := own_attributes(value)) is None else [own]


def found_by(check: Check, found: Any) -> list[Any]:
    """The objects in an answer, which may be a copy of a container."""
    is_copy = check.question is Question.CONTENTS or (check.question is Question.CALL and found is not MISSING)
    if is_copy and type(found) in (list, dict):
        return [found, *(found.values() if type(found) is dict else found)]
    return [found]


def reached_by(checks: Iterable[Check]) -> set[int]:
    """The ids of the objects that the checks expect to find."""
    reached: dict[int, Any] = {}
    pending = [value for check in checks if check.expected is not MISSING for value in found_by(check, check.expected)]
    while pending:
        value = pending.pop()
        if id(value) not in reached:
            reached[id(value)] = value
            pending += linked(value)
    return set(reached)


class StateGuard:
    """Owns the checks, which the native guard refers to only weakly."""

    def __init__(self, checks: Iterable[Check], live_functions: list[Any]) -> None:
        """`live_functions` are the Python functions that the trace calls. Freezing and saving drop those calls."""
        self.checks, self.live_functions = tuple(checks), live_functions
        self.handle = _native.traced_state(self, MISSING)

    def complaint(self, index: int) -> str:
        return guard_message(self.checks[index].assumption(), self.checks[index].site)
