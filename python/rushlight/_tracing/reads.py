"""Collects the Python state that one run has depended on, and turns it into checks.

Reads of all objects are recorded, since there is no telling during the run which objects it has created. At the end,
reads of objects that only the run held are dropped.

A check expects the value from before any change by the run. So a run that changes what it has read leaves a check that
fails at once. The run does not depend on what it overwrites before reading, or on a counter that it only increments, as
in `calls += 1`.
"""

from __future__ import annotations

import array
import collections
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType, FunctionType
from typing import Any

import numpy
import torch

from rushlight import _native
from rushlight._tracing import numbers, sites
from rushlight._tracing.state_guard import Check, Question, answer, copy_of, reached_by

ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), numbers.Int, numbers.Float, torch.dtype})
CONTAINERS = (list, dict, set, collections.deque, bytearray, numpy.ndarray, array.array)
RANDOM_SOURCES = (random.Random, numpy.random.Generator, numpy.random.RandomState)
_SWEEP_INTERVAL = 64


@dataclass(eq=False)
class _Read:
    question: Question
    key: Any
    expected: Any
    subject: str
    site: sites.Site
    is_optional: bool = True  # dropped if the run itself makes it fail
    uses: int = 0
    place: tuple[int, int] | None = None  # the (frame id, line) of the last use


@dataclass(eq=False)
class History:
    """What the run has done to one object."""

    owner: Any
    reads: dict[Any, _Read] = field(default_factory=dict)
    before: Any = None  # a copy of a container, from before its first change
    overwritten: dict[Any, None] = field(default_factory=dict)  # keys, in order
    appended: int = 0
    is_rearranged: bool = False  # changed other than by key
    is_cleared: bool = False
    is_changed_by_user: bool = False
    namespace_of: type | None = None
    advanced_at: sites.Site | None = None  # where it was consumed, if it is an iterator or a random generator


class Reads:
    def __init__(self, count_effects: Callable[[], int]) -> None:
        self.is_for_output = False
        self.is_by_library = False
        self.is_lenient = False  # whether what is read now is dropped if the run itself changes it
        self.is_passing_cache = False  # whether the running instruction is a call that should miss its cache
        self.clock_site: sites.Site | None = None
        self.identity_site: sites.Site | None = None  # where `is` first compared two tensors
        self.shared_array: Any = None  # an array whose memory is about to be shared with a tensor
        self._count_effects = count_effects
        self._place = (0, 0)
        self._histories: dict[int, History] = {}
        self._lasting: dict[int, History] = {}  # of the dicts of modules and classes
        self._ignored: dict[int, Any] = {}
        self._next_sweep = _SWEEP_INTERVAL
        self._deferred: dict[Any, Check] = {}
        self._journal: list[_Read] = []
        self._open_marks = 0
        self._writes = 0

    def stand_at(self, frame: FrameType, is_library: bool, is_for_output: bool) -> None:
        self._place, self.is_by_library, self.is_for_output = (id(frame), frame.f_lineno), is_library, is_for_output

    def ignore(self, owner: Any) -> None:
        self._ignored[id(owner)] = owner

    def note_lasting(self, namespace: dict[str, Any]) -> dict[str, Any]:
        if id(namespace) not in self._lasting:
            self._lasting[id(namespace)] = self._histories.pop(id(namespace), History(namespace))
        return namespace

    def history(self, owner: Any) -> History:
        known = self._lasting.get(id(owner)) or self._histories.get(id(owner))
        if known is None:
            if len(self._histories) >= self._next_sweep:
                self._sweep()
            known = self._histories[id(owner)] = History(owner)
        return known

    def _sweep(self) -> None:
        """Forgets objects that nothing else references, so that temporaries such as lists of activations are freed."""
        probe = History([])
        alone = sys.getrefcount(probe.owner)
        for key in list(self._histories):
            if sys.getrefcount(self._histories[key].owner) <= alone:
                del self._histories[key]
        self._next_sweep = len(self._histories) + max(_SWEEP_INTERVAL, len(self._histories) // 8)

    # Reading

    def _entry(self, history: History, question: Question, key: Any, subject: str, name: Any, source: Any) -> _Read:
        if (question, name) not in history.reads:
            expected = answer(question, source, key)
            if type(expected) is FunctionType:
                expected = vars(expected).get("_rushlight_patches", expected)
            history.reads[question, name] = _Read(question, key, expected, subject, sites.user_site())
        return history.reads[question, name]

    def _use(self, history: History, read: _Read, optional: bool = False) -> None:
        # A library may change its own globals, such as counters and lazily created values, so those reads are optional.
        read.is_optional &= optional or self.is_lenient or (self.is_by_library and id(history.owner) in self._lasting)
        read.uses += 1
        read.place = self._place
        if self._open_marks:
            self._journal.append(read)

    def is_noted(self, owner: Any) -> bool:
        return not self.is_for_output and id(owner) not in self._ignored

    def part(self, owner: Any, question: Question, key: Any, subject: str, name: Any, optional: bool = False) -> None:
        """Records a read of one item, attribute or property. `name` is the key that `write` would be given for it."""
        if not self.is_noted(owner):
            return
        history = self.history(owner)
        if history.is_cleared or name in history.overwritten:
            return
        if history.is_rearranged:
            self.whole(owner)
            return
        self._use(history, self._entry(history, question, key, subject, name, owner), optional)

    def item(self, table: dict[Any, Any], key: Any, subject: str) -> None:
        self.part(table, Question.ITEM, key, subject, key)

    def summary(self, owner: Any, question: Question, key: Any, subject: str) -> None:
        """Records a read of a property of a whole container, such as its length, as it was before the run."""
        if self.is_noted(owner) and not (history := self.history(owner)).is_cleared:
            source = owner if history.before is None else history.before
            self._use(history, self._entry(history, question, key, subject, key, source))

    def size(self, owner: Any) -> None:
        is_plain = isinstance(owner, (list, dict))
        question, key = (Question.SIZE, None) if is_plain else (Question.CALL, (len,))
        self.summary(owner, question, key, f"the length of a {type(owner).__name__}")

    def keys(self, owner: Any) -> None:
        self.summary(
            owner,
            Question.CALL,
            (list if type(owner) is dict else _keys_of,),
            f"the set of keys of a {type(owner).__name__}",
        )

    def whole(self, owner: Any) -> None:
        """Records a shallow read of all of a container's items."""
        if not self.is_noted(owner):
            return
        history, subject = self.history(owner), f"what a {type(owner).__name__} holds"
        if history.overwritten and not history.is_rearranged and isinstance(owner, (list, dict)):
            (self.keys if isinstance(owner, dict) else self.size)(owner)
            for key in history.before if isinstance(owner, dict) else range(len(history.before)):
                self.part(owner, *item_question(owner, key), subject, key)
        elif isinstance(owner, collections.OrderedDict):  # its order is not that of the dict underneath
            self.summary(owner, Question.CALL, (copy_of,), subject)
        elif isinstance(owner, (set, collections.deque)):
            self.summary(owner, Question.CALL, (_members_of if isinstance(owner, set) else copy_of,), subject)
        elif isinstance(owner, numpy.ndarray) and owner.dtype.kind in "mM":  # it offers no buffer
            self.summary(owner, Question.CALL, (numpy.ndarray.tobytes,), subject)
        else:
            self.summary(owner, Question.CONTENTS, None, subject)

    def depends_on_order(self, table: dict[Any, Any]) -> bool:
        """Whether the run has done more with a dict than look up keys and take its length."""
        history = self.history(table)
        return history.before is not None or not all(
            read.question in (Question.ITEM, Question.SIZE)
            or (read.question is Question.CALL and read.key[0] is dict.__contains__)
            for read in history.reads.values()
        )

    def later(self, owner: Any, call: tuple[Any, ...], subject: str) -> None:
        """Records a check whose expected value is computed only when the run has ended."""
        if self.is_noted(owner):
            self._deferred.setdefault(
                (owner, call), Check(Question.CALL, owner, call, None, subject, sites.user_site())
            )

    # Writing. Call these before the change is made.

    def _changing(self, owner: Any) -> History:
        history = self.history(owner)
        self._writes += not self.is_by_library
        history.is_changed_by_user |= not self.is_by_library
        if history.before is None and isinstance(owner, CONTAINERS):
            history.before = copy_of(owner)
        return history

    def write(self, owner: Any, name: Any, is_update: bool = False) -> None:
        history = self._changing(owner)
        for question in (Question.ITEM, Question.CELL, Question.CALL) if is_update else ():
            read = history.reads.get((question, name))
            if read is not None and read.place == self._place:
                read.uses -= not isinstance(read.expected, (torch.Tensor, numpy.ndarray))
                read.place = None
                return
        history.overwritten[name] = None

    def rearrange(self, owner: Any) -> None:
        history = self._changing(owner)
        history.is_rearranged, history.appended = True, 0

    def append(self, owner: Any) -> None:
        history = self._changing(owner)
        history.is_rearranged = True
        history.appended += 1

    def clear(self, owner: Any) -> None:
        history = self._changing(owner)
        history.is_cleared, history.appended = True, 0

    def advance(self, owner: Any) -> None:
        if self.is_noted(owner) and (not self.is_by_library or isinstance(owner, RANDOM_SOURCES)):
            history = self.history(owner)
            history.advanced_at = history.advanced_at or sites.user_site()

    # The reads of a call whose result is only printed are forgotten, unless the call had a side effect.

    def mark(self) -> tuple[int, int]:
        self._open_marks += 1
        return len(self._journal), self._writes + self._count_effects()

    def forget_since(self, mark: tuple[int, int]) -> None:
        self._open_marks -= 1
        if mark[1] == self._writes + self._count_effects():
            for read in self._journal[mark[0] :]:
                read.uses -= 1
            del self._journal[mark[0] :]
        if not self._open_marks:
            self._journal.clear()

    # The end

    def drop_temporaries(self, *holders: Any, lasting: Any = None) -> None:
        """Forgets the objects that only the `holders` keep alive."""
        self._sweep()
        owners = [history.owner for history in self._histories.values()]
        lasts = _native.would_outlive(owners, (self, *holders), (self._lasting, self._ignored, lasting))
        self._histories = {key: kept for (key, kept), keep in zip(self._histories.items(), lasts, strict=True) if keep}

    def stop_checking(self, array: Any) -> bool:
        """Cancels one read of an array's contents, if the array existed before the run and is unchanged."""
        history = self._histories.get(id(array))
        read = history.reads.get((Question.CONTENTS, None)) if history and history.before is None else None
        if read is None or read.uses < 1 or not Check(read.question, array, None, read.expected, "", read.site).holds():
            return False
        if id(array) not in reached_by(check for check, _ in self._used()):
            return False
        read.uses -= 1
        return True

    def histories(self) -> Iterator[History]:
        yield from self._lasting.values()
        yield from self._histories.values()

    def _used(self) -> list[tuple[Check, bool]]:
        return [
            (Check(read.question, history.owner, read.key, read.expected, read.subject, read.site), read.is_optional)
            for history in self.histories()
            for read in history.reads.values()
            if read.uses > 0
        ]

    def checks(self) -> list[Check]:
        found = self._used()
        for check in self._deferred.values():
            found.append((check._replace(expected=answer(check.question, check.owner, check.key)), True))
        # The collector cannot see a tensor's reference to an array, so a temporary array may seem to outlive the run.
        doubtful = any(isinstance(check.owner, numpy.ndarray) for check, _ in found)
        reached = reached_by(check for check, _ in found) if doubtful else set()
        return [
            check
            for check, is_optional in found
            if not (is_optional or (isinstance(check.owner, numpy.ndarray) and id(check.owner) not in reached))
            or check.holds()
        ]


def item_question(container: Any, key: Any) -> tuple[Question, Any]:
    if isinstance(container, dict):
        return Question.ITEM, key
    if isinstance(container, numpy.ndarray):
        return Question.PART, (numpy.ndarray.__getitem__, key)
    base: Any = next(cls for cls in CONTAINERS if isinstance(container, cls))
    return Question.CALL if base in (list, collections.deque) else Question.PART, (base.__getitem__, key)


def _keys_of(table: dict[Any, Any]) -> list[Any]:
    return list((collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict).keys(table))


def _members_of(items: set[Any]) -> list[Any]:
    return sorted(set.__iter__(items), key=hash)
