"""Handles the methods that turn a tensor's sizes or data into Python values.

`x.size(0)` and `x.item()` give traced numbers. `len(x)`, `bool(x)` and `x.numpy()` must give plain values, so they add
guards. Reading `x.grad` refuses the trace.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection
from typing import Any

import torch

from rushlight import _native
from rushlight._tracing import numbers, sites
from rushlight._tracing.program import Kind, Node
from rushlight._tracing.snapshot import address_of
from rushlight._tracing.tracer import Tracer

# Following a `tolist` makes the compiled code read each element separately, so a longer list is guarded as a whole.
_LONGEST_FOLLOWED_LIST = 1024
_ROUNDING_STEPS = 16
_UNKNOWABLE = frozenset({"grad", "grad_fn", "is_leaf", "_version", "_base", "retains_grad", "output_nr", "_cdata"})


class Escapes:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._exposed: list[tuple[Any, Any]] = []  # tensors that share memory with an array, with their expected values

    def handler(self, name: str) -> Callable[..., Any] | None:
        """The handler for a Tensor method. It takes the eager result and the arguments, and gives the result to use."""
        return {
            "size": self._size,
            "stride": self._stride,
            "dim": self._rank,
            "ndimension": self._rank,
            "numel": self._count,
            "nelement": self._count,
            "__len__": self._length,
            "item": self._item,
            "tolist": self._list,
            "__bool__": self._truth,
            "__int__": self._integer,
            "__index__": self._integer,
            "__float__": self._real,
            "__complex__": self._data,
            "numpy": self._array,
            "__array__": self._array,
            "__repr__": self._text,
            "__format__": self._text,
        }.get(name)

    def _ask(self, name: str, tensor: Any, *arguments: Any) -> Node:
        nodes = map(self._tracer.node_of, (tensor, *arguments))
        return self._tracer.query(name, *nodes, kind=Kind.METHOD)

    def _rank(self, result: int, tensor: Any) -> int:
        self._tracer.guard_equal(self._ask("dim", tensor), result)
        return result

    def _each_axis(self, name: str, result: Any, tensor: Any, dim: Any) -> Any:
        if dim is not None:
            return self._tracer.bind_number(result, self._ask(name, tensor, dim))
        self._rank(len(result), tensor)
        return type(result)([self._each_axis(name, value, tensor, axis) for axis, value in enumerate(result)])

    def _size(self, result: Any, tensor: Any, dim: Any = None) -> Any:
        return self._each_axis("size", result, tensor, dim)

    def _stride(self, result: Any, tensor: Any, dim: Any = None) -> Any:
        return self._each_axis("stride", result, tensor, dim)

    def _count(self, result: int, input: Any) -> Any:
        return self._tracer.bind_number(result, self._ask("numel", input))

    def _length(self, result: int, tensor: Any) -> int:
        self._tracer.guard_equal(self._ask("size", tensor, 0), result)
        return result

    def _guard_shape(self, tensor: Any) -> None:
        self._rank(tensor.dim(), tensor)
        for axis, size in enumerate(tensor.shape):
            self._tracer.guard_equal(self._ask("size", tensor, axis), size)

    def _guard_kind(self, tensor: Any) -> None:
        """Guards whether its elements are floats, ints or bools."""
        tracer = self._tracer
        if tensor.dtype != torch.bool:
            tracer.guard(self._ask("is_floating_point", tensor), tensor.is_floating_point())
        if not tensor.is_floating_point():
            dtype = tracer.query("dtype", tracer.node_of(tensor), kind=Kind.GET)
            tracer.guard(tracer.query("aten::eq", dtype, tracer.constant(torch.bool)), tensor.dtype == torch.bool)

    def _rounding(self, tensor: Any) -> float:
        """The relative tolerance for a guard on its value, since our kernels round differently from PyTorch's."""
        is_computed = tensor.is_floating_point() and not self._tracer.node_of(tensor).roots
        return _ROUNDING_STEPS * min(torch.finfo(tensor.dtype).eps, 2**-14) if is_computed else 0.0

    def _convert(self, cls: type, tensor: Any, node: Node | None = None) -> Node:
        source, name = node or self._tracer.node_of(tensor), f"aten::{cls.__name__.title()}"
        rounding = self._rounding(tensor) if cls is float else 0.0
        return self._tracer.add(Kind.OPERATOR, name, source, is_query=True, rounding=rounding)

    def _item(self, result: Any, tensor: Any) -> Any:
        if tensor.is_complex():
            return self._data(result, tensor)
        self._guard_kind(tensor)
        return self._tracer.bind_number(result, self._convert(type(result), tensor))

    def _list(self, result: Any, tensor: Any) -> Any:
        if tensor.is_complex() or tensor.dtype == torch.bool or tensor.numel() > _LONGEST_FOLLOWED_LIST:
            return self._data(result, tensor)
        tracer, places = self._tracer, itertools.count()
        self._guard_shape(tensor)
        self._guard_kind(tensor)
        flat = tracer.add(Kind.METHOD, "flatten", tracer.node_of(tensor), is_query=True)

        def follow(value: Any) -> Any:
            if isinstance(value, list):
                return [follow(item) for item in value]
            return tracer.bind_number(value, self._convert(type(value), tensor, tracer.part(flat, next(places))))

        return follow(result)

    def _converted(self, result: Any, tensor: Any) -> Any:
        if sites.purpose_of_line() != "output":
            self._tracer.guard_equal(self._convert(type(result), tensor), result)
        return result

    _truth = _integer = _real = _converted

    def _data(self, result: Any, tensor: Any, *details: Any, **more: Any) -> Any:
        tracer, node = self._tracer, self._tracer.node_of(tensor)
        self._guard_shape(tensor)
        tracer.guard_equal(tracer.query("dtype", node, kind=Kind.GET), tensor.dtype)
        values, rounding = tensor.detach().clone(), self._rounding(tensor)
        typical = values.nan_to_num(0, 0, 0).abs().median().item() if rounding and values.numel() else 0.0
        inputs = [node, *map(tracer.constant, (values, rounding, rounding * typical, True))]
        same = tracer.add(Kind.OPERATOR, "aten::allclose", *inputs) if tensor.is_floating_point() else None
        same = same or tracer.add(Kind.OPERATOR, "aten::equal", *inputs[:2])
        tracer.guard(same, True, f"`{node.text()}` has the values that it had when it was traced")
        return result

    def assume_values(self, tensor: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._data(None, tensor)

    def _text(self, result: str, tensor: Any, *details: Any, **more: Any) -> Any:
        return result if sites.purpose_of_line() else self._data(result, tensor)

    def _array(self, result: Any, tensor: Any, *details: Any, **more: Any) -> Any:
        if sites.purpose_of_line() == "output":
            return result
        self.expose(tensor)
        return self._data(result, tensor)

    def expose(self, tensor: Any) -> None:
        self._exposed.append((tensor, tensor.detach().clone()))

    def check_exposed(self, written: Collection[int | None] = ()) -> None:
        """Checks the tensors that share memory with NumPy arrays.

        A recorded write to one (its address is in `written`) shows in the array, so the new values are guarded. Any
        other change was made through the array, and refuses the trace.
        """
        for index, (tensor, expected) in enumerate(self._exposed):
            if address_of(tensor) in written:
                self._exposed[index] = tensor, tensor.detach().clone()
                self._data(None, tensor)
            elif not torch.equal(tensor, expected) and not torch.allclose(tensor, expected, 0, 0, equal_nan=True):
                self._tracer.refuse("it writes to a tensor through a NumPy array")

    def attribute(self, name: str, result: Any, tensor: Any) -> Any:
        """For an attribute of a tensor that is not a view of it."""
        tracer = self._tracer
        if name == "shape":
            return self._size(result, tensor)
        if name == "ndim":
            return self._rank(result, tensor)
        if name in ("itemsize", "nbytes"):
            self.attribute("dtype", tensor.dtype, tensor)
            if name == "nbytes":
                count = self._count(tensor.numel(), tensor)
                return tracer.bind_number(
                    result, tracer.query("aten::mul", count.source, tracer.constant(tensor.itemsize))
                )
        elif name in _UNKNOWABLE:
            tracer.refuse(f"it reads a tensor's {name}")
        elif name == "requires_grad":
            tracer.guard(tracer.part(tracer.node_of(tensor), name, attribute=True), result)
        elif _native.has_operator(f"attribute::{name}"):
            tracer.guard_equal(tracer.query(name, tracer.node_of(tensor), kind=Kind.GET), numbers.plain(result))
        elif name.startswith("is_"):
            self.attribute("device", tensor.device, tensor)
        return result
