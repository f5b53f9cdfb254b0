import pytest
import torch
from samples import agree, cases, channels_last, sample
from support import check, check_raises

import rushlight as jit

LAYOUTS = pytest.mark.parametrize(
    "x",
    [sample(2, 3, 4, 1), channels_last(2, 3, 4, 5), sample(4, 3, 2, 6).transpose(0, 2)[..., ::2], sample(2, 3, 4, 0)],
    ids=["contiguous", "channels last", "strided", "empty"],
)


@LAYOUTS
@cases(
    lambda x: x.view(6, 4, x.size(3)),
    lambda x: (x.reshape(-1), x.reshape(4, 6, x.size(3)), x.flatten(1), x.flatten(1, 1), x.view_as(x), x.reshape_as(x)),
    lambda x: (x.unflatten(2, (2, -1)), x.squeeze(), x.squeeze(0), x[:1].squeeze((0, 3)), x.unsqueeze(-2)),
    lambda x: (x.permute(3, 0, 2, 1), x.transpose(0, -1), x[0, 0].t(), x[0, 0].T, x.mT, x.swapaxes(1, 2)),
    lambda x: (x.movedim(0, 2), x.movedim((0, 1), (-1, 0)), x[:1].expand(2, 5, -1, -1, -1), x[0].expand_as(x)),
    lambda x: (torch.broadcast_tensors(x, x[0, :, :1]), x[0].broadcast_to(x.shape)),
    lambda x: (x.narrow(2, -3, 2), x.select(1, -1), x.unfold(2, 2, 1), x.diagonal(1, 1, 2), x.diagonal(-1)),
    lambda x: (x.split(3, 2), x.split([1, 0, 2], dim=1), torch.split(x, 5), x.chunk(2, 1), x.chunk(3, 3), x.unbind(1)),
    lambda x: (x.diagonal(9), x.diagonal(-9), x.split_with_sizes([1, 1])),
)
def test_views(function, x):
    agree(function, x)


@LAYOUTS
@cases(
    lambda x: (torch.cat([x, x + 1], 1), torch.cat((x, x.contiguous()), dim=-1), torch.cat([x[0], x[1].double()])),
    lambda x: (torch.cat([x.new_zeros(0), x], 2), torch.stack([x, -x], 1), torch.stack((x[0], x[1]), dim=-1)),
    lambda x: (x.repeat(2, 1, 2, 1, 3), x.tile((2,)), x.repeat(1, 0, 1, 1), x.flip(0, 2), torch.flip(x, [-1])),
    lambda x: (x.roll(1, 1), x.roll((-5, 2), (2, 0)), x.roll(7), x.triu(), x.tril(-1), x.triu(2)),
    lambda x: (x.clone(), x.contiguous(), x.contiguous(memory_format=torch.channels_last)),
    lambda x: (x.clone(memory_format=torch.contiguous_format), x[:1].expand(3, -1, -1, -1).clone()),
)
def test_copies(function, x):
    check(function, x)


@cases(
    lambda x: (x.flatten(), x.squeeze(), x.squeeze(0), x.t(), x.movedim(0, -1), x.expand(2, 2), x.unfold(0, 1, 1)),
    lambda x: (x.flip(0), x.repeat(3), x.roll(1), torch.stack([x, x]), x.view(1, 1), x.reshape(())),
)
def test_tensors_with_no_dimensions(function):
    check(function, sample())


@cases(
    lambda x: x.view(-1)[2].zero_(),
    lambda x: x.t().reshape(-1).zero_(),
    lambda x: x.flatten().unflatten(0, (6, 2))[1].zero_(),
    lambda x: x.diagonal(1).neg_(),
    lambda x: x.chunk(2, 1)[1].add_(x.split(2, 1)[0]),
    lambda x: x.unbind()[1].mul_(2),
    lambda x: x.unfold(1, 2, 2)[:, 1].zero_(),
    lambda x: (x.contiguous().add_(1), x.t().contiguous().zero_(), x.clone().zero_()),
    lambda x: (torch.cat([x]).zero_(), x.repeat(1, 1).zero_(), x.flip([]).zero_(), x.roll(0, 0).zero_()),
    lambda x: (x + 1).unsqueeze_(0).transpose_(1, 2).squeeze_().t_(),
    lambda x: (x.as_strided((2, 2), (1, 2)), (x + 1).as_strided((2, 3), (4, 1), 1)),
    lambda x: (torch.meshgrid(x[0], x[:, 0], indexing="ij"), torch.meshgrid([x[0], x[:, 1], x[0, 0]], indexing="xy")),
)
def test_aliasing(function):
    check(function, sample(3, 4))


@cases(
    lambda x: x.view(5),
    lambda x: x.t().view(-1),
    lambda x: x.flatten(1, 0),
    lambda x: x.unflatten(1, (2, 2)),
    lambda x: x.squeeze((0, 0)),
    lambda x: x.unsqueeze(3),
    lambda x: x.permute(0, 0),
    lambda x: x[None].t(),
    lambda x: x.movedim((0, 1), (1, 1)),
    lambda x: x.expand(2, 4),
    lambda x: x.narrow(0, 1, 2),
    lambda x: x.narrow(0, 3, 0),
    lambda x: x.select(0, 2),
    lambda x: x.split(0),
    lambda x: x.split([1, 2]),
    lambda x: x.chunk(0),
    lambda x: x.unfold(1, 4, 1),
    lambda x: x.diagonal(0, 1, 1),
    lambda x: (x + 1).as_strided((7,), (1,)),
    lambda x: torch.cat([]),
    lambda x: torch.cat([x, x.t()]),
    lambda x: torch.cat([x[0, 0]]),
    lambda x: torch.stack([x, x[:1]]),
    lambda x: x.repeat(2),
    lambda x: x.repeat(1, -1),
    lambda x: x.flip(0, 0),
    lambda x: x.roll((1, 1), 0),
    lambda x: x[0].triu(),
    lambda x: x.contiguous(memory_format=torch.channels_last),
    lambda x: torch.meshgrid(x, x, indexing="ij"),
)
def test_errors(function):
    check_raises(function, sample(2, 3))


@cases(
    lambda x: x.as_strided((2,), (1,), 1),
    lambda x: x.as_strided((4,), (1,)),
)
def test_what_would_need_the_callers_own_tensor_is_refused(function):
    with pytest.raises(RuntimeError, match="exists already"):
        jit.script(function)(sample(3, 3)[1])


def test_strides_of_axes_of_size_one():
    def spread(x, y):
        return (x.transpose(0, -1)[None] - 1).tril(1) * y

    check(spread, sample(4, 3, 4, 1), sample(5, 3, 1, 4))
    check(lambda x: x.t().ravel().add_(1), sample(1, 4))
