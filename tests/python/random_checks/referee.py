"""Watches eager PyTorch, and stops a call that has no single right answer.

Small multiples of 1/64 are exact in any order of work. For every other storage it keeps an estimate of the rounding
error, and no decision may depend on such a one.
"""

import torch
from random_programs import LARGEST_VALUE, MOST_ELEMENTS, overlaps_itself, storage_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

ROUNDS = {"tanh", "sigmoid", "erf", "exp", "log", "sqrt", "sin", "cos", "_softmax", "_log_softmax", "mean"}
ROUNDS |= {"gelu", "silu", "gelu_backward", "silu_backward", "_log_softmax_backward_data"}
DECIDES = {"lt", "le", "gt", "ge", "eq", "ne", "floor", "floor_divide", "remainder", "argmax", "any", "sgn", "sign"}
DECIDES |= {"threshold_backward", "leaky_relu_backward", "hardtanh_backward", "sort", "max", "_local_scalar_dense"}
MULTIPLIES = {"mul", "pow", "mm", "bmm", "mv", "dot", "convolution", "convolution_backward", "_softmax_backward_data"}
ADDS_UP = MULTIPLIES - {"mul", "pow"} | {"cumsum"}
MULTIPLIES |= {"addcmul"}
NARROW = {torch.float16, torch.bfloat16}
EPSILON = 2**-23
LARGEST_ERROR = 2e-5


class Undecided(BaseException):
    """No handler in a program catches it."""


def magnitude(tensor):
    return tensor.double().abs().max().item() if tensor.numel() else 0


def tensors_in(tree):
    """Second derivatives also pass around tensors that have no memory."""
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and not (x.is_meta or x._is_zerotensor())]


class Referee(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.errors = {}
        self.held = []  # so that no storage's address is used twice
        self.objection = None

    def is_exact(self, tensor):
        return not tensor.numel() or storage_of(tensor) not in self.errors

    def object(self, reason):
        self.objection = self.objection or reason
        raise Undecided

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.is_view:
            return operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__.rstrip("_")
        inputs = tensors_in((args, kwargs))
        if operator._schema.is_mutable and inputs:
            self.check_write(*inputs)
        try:
            result = operator(*args, **kwargs or {})
        except NotImplementedError:
            self.object("PyTorch lacks the dtype")
        if name.startswith(("empty", "new_empty")):
            return result
        outputs = tensors_in(result)
        self.check_dtypes(name, inputs)
        error = max((self.errors[storage_of(x)] for x in inputs if not self.is_exact(x)), default=0)
        decides = name in DECIDES or (name.startswith("max_pool") and torch.is_grad_enabled())
        if error and (decides or any(x.dtype in NARROW for x in inputs)):
            self.object("a decision on a rounded value")
        if error and name in MULTIPLIES:
            error *= max(1, *map(magnitude, inputs))
        for output in outputs:
            self.note(output, name, error, inputs)
        return result

    def check_write(self, target, *sources):
        if 0 in target.stride() or (not target.is_contiguous() and overlaps_itself(target)):
            self.object("a write overlaps itself")
        for source in sources:
            if storage_of(source) == storage_of(target) and target.numel() and not source.is_set_to(target):
                self.object("a write overlaps its source")

    def check_dtypes(self, name, inputs):
        dtypes = {x.dtype for x in inputs}
        if dtypes & NARROW and name in ROUNDS | ADDS_UP:
            self.object("rounding in 16 bits")
        is_odd = len(dtypes) > 1 or not all(dtype.is_floating_point for dtype in dtypes)
        if is_odd and name in ADDS_UP | {"_softmax", "_log_softmax", "mean"} and not all(x.numel() for x in inputs):
            self.object("PyTorch checks no dtypes of empty tensors")
        if name == "convolution" and not inputs[1].numel():
            self.object("PyTorch checks no sizes of an empty filter")

    def note(self, output, name, error, inputs):
        if output.numel() > MOST_ELEMENTS:
            self.object("too many elements")
        size = magnitude(output)
        if not output.is_floating_point():
            if error or (size > 2**22 and output.dtype != torch.int64) or size > 2**40:
                self.object("a decision on a rounded value" if error else "too large a value")
            return
        if not size <= 16 * LARGEST_VALUE:
            self.object("too large a value")
        if error or name in ROUNDS or bool((output.double() * 64 % 1 != 0).any()):
            if name in ADDS_UP | {"sum"} and output.numel():
                error *= max(1, max(x.numel() for x in inputs) / output.numel()) ** 0.5
            error += EPSILON * max(size, 1)
            if error > LARGEST_ERROR * max(size, 1):
                self.object("too large a rounding error")
            self.errors[storage_of(output)] = error
            self.held.append(output)
