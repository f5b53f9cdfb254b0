"""Making tensors, converting them, and asking about them."""

import math

import pytest
import torch
from samples import DTYPES, FLOATS, INTEGERS, agree, cases, channels_last, sample
from support import check, check_raises

import rushlight as jit


@cases(
    lambda: (torch.zeros(2, 3), torch.ones((2,)), torch.zeros(()), torch.ones(size=[0, 2]), torch.empty(2, 3).shape),
    lambda: (torch.full((2,), 3), torch.full([2], 0.5), torch.full((), True), torch.scalar_tensor(2)),
    lambda: (torch.arange(5), torch.arange(2, 11, 3), torch.arange(5, -1, -2), torch.arange(0), torch.arange(2.5)),
    lambda: (torch.arange(0, 1, 0.1), torch.arange(2**60, 2**60 + 3), torch.arange(torch.tensor(3))),
    lambda: (torch.linspace(0, 1, 7), torch.linspace(2, 3, 1), torch.linspace(-1, 1, steps=0), torch.eye(3)),
    lambda: (torch.tensor(1), torch.tensor(1.5), torch.tensor([True]), torch.tensor([[1, 2.5], [True, 0]])),
    lambda: (torch.tensor([]), torch.tensor([[], []]), torch.tensor(((1, 2), [3, 4])), torch.tensor(range(3))),
    lambda: [torch.tensor([1, 2]).add_(i) for i in range(3)],
    lambda: torch.zeros(2, device="cpu", layout=torch.strided, pin_memory=False, requires_grad=True).requires_grad,
)
def test_from_numbers(function):
    check(function)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@cases(
    lambda t: (torch.ones(2, dtype=t), torch.full((2,), 2.5, dtype=t), torch.eye(2, 3, dtype=t)),
    lambda t: (torch.tensor([0, 2.5], dtype=t), torch.arange(4).to(t), torch.arange(0.5, 4).type(t)),
    lambda t: (torch.arange(1, 9, 2, dtype=t), torch.linspace(0, 10, 5, dtype=t)),
)
def test_dtypes(function, dtype):
    agree(function, dtype)


@pytest.mark.parametrize(
    "x", [sample(2, 3, 4, 5, dtype=torch.int32), channels_last(2, 3, 4, 5), channels_last(2, 3, 4, 5)[:, :, ::2]]
)
@cases(
    lambda x: (torch.zeros_like(x), torch.ones_like(x, dtype=torch.bool), torch.full_like(x, 2.5)),
    lambda x: (torch.empty_like(x).stride(), torch.ones_like(x, memory_format=torch.channels_last)),
    lambda x: (x.new_zeros(2, 3), x.new_ones((2,), dtype=torch.int8), x.new_full([2], 7), x.new_tensor([1, 2])),
    lambda x: (x.new_empty(3).dtype, torch.full((2,), x[0, 0, 0, 0]), torch.tensor([x.sum(), 1, x.max()])),
    lambda x: (x.float(), x.double(), x.half(), x.bfloat16(), x.long(), x.int(), x.short(), x.char(), x.bool()),
    lambda x: (x.abs().byte(), x.type_as(x > 0), x.to(x.long()), x.to("cpu", torch.int8), x.to(device=x.device)),
    lambda x: (x.to(memory_format=torch.channels_last), x.to(torch.int16, memory_format=torch.contiguous_format)),
    lambda x: (x.size(), x.size(-1), x.shape[1:], x.dim(), x.ndim, x.numel(), len(x), x.stride(), x.stride(1)),
    lambda x: (x.is_contiguous(), x.is_contiguous(memory_format=torch.channels_last), x.is_floating_point()),
    lambda x: (x.dtype, x.element_size(), x.is_cuda, x.is_cpu, x.is_sparse, x.is_nested, x.layout == torch.strided),
    lambda x: (x[0].tolist(), x.max().tolist(), x.max().item(), int(x.max()), float(x.min()), bool(x.max())),
)
def test_from_tensors(function, x):
    check(function, x)


@cases(
    lambda x: (x.to(x.dtype) is x, x.float() is x, x.cpu() is x, torch.as_tensor(x) is x, x.detach() is x),
    lambda x: (x.to(x.dtype, copy=True).zero_(), torch.as_tensor(x, dtype=torch.float64).zero_()),
    lambda x: (x.detach()[0].zero_(), x.data[1].fill_(2)),
    lambda x: (x[0].copy_(torch.arange(3)), x[1].fill_(x[0, 1])),
    lambda x: x.copy_(x[0] * 2),
    lambda x: (x.clone().requires_grad_().requires_grad, (x + 1).requires_grad_().detach().requires_grad),
)
def test_aliasing(function):
    check(function, sample(2, 3))


@cases(
    lambda x: torch.zeros(2, -1),
    lambda x: torch.full((2,), 300, dtype=torch.uint8),
    lambda x: torch.zeros(2, dtype=torch.int64, requires_grad=True),
    lambda x: torch.arange(3, 0),
    lambda x: torch.arange(0, 3, 0),
    lambda x: torch.arange(math.inf),
    lambda x: torch.linspace(0, 1, -1),
    lambda x: torch.eye(-1),
    lambda x: torch.tensor([[1], [1, 2]]),
    lambda x: torch.tensor([[1], 2]),
    lambda x: torch.tensor([1, [2]]),
    lambda x: torch.tensor([x, x]),
    lambda x: torch.tensor("one"),
    lambda x: x.size(2),
    lambda x: len(x[0, 0]),
    lambda x: x.item(),
    lambda x: int(x),
    lambda x: int(x[0, 0] * math.nan),
    lambda x: bool(x),
    lambda x: x.fill_(x),
    lambda x: x.copy_(x.t()),
)
def test_errors(function):
    check_raises(function, sample(2, 3))


@cases(
    lambda x: x.to("cuda"),
    lambda x: x.to(0),
    lambda x: torch.zeros(2, device="meta"),
)
def test_other_devices_are_refused(function):
    with pytest.raises(RuntimeError, match=r"no NVIDIA GPU|device 'meta' are not supported"):
        jit.script(function)(sample(2))


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_limits(dtype):
    if dtype.is_floating_point:
        names = "bits", "min", "max", "eps", "tiny", "smallest_normal", "resolution", "dtype"
        check(lambda: [repr(getattr(torch.finfo(dtype), name)) for name in names])
        check_raises(lambda: torch.iinfo(dtype))
    else:
        check(lambda: [getattr(torch.iinfo(dtype), name) for name in ("bits", "min", "max", "dtype")])
        check_raises(lambda: torch.finfo(dtype))
