"""Moves a trace's checks from a module tree to a copy of it, by repeating each read on the copy."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from rushlight._modules.tree import is_plain_module
from rushlight._tracing.reads import ATOMS
from rushlight._tracing.snapshot import bookkeeping
from rushlight._tracing.state_guard import MISSING, Check, Question, answer, found_by, linked, reached_by


def module_pairs(old: Any, new: Any, seen: set[int]) -> Iterator[tuple[Any, Any]]:
    if id(old) not in seen and old is not new and is_plain_module(old) and is_plain_module(new):
        seen.add(id(old))
        yield old, new
        for name, child in old._modules.items():
            yield from module_pairs(child, new._modules.get(name), seen)


def _extras_of(module: Any) -> dict[str, Any] | None:
    """Where a part of a traced module keeps the attributes that are objects."""
    return module._extras if hasattr(type(module), "_extras") else None


class _Move:
    def __init__(self, checks: Iterable[Check]) -> None:
        self.by_owner: dict[int, list[Check]] = collections.defaultdict(list)
        for check in checks:
            self.by_owner[id(check.owner)].append(check)
        self.copies: dict[int, Any] = {}
        self.extras: dict[int, dict[str, Any]] = {}  # keyed by the id of the module's __dict__
        self._pending: list[tuple[Any, Any]] = []

    def pair(self, old: Any, new: Any) -> None:
        if old is not new and new is not MISSING and type(old) not in ATOMS and id(old) not in self.copies:
            self.copies[id(old)] = new
            self._pending.append((old, new))

    def moved_checks(self) -> Iterator[Check]:
        for old, new in self._pending:  # it grows
            for parts in zip(linked(old), linked(new), strict=False):
                self.pair(*parts)
            for check in self.by_owner.get(id(old), ()):
                yield self._moved(check, new)

    def _moved(self, check: Check, owner: Any) -> Check:
        if not check.holds():
            return check
        question = check.question
        key = vars(owner) if question is Question.CLASS else self.copies.get(id(check.key), check.key)
        if question is Question.CHAINED_ITEM:
            question, key = Question.ITEM, key[0]
        if question is Question.ITEM and key in (extras := self.extras.get(id(owner), ())):
            question, key = Question.CHAINED_ITEM, (key, owner["_modules"], owner["_parameters"], extras)
        expected = answer(question, owner, key)
        if check.question is not Question.CLASS and check.expected is not MISSING:
            for parts in zip(found_by(check, check.expected), found_by(check, expected), strict=False):
                self.pair(*parts)
        return check._replace(question=question, owner=owner, key=key, expected=expected)


def moved(checks: Iterable[Check], old: Any, new: Any, keeps_containers: bool = False) -> list[Check]:
    """The checks for the tree `new`, given those for `old`.

    An object that the code also reached from elsewhere, such as a global, is checked in both trees. With
    `keeps_containers`, so are the lists, dicts and objects that the modules hold.
    """
    move, of_modules = _Move(checks), set()
    for before, after in module_pairs(old, new, set()):
        tables = [(vars(before)[name], vars(after)[name]) for name in bookkeeping() & vars(before).keys()]
        for pair in ((before, after), (vars(before), vars(after)), *tables):
            of_modules.add(id(pair[0]))
            move.pair(*pair)
        move.extras[id(vars(after))] = _extras_of(after) or {}
    result = list(move.moved_checks())
    kept = {key for key in move.by_owner if key not in move.copies or (keeps_containers and key not in of_modules)}
    unseen = kept
    while unseen:
        unseen = reached_by(check for key in unseen for check in move.by_owner[key]) & move.by_owner.keys() - kept
        kept |= unseen
    return result + [check for key, own in move.by_owner.items() if key in kept for check in own]
