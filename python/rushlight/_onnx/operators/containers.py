"""Lists, dicts and texts, and the operators that they share with tensors and numbers."""

from __future__ import annotations

import functools
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx.checks import fixed
from rushlight._onnx.graph import add_node, fresh_name
from rushlight._onnx.memory import Cell, Container, Tensor, contents, hold
from rushlight._onnx.merging import as_sequence, describe, join
from rushlight._onnx.registry import Memory, maps, overloads
from rushlight._onnx.shaping import from_list, take
from rushlight._onnx.values import (
    INT64,
    Immaterial,
    Lost,
    Raised,
    Refusal,
    TensorList,
    Value,
    is_same,
    is_tensor,
    promoted,
)

_TEXT = Lost("it uses a text that is made from values")


def _is_container(first: Any, *_: Any) -> bool:
    return isinstance(first, (Container, tuple))


def _is_text(*arguments: Any) -> bool:
    return any(isinstance(argument, str) or argument is _TEXT for argument in arguments[:2])


def _items(container: Any) -> Any:
    return container.cell.read() if isinstance(container, Container) else container


def _listed(container: Any) -> list[Any]:
    items = _items(container)
    if not isinstance(items, TensorList):
        return list(items)
    count = fixed(items.length, "the length of a list has to be known here")
    return [get_item(container, index) for index in range(count)]


def _new(items: Any) -> Container:
    return Container(Cell(items))


def _position(index: Any) -> Any:
    return fixed(index, "an index or a key has to be known here")


@maps("__getitem__ TupleIndex", Memory.OWN)
def get_item(container: Any, index: Any) -> Any:
    items = _items(container)
    if isinstance(index, Value) and isinstance(items, (list, tuple)) and items:
        if all(isinstance(item, (Value, int, float)) for item in items):
            return A.as_number(take(A.row(items, promoted(*items)), 0, index))
        if all(isinstance(item, Tensor) for item in items):
            items = as_sequence(list(items))
    if isinstance(items, TensorList):
        return hold(from_list("SequenceAt", items, items.dims, A.cast(index, INT64)), items.roots)
    try:
        return items[_position(index)]
    except LookupError as error:
        raise Raised(f"{type(error).__name__}: {error}") from None


@maps("append", Memory.OWN)
def append(container: Container, item: Any) -> None:
    items = _items(container)
    if not isinstance(items, TensorList):
        return container.cell.write([*items, item])
    form = join(describe(items), describe([item]))
    longer = TensorList(fresh_name("list"), form.dtype, form.dims, A.add(items.length, 1), form.roots)
    add_node("SequenceInsert", [items, item.read()], [longer.name])
    return container.cell.write(longer)


@maps("extend", Memory.OWN)
def extend(container: Container, other: Any) -> None:
    for item in _listed(other):
        append(container, item)


def _edit(method: str, container: Container, *arguments: Any) -> Any:
    items = dict(_items(container)) if isinstance(_items(container), dict) else _listed(container)
    try:
        result = getattr(items, method)(*map(_position, arguments[:1]), *arguments[1:])
    except LookupError as error:
        raise Raised(f"{type(error).__name__}: {error}") from None
    container.cell.write(items)
    return result


for _name, _method in {"_set_item": "__setitem__", "insert": "insert", "pop": "pop", "reverse": "reverse"}.items():
    overloads(_name, _is_container)(functools.partial(_edit, _method))


@overloads("list copy", _is_container)
def copy(container: Any) -> Container:
    items = _items(container)
    return _new(list(items) if isinstance(items, tuple) else items)


@overloads("len", _is_container)
def length(container: Any) -> Any:
    items = _items(container)
    return items.length if isinstance(items, TensorList) else len(items)


@overloads("slice", _is_container)
def sliced(container: Any, start: Any = None, end: Any = None, step: Any = 1) -> Container:
    return _new(_listed(container)[_position(start) : _position(end) : _position(step)])


@overloads("eq", _is_container)
def are_equal(a: Any, b: Any) -> Any:
    a, b = (contents(_listed(side)) for side in (a, b))
    if any(is_tensor(item) or isinstance(item, (list, dict)) for item in (*a, *b)):
        raise Refusal("it compares lists that do not hold numbers")
    return len(a) == len(b) and functools.reduce(A.both, map(A.equal, a, b), True)


@overloads("__contains__", _is_container)
def contains(container: Any, item: Any) -> Any:
    if isinstance(item, (Tensor, Container, tuple)):
        raise Refusal("it looks for something other than a number or a text")
    return functools.reduce(A.either, (A.equal(other, item) for other in _listed(container)), False)


overloads("ne", _is_container)(lambda a, b: A.negation(are_equal(a, b)))
overloads("add", _is_container)(lambda a, b: _new(_listed(a) + _listed(b)))
overloads("mul", _is_container)(lambda a, count: _new(_listed(a) * _position(count)))
overloads("keys", _is_container)(lambda a: _new(list(_items(a))))
overloads("values", _is_container)(lambda a: _new(list(_items(a).values())))
overloads("add", _is_text)(lambda a, b: a + b if isinstance(a, str) and isinstance(b, str) else _TEXT)
maps("str format join", Memory.OWN)(lambda *_: _TEXT)
maps("warn Print set_grad_enabled", Memory.OWN)(lambda *_, **__: None)


@maps("__is__", Memory.OWN)
def is_identical(a: Any, b: Any) -> Any:
    if isinstance(a, (Tensor, Container)) and isinstance(b, type(a)) and a is not b and a.cell.roots & b.cell.roots:
        raise Refusal("whether these are one object is not known")
    if a is not None and b is not None and any(isinstance(side, (Value, Immaterial)) for side in (a, b)):
        return A.equal(a, b)
    return is_same(a, b)


maps("__isnot__", Memory.OWN)(lambda a, b: A.negation(is_identical(a, b)))
