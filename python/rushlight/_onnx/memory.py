"""Views and writes. ONNX's values never change, so a write gives a cell a new value, and views are taken again.

Where only strides would tell whether two tensors share memory, they have a root in common. A write to one then loses
the other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rushlight._onnx.arithmetic import cast
from rushlight._onnx.graph import Scope, current, emit, settled
from rushlight._onnx.shaping import flat, positions_in, reshape
from rushlight._onnx.values import Lost, Refusal, TensorList, Value, is_same


class Cell:
    def __init__(self, content: Any, roots: frozenset[object] = frozenset(), owner: str = "") -> None:
        self.roots = roots | {self}
        self.owner = owner  # what it is, if it outlives the call
        if owner:
            self.content = content
        else:
            current().scope.memory[self] = content

    def read(self) -> Any:
        content = self.content if self.owner else current().scope.memory[self]
        if isinstance(content, Lost):
            raise Refusal(content.reason)
        return content

    def sharers(self) -> list[Cell]:
        return [
            cell
            for cell, content in current().scope.memory.items()
            if cell is not self and (cell.roots & self.roots or self.roots & getattr(content, "roots", frozenset()))
        ]

    def write(self, content: Any) -> None:
        for root in self.roots:
            if isinstance(root, Cell) and root.owner:
                raise Refusal(f"it writes to {root.owner}, but a file changes nothing that outlives a call")
        lost = Lost(f"it reads a value that may or may not share memory with what is written at\n{current().place}")
        current().scope.memory.update({self: content, **dict.fromkeys(self.sharers(), lost)})


@dataclass(eq=False)
class Container:
    """A list or a dict. Its cell holds a list or a dict that is never changed, or a TensorList."""

    cell: Cell


@dataclass(eq=False)
class Tensor:
    cell: Cell
    base: Value  # what the cell held when `value` was taken
    value: Value
    views: tuple[Callable[[Value], Value], ...] = ()
    scope: Scope = field(default_factory=lambda: current().scope)

    def read(self) -> Value:
        base = self.cell.read()
        return self.value if base is self.base else self._viewed(base)

    def write(self, value: Value) -> None:
        if value.is_complex or self.value.is_complex:
            raise Refusal("it writes to a complex tensor")
        value = cast(value, self.value.dtype)
        if self.views:
            base = self.cell.read()
            places = flat(self._viewed(positions_in(base)))
            value = reshape(emit("ScatterElements", flat(base), places, flat(value)), base.dims)
        self.cell.write(value.having(dims=self.base.dims))

    def view(self, step: Callable[[Value], Value], value: Value) -> Tensor:
        return Tensor(self.cell, self.cell.read(), value, (*self.views, step))

    def become(self, view: Tensor) -> None:
        if self.scope is not current().scope or len(self.cell.roots) > 1 or self.cell.owner or self.cell.sharers():
            raise Refusal("it changes the shape of a tensor that other code may hold")
        self.base, self.value, self.views = view.base, view.value, view.views

    def _viewed(self, x: Value) -> Value:
        for step in self.views:
            x = step(x)
        return x


def hold(result: Any, roots: frozenset[object] = frozenset(), owner: str = "") -> Any:
    """What an operator gave, as the program has it."""
    if isinstance(result, Value) and not result.is_number:
        return Tensor(Cell(result, roots, owner), result, result)
    if isinstance(result, TensorList):
        return Container(Cell(TensorList(result.name, result.dtype, result.dims, result.length, roots | {object()})))
    if isinstance(result, list):
        return Container(Cell([hold(item, roots, owner) for item in result]))
    return tuple(hold(item, roots, owner) for item in result) if isinstance(result, tuple) else result


def is_unchanged(before: Any, after: Any) -> bool:
    if isinstance(before, Tensor) and isinstance(after, Tensor):
        return before.cell in after.cell.roots and is_same(before.read(), after.read())
    before, after = (side.cell.read() if isinstance(side, Container) else side for side in (before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        before, after = list(before.items()), list(after.items())
    if isinstance(before, (list, tuple)) and isinstance(after, (list, tuple)):
        return len(before) == len(after) and all(map(is_unchanged, before, after))
    return is_same(before, after)


def contents(value: Any) -> Any:
    """What the program has, as an operator takes it."""
    if isinstance(value, Tensor):
        return value.read()
    if isinstance(value, Container):
        return contents(value.cell.read())
    if isinstance(value, Lost):
        raise Refusal(value.reason)
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    return [contents(item) for item in value] if isinstance(value, (list, tuple)) else settled(value)
