"""What stands for the tensors and numbers that the file will compute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = "np.dtype[Any]"
Operand: TypeAlias = Any  # a Value, or one of Python's numbers
Size: TypeAlias = Any  # an int, or a Value that is one
Sizes: TypeAlias = Sequence[Size]
Ints: TypeAlias = Sequence[int]

BOOL, INT32, INT64, FLOAT, DOUBLE = (np.dtype(name) for name in ("bool", "int32", "int64", "float32", "float64"))
# By PyTorch's numbers.
DTYPES = {11: BOOL} | dict(
    enumerate(map(np.dtype, ("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")))
)


class Refusal(Exception):
    """ONNX cannot say this, or not in a way that is right for all inputs."""

    place = ""


class Raised(Exception):
    """The program raises whenever it gets here."""

    place = ""


@dataclass(eq=False)
class Value:
    """A tensor, or one of the program's numbers. Its rank and dtype are always known."""

    name: str
    dtype: DType
    dims: tuple[Size, ...] = ()
    constant: Any = None
    example: Any = None  # of a small value that follows from the example's shapes: it picks assumptions, and no more
    source: tuple[str, tuple[Any, ...]] = ("", ())  # the operator and its inputs
    is_number: bool = False
    is_size: bool = False  # a number that is never negative
    is_complex: bool = False  # the last axis holds the two parts

    @property
    def rank(self) -> int:
        return len(self.dims)

    def having(self, **changes: Any) -> Value:
        return replace(self, **changes)

    def __bool__(self) -> bool:
        raise Refusal("an argument has to be known when the file is written")


@dataclass(eq=False)
class TensorList:
    """A list whose length is not known: one of ONNX's sequences."""

    name: str
    dtype: DType
    dims: tuple[Size | None, ...]  # of each item; None where they may differ
    length: Size
    roots: frozenset[object] = frozenset()  # the memory that its items may lie in


@dataclass(frozen=True)
class Lost:
    """A value that the file cannot have. Using it is refused."""

    reason: str


@dataclass(frozen=True)
class Immaterial:
    """A fact of autograd or of layout, which ONNX lacks. A check on it passes, and other code takes `usual`."""

    usual: bool


def is_same(a: Any, b: Any) -> bool:
    """Whether the two are equal for all inputs, as far as is plain."""
    if isinstance(a, (Value, TensorList)) and isinstance(b, (Value, TensorList)):
        return a.name == b.name
    return a is b or (type(a) is type(b) and isinstance(a, (int, float, str)) and repr(a) == repr(b))


def dtype_of(operand: Operand) -> DType:
    if isinstance(operand, Value):
        return operand.dtype
    if not isinstance(operand, (int, float)):
        raise Refusal(f"it is given a {type(operand).__name__}")
    return BOOL if isinstance(operand, bool) else INT64 if isinstance(operand, int) else DOUBLE


def is_tensor(operand: Operand) -> bool:
    return isinstance(operand, Value) and not operand.is_number


def example_of(number: Operand) -> Any:
    if not isinstance(number, Value):
        return number
    return None if number.example is None else number.example.item()


def numbered_dtype(code: int | None, default: DType) -> DType:
    if code is not None and code not in DTYPES:
        raise Refusal("complex, quantized and bfloat16 tensors are not supported")
    return default if code is None else DTYPES[code]


def _category(dtype: DType) -> int:
    return {"b": 0, "f": 2}.get(dtype.kind, 1)


def promoted(*operands: Operand) -> DType:
    """PyTorch's rule: a tensor with no axes, and then a number, counts only if it is of a higher kind."""
    tiers: list[list[DType]] = [[], [], []]
    for operand in operands:
        tiers[2 if not is_tensor(operand) else 0 if operand.rank else 1].append(dtype_of(operand))
    if tiers[0] or tiers[1]:
        tiers[2] = [FLOAT if dtype == DOUBLE else dtype for dtype in tiers[2]]
    highest = max(_category(dtype) for tier in tiers for dtype in tier)
    deciding = next(kept for tier in tiers if (kept := [dtype for dtype in tier if _category(dtype) == highest]))
    return np.result_type(*deciding)
