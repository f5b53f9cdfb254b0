"""Traced numbers, whose arithmetic is recorded: sizes, and the results of `item`.

`x.view(x.size(0) * 2, -1)` records the multiplication, so the trace works for any size. A use that needs the plain
value, such as `range(n)`, *pins* the number: it adds a guard that the value is the same in every call.

They derive from SymInt and SymFloat because torch's argument parser takes nothing else. A subclass of int would not
work, since `range` and other C code would read it unnoticed. Once their trace has ended, they act as plain numbers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy
import torch

from rushlight._tracing import current, sites
from rushlight._tracing.program import Node

_ARITHMETIC = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "floordiv": "floordiv",
    "mod": "remainder",
    "pow": "pow",
    "and": "__and__",
    "or": "__or__",
    "xor": "__xor__",
    "lshift": "__lshift__",
    "rshift": "__rshift__",
}
_UNARY: dict[str, tuple[str, Callable[..., Any]]] = {
    "neg": ("aten::neg", operator.neg),
    "abs": ("prim::abs", abs),
    "invert": ("aten::__invert__", operator.invert),
    "floor": ("math::floor", math.floor),
    "ceil": ("math::ceil", math.ceil),
    "trunc": ("aten::Int", math.trunc),
    "round": ("prim::round", round),
}


class Number:
    def __init__(self, value: float, source: Node, trace: Any) -> None:
        self.value, self.source, self.trace = value, source, trace

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @property
    def node(self) -> _SymNode:
        return _SymNode(self)

    def is_live(self) -> bool:
        tracer = current.tracer()
        return tracer is not None and tracer.token is self.trace

    def pinned(self) -> Any:
        """Returns the plain value, and guards that it is the same in every call."""
        if not self.is_live():
            self.trace.note_read(self)
        elif sites.purpose_of_line() != "output":
            current.tracer().guard_equal(self.source, self.value)
        return self.value

    def _shown(self) -> Any:
        return self.value if self.is_live() and sites.purpose_of_line() else self.pinned()

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __pos__(self) -> Any:
        return self

    def __int__(self) -> int:
        return int(pinned(self if isinstance(self.value, int) else math.trunc(self)))  # type: ignore[arg-type]

    def __float__(self) -> float:
        return float(self.pinned())

    def __complex__(self) -> complex:
        return complex(self.pinned())

    def __hash__(self) -> int:
        if self.is_live() and current.tracer().reads.is_passing_cache:
            return id(self.source)  # see cached_sizes.py
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self._shown())

    def __format__(self, specification: str) -> str:
        return format(self._shown(), specification)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return numpy.array(self.pinned(), dtype)

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __sym_max__(self, other: Any) -> Any:
        return compute("prim::max", max, self, other)

    def __sym_min__(self, other: Any) -> Any:
        return compute("prim::min", min, self, other)

    def __sym_float__(self) -> Any:
        return compute("aten::Float", float, self)

    def __deepcopy__(self, memo: object = None) -> Any:
        return self if self.is_live() else self.pinned()

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(self.value), (self.pinned(),)


def is_number(value: object) -> bool:
    return issubclass(type(value), Number)


def pinned(value: Any) -> Any:
    return value.pinned() if is_number(value) else value


def plain(value: Any) -> Any:
    """Unwraps a traced number without a guard, for the tracer's own use."""
    return value.value if is_number(value) else value


def compute(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """Applies a function of Python's, and records the operator that does the same."""
    if not any(is_number(operand) and operand.is_live() for operand in operands):
        return function(*map(pinned, operands))
    try:
        result = function(*map(plain, operands))
    except (ArithmeticError, ValueError):
        result = None  # the program may catch the error and branch on it, so pin the operands
    fits = all(
        type(value) in (float, bool) or (type(value) is int and abs(value) < 2**63)
        for value in (result, *map(plain, operands))
    )
    if not fits:
        return function(*map(pinned, operands))
    tracer = current.tracer()
    with current.paused():
        node = tracer.query(name, *map(tracer.node_of, operands))
        return tracer.bind_number(result, node)


def _binary(name: str, function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, other: Any, *more: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        if more:
            return pow(*map(pinned, (self, other, *more)))
        if other is None or type(other) is str:
            return NotImplemented
        return compute(name, function, *((other, self) if reflected else (self, other)))

    return method


def _unary(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *more: compute(name, function, self, *more)


def _of_value(name: str) -> property:
    return property(lambda self: getattr(self.pinned(), name))


for _python, _aten in _ARITHMETIC.items():
    setattr(Number, f"__{_python}__", _binary(f"aten::{_aten}", getattr(operator, f"__{_python}__")))
    setattr(Number, f"__r{_python}__", _binary(f"aten::{_aten}", getattr(operator, f"__{_python}__"), True))
for _python in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Number, f"__{_python}__", _binary(f"aten::{_python}", getattr(operator, _python)))
for _python, _how in _UNARY.items():
    setattr(Number, f"__{_python}__", _unary(*_how))
for _python in {*dir(int), *dir(float)}:
    if not _python.startswith("_"):
        setattr(Number, _python, _of_value(_python))


class Int(Number, torch.SymInt):
    def __index__(self) -> int:
        return int(self.pinned())


class Float(Number, torch.SymFloat):
    pass


class _SymNode:
    """The SymNode interface, which torch's C++ calls when it meets a traced number outside a recorded operator."""

    def __init__(self, number: Number) -> None:
        self._number = number

    def is_int(self) -> bool:
        return isinstance(self._number.value, int)

    def is_float(self) -> bool:
        return not self.is_int()

    def is_bool(self) -> bool:
        return False

    is_nested_int = is_bool

    def guard_int(self, *place: object) -> Any:
        return self._number.pinned()

    int_ = guard_float = maybe_as_int = guard_int
