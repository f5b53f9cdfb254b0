"""Spells a call to torch as the compiler would have spelled the same source."""

from __future__ import annotations

from typing import Any

import numpy
import torch

from rushlight._classify import operator_of
from rushlight._tracing import numbers, structures
from rushlight._tracing.program import Kind, Node
from rushlight._tracing.tracer import Tracer

# Special methods, as the operators that Python's syntax is lowered to, and whether the operands change places.
SYNTAX = {
    **{f"__{name}__": (name, False) for name in ("eq", "ne", "lt", "le", "gt", "ge", "floordiv")},
    **{f"__{name}__": (f"__{name}__", False) for name in ("getitem", "invert", "and", "or", "xor", "lshift", "rshift")},
    **{f"__i{name}__": (f"__i{name}__", False) for name in ("and", "or", "xor", "lshift", "rshift")},
    **{f"__r{name}__": (name, True) for name in ("sub", "div", "pow", "floordiv", "matmul")},
    **{f"__r{name}__": (f"__{name}__", True) for name in ("lshift", "rshift")},
    "__rmod__": ("remainder", True),
    "__setitem__": ("_set_item", False),
    "floor_divide_": ("floordiv_", False),
}
_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray"})
# PyTorch's functions give a tensor even for two numbers, where the operators of these names give a number.
_ARITHMETIC = frozenset({"add", "sub", "subtract", "mul", "multiply", "div", "divide"})
_LARGEST_SPELLED_OUT = 64


def node_for(
    tracer: Tracer, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> Node:
    """Adds the call that has given `result`."""

    def add(kind: Kind, target: str, *values: Any, **named: Any) -> Node:
        inputs, keywords = tracer.inputs_of(values, named)
        return tracer.add(kind, target, *inputs, keywords=keywords)

    if name == "__get__":
        return add(Kind.GET, function.__self__.__name__, *args)
    if name == "__set__":
        if function.__self__.__name__ != "requires_grad":
            tracer.refuse(f"it sets a tensor's {function.__self__.__name__}")
        return add(Kind.METHOD, "requires_grad_", *args)
    if name == "__deepcopy__":
        return tracer.add(Kind.METHOD, "clone", tracer.detached(tracer.node_of(args[0])))
    if name in SYNTAX:
        target, is_reflected = SYNTAX[name]
        return add(Kind.OPERATOR, f"aten::{target}", *(args[::-1] if is_reflected else args), **kwargs)
    if name == "type":
        # A class such as torch.FloatTensor names a kind of device too.
        if any(isinstance(given, torch.dtype) for given in (*args, *kwargs.values())):
            return add(Kind.METHOD, "to", args[0], result.dtype)
        stays = args[0].is_cuda and result.is_cuda
        if result.is_cuda:
            tracer.guard_equal(tracer.query("is_cuda", tracer.node_of(args[0]), kind=Kind.GET), stays)
        return add(Kind.METHOD, "to", args[0], *[] if stays else [result.device.type], result.dtype)
    if name == "new" and not kwargs and not structures.tensors_in(args[1:]):
        if len(args) == 2 and not isinstance(args[1], int):
            return add(Kind.METHOD, "new_empty" if isinstance(args[1], torch.Size) else "new_tensor", *args)
        return add(Kind.METHOD, "new_empty", args[0], args[1:] or (0,))
    if name in _CONSTRUCTORS and args and _is_bulk_data(args[0]):
        return tracer.literal(result)
    operator = operator_of(function.overloadpacket if isinstance(function, torch._ops.OpOverload) else function)
    if operator is None:
        return add(Kind.CALL, "", function, *args, **kwargs)
    target, is_method = operator
    if name in _ARITHMETIC and args and isinstance(result, torch.Tensor) and not structures.tensors_in((args, kwargs)):
        inputs, keywords = tracer.inputs_of(args[1:], kwargs)
        return tracer.add(
            Kind.OPERATOR, target, add(Kind.OPERATOR, "aten::tensor", args[0]), *inputs, keywords=keywords
        )
    if target == "aten::div" and args and not isinstance(args[0], torch.Tensor):
        target = "aten::divide"  # the other is `/`, which multiplies a number by the reciprocal
    if is_method:
        return add(Kind.METHOD, target.removeprefix("aten::"), *args, **kwargs)
    return add(Kind.OPERATOR, target, *args, **kwargs)


def _is_bulk_data(data: Any) -> bool:
    """Whether a constructor's data is better kept as a tensor than as a list."""
    leaves = list(structures.walk(data))
    if any(isinstance(leaf, torch.Tensor) or numbers.is_number(leaf) for leaf in leaves):
        return False
    return len(leaves) > _LARGEST_SPELLED_OUT or any(
        isinstance(leaf, (numpy.ndarray, numpy.generic)) for leaf in leaves
    )
