"""Makes a trace repeat stores of its results to objects outside modules, such as a hook's `features[name] = y`."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from rushlight import _marks
from rushlight._tracing import numbers, structures
from rushlight._tracing.reads import History
from rushlight._tracing.state_guard import MISSING, Question, answer
from rushlight._tracing.tracer import Tracer

_Store = tuple[Callable[[Any], Any], Any]  # a function that does the store, and the value to store


def _set_cell(cell: types.CellType, value: Any) -> None:
    cell.cell_contents = value


def _replace_all(container: Any, items: list[Any]) -> None:
    container.clear()
    container.extend(items)


def _stores_of(history: History) -> Iterator[_Store]:
    """The stores that the run made to one object, inferred from its history and its final contents."""
    owner = history.owner
    if isinstance(owner, (list, collections.deque)) and history.is_cleared:
        yield functools.partial(_replace_all, owner), list(owner)
    elif isinstance(owner, (list, collections.deque)) and history.appended:
        yield owner.extend, list(owner)[-history.appended :]
    elif isinstance(owner, list) and history.is_rearranged and all(map(operator.is_, owner, history.before)):
        yield owner.extend, owner[len(history.before) :]
    keys = dict(history.overwritten)
    if isinstance(owner, dict) and history.is_rearranged:
        keys |= {key: None for key, value in dict.items(owner) if history.before.get(key, MISSING) is not value}
    for key in keys:
        if history.namespace_of is not None:
            yield functools.partial(type.__setattr__, history.namespace_of, key), owner.get(key)
        elif isinstance(owner, dict):
            base = collections.OrderedDict if isinstance(owner, collections.OrderedDict) else dict
            yield functools.partial(base.__setitem__, owner, key), dict.get(owner, key)
        elif isinstance(owner, list):
            if not history.is_rearranged and key < len(owner):
                yield functools.partial(list.__setitem__, owner, key), owner[key]
        elif type(owner) is types.CellType:
            yield functools.partial(_set_cell, owner), answer(Question.CELL, owner, None)
        elif isinstance(member := getattr(type(owner), str(key), None), types.MemberDescriptorType):
            yield functools.partial(member.__set__, owner), answer(Question.CALL, owner, (member.__get__,))


def repeat_outside_stores(tracer: Tracer, recorded: list[Any]) -> None:
    """Adds a call that repeats the stores. Those to the `recorded` objects are in the trace already."""

    def is_computed(part: Any) -> bool:
        return issubclass(type(part), (torch.Tensor, numbers.Float)) and tracer.is_traced(part)

    left_out = set(map(id, recorded))
    stores = [
        (store, value)
        for history in tracer.reads.histories()
        if history.is_changed_by_user and id(history.owner) not in left_out
        for store, value in _stores_of(history)
        if value is not MISSING and any(map(is_computed, structures.walk(value)))
    ]
    setters = [store for store, _ in stores]

    def storing_results(*values: Any) -> None:
        for store, value in zip(setters, values, strict=True):
            store(value)

    if values := [tracer.whole_node(value) for _, value in stores]:
        tracer.live_call(_marks.ignore(storing_results), values, tracer.constant(None))
