"""Operators that join, split, repeat and replace elements, against eager PyTorch."""

import pytest
import torch
from samples import cases, sample
from support import check, check_raises

INDEX = torch.tensor([2, 0, 2])
PLACES = torch.tensor([[1, 1, 0], [3, 1, 3]])


@cases(
    lambda x: (x.repeat_interleave(2), x.repeat_interleave(3, -2), x.repeat_interleave(INDEX, 0)),
    lambda x: (torch.repeat_interleave(INDEX), x.repeat_interleave(INDEX[:1], 1, output_size=8)),
    lambda x: (x.rot90(), x.rot90(2), x.rot90(-1), x.fliplr(), x.flipud(), x.T.ravel()),
    lambda x: (torch.atleast_1d(x[0, 0]), torch.atleast_2d(x[0], x), torch.atleast_3d([x[0], x])),
    lambda x: (torch.hstack([x, x]), torch.vstack([x, x[0]]), torch.dstack([x, x]), torch.column_stack([x, x[:, 0]])),
    lambda x: (x.tensor_split(3, 1), x.tensor_split([1, -1]), x.tensor_split(INDEX), x.hsplit(2), x.vsplit([1])),
    lambda x: (torch.cartesian_prod(x[0], x[1, :2]), torch.broadcast_shapes(x.shape, (2, 1, 1)), x.mH, x.real),
    lambda x: (x.index_fill(1, INDEX - 1, 7), x.index_copy(1, INDEX[:2], x[:, :2]), x.index_fill_(0, INDEX, x[1, 1])),
    lambda x: (x.masked_scatter(x > 0, x.T), x.put(INDEX, x[:, 0], accumulate=True), x.argwhere()),
    lambda x: (x.take_along_dim(PLACES[:1], 1), x.take_along_dim(PLACES)),
    lambda x: [x.scatter_reduce(1, PLACES, x, mode) for mode in ("sum", "prod", "mean", "amax", "amin")],
    lambda x: [x.scatter_reduce(1, PLACES, x, mode, include_self=False) for mode in ("prod", "mean", "amax")],
    lambda x: x.index_reduce(0, INDEX, x.flip(1), "amin", include_self=False),
    lambda x: (x.slice_scatter(x[:, :2], 1, 1, None, 2), x.select_scatter(x[0], 0, 2), x.diagonal_scatter(x[:, 0])),
    lambda x: (x.view(torch.uint8), x[1:, 2:].view(torch.float64).view(torch.int16), x.T.view(torch.int32)),
    lambda x: (torch.result_type(x, 1.5), torch.promote_types(x.dtype, torch.int64), x.nbytes, x[0, 0].is_nonzero()),
    lambda x: (x.type(), x.type("torch.DoubleTensor"), x.new(2, 3).shape, x.new([1, 2]), x.new(), torch.Tensor([1, 2])),
    lambda x: (torch.get_default_dtype(), x.isreal(), (x > 0)._is_all_true(), torch._assert_async(x[0, 0])),
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_rearranging(function, dtype):
    check(function, sample(3, 4, dtype=dtype))


def test_an_old_constructor_tells_sizes_from_data():
    check(lambda x: (x.new(x.size()).zero_(), x.new(tuple(x.size()))), sample(2, 3))


def test_a_view_as_another_dtype_shares_memory():
    def flip_signs(x):
        made = x * 2
        bits, own = made.view(torch.int32), x.view(torch.int32)
        made += 1
        bits ^= -(2**31)
        own &= 2**31 - 1
        return made + x, bits + 1

    check(flip_signs, sample(3, 4))


@cases(
    lambda x: x.repeat_interleave(-1),
    lambda x: x.repeat_interleave(INDEX - 1, 0),
    lambda x: x.repeat_interleave(INDEX, 1),
    lambda x: x.repeat_interleave(INDEX, 0, output_size=3),
    lambda x: x.hsplit(3),
    lambda x: torch._assert_async(x[0, 0] * 0),
    lambda x: x.index_fill(0, INDEX + 1, 0),
    lambda x: x.index_copy(0, INDEX, x[:2]),
    lambda x: x.masked_scatter(x != 0, x[0]),
    lambda x: x.scatter_reduce(1, PLACES + 1, x, "sum"),
    lambda x: x.scatter_reduce(1, PLACES, x, "median"),
    lambda x: x.select_scatter(x, 0, 0),
    lambda x: x.T.view(torch.int16),
)
def test_errors(function):
    check_raises(function, sample(3, 4))
