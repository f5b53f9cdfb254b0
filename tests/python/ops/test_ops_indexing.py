import pytest
import torch
import torch.nn.functional as F
from samples import cases, sample
from support import check, check_raises

import rushlight as jit

ROWS = torch.tensor([2, 0, -2])
MASK = sample(3, 4, 5, dtype=torch.bool)
SUBSCRIPTS = [
    -1,
    None,
    ...,
    True,
    False,
    (),
    slice(1, None),
    slice(-9, 9, 2),
    slice(2, 1),
    slice(torch.tensor(1), torch.tensor([3])),
    (1, 2, 3),
    (..., 1),
    (None, 1, ..., None, slice(None, None, 2)),
    (torch.tensor(1), slice(None), torch.tensor(2)),
    (0, True, 1),
    torch.tensor(True),
    [2, 0],
    [],
    [True, False, True],
    ([0, 1], [2, 3]),
    ROWS,
    ROWS.int(),
    (slice(None), ROWS),
    (..., ROWS),
    (ROWS, slice(None), ROWS),
    (ROWS[:, None], ROWS),
    (slice(1, None), ROWS[:, None], ROWS),
    (0, slice(None), ROWS),
    (ROWS, None, ROWS),
    torch.tensor([[0, 1], [2, -3]])[:1].t(),
    MASK,
    MASK[:, :, 0],
    (slice(None), MASK[0]),
    (MASK[:, :, 0], 1),
    (MASK[:, :, 0], slice(1, 3)),
    (torch.tensor([True, False, True]), slice(None), [0, 4]),
    torch.zeros(3, dtype=torch.bool),
]


def read(x, subscript):
    return x[subscript], x.transpose(0, 1).contiguous().transpose(0, 1)[subscript]


def write(x, y, subscript):
    x[subscript] = 7
    y[subscript] += 1


def test_adding_to_a_slice_of_one_row():
    def add(x):
        x[:, 1:] += 1

    check(add, sample(1, 4))


@pytest.mark.parametrize("subscript", SUBSCRIPTS, ids=range(len(SUBSCRIPTS)))
def test_subscripts(subscript):
    check(read, sample(3, 4, 5), subscript)
    check(write, sample(3, 4, 5), sample(5, 4, 3, dtype=torch.int64).permute(2, 1, 0), subscript)


@cases(
    lambda x: x[1, ::2].zero_(),
    lambda x: x[...].add_(1),
    lambda x: x[torch.tensor(1)].zero_(),
    lambda x: x[[1]].zero_(),
    lambda x: x[x > 0].zero_(),
    lambda x: x[True].zero_(),
)
def test_only_plain_subscripts_give_views(function):
    check(function, sample(3, 4))


def test_assigned_values_broadcast_and_convert():
    def assign(x, row):
        x[0] = row[None, None].double()
        x[x[:, 0] > 0] = row
        x[[1, 2]] = row[None]
        x[x > 4] = row[0]
        x[:, 1] = True

    check(assign, sample(3, 4), sample(4, seed=1))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.float16, torch.float32], ids=str)
@cases(
    lambda x, i: (x.index_select(0, i[0]), x.index_select(-1, i[1].int()), x.index_select(1, i[0, 0])),
    lambda x, i: (x.gather(0, i), x.t().gather(1, i), x.take(-i), F.embedding(i, x)),
    lambda x, i: (x.scatter(0, i, x.flip(0)), x.scatter(1, i[:, :1], 1), x.scatter_add(1, i, x)),
    lambda x, i: (x.index_add(0, i[0], x), x.index_add(1, i[1], x[:, :3]), x.scatter(1, i, 2, reduce="multiply")),
    lambda x, i: (x.index_put((i[0], i[1]), x[0, :3], accumulate=True), x.index_put_((i[:, 0],), x[0].clone())),
    lambda x, i: (x.nonzero(), (x > 0).nonzero(as_tuple=True), torch.where(x > 0), x.masked_select(x[0] > 0)),
)
def test_operators(function, dtype):
    check(function, sample(3, 4, dtype=dtype), torch.tensor([[2, 0, 0], [1, 1, 2]]))


@cases(
    lambda x, i: (F.one_hot(i), F.one_hot(i, 5), F.one_hot(i[0], num_classes=3), F.one_hot(i[:0], 2)),
    lambda x, i: (x.index_select(0, i[:0]), x.gather(0, i[:0]), x[:0].nonzero(), x.scatter(0, i[:0], 1.0)),
    lambda x, i: (x[0].index_select(0, i[1]), x[0].gather(0, i[1]), x.gather(0, i[0]), x[0].scatter(0, i[1], 2.0)),
    lambda x, i: (x[None][:0].index_fill(1, i + 9, 1.0), x[None][:0, :0].index_fill(1, i, 1.0), x[None][:0, i + 9]),
    lambda x, i: (x[0].nonzero(), x[0].masked_select(x[0] != 0), x.index_add(0, i, x[:2], alpha=2), x[0][None]),
)
def test_empty_and_0d(function):
    check(function, sample(3), torch.tensor([2, 0]))


def assign(x, subscript, value):
    x[subscript] = value


@cases(
    lambda x, i: x[2],
    lambda x, i: x[0, 0, 0],
    lambda x, i: x[0, 0][0],
    lambda x, i: x[1.0],
    lambda x, i: x[0.5:],
    lambda x, i: x[::-1],
    lambda x, i: x[x],
    lambda x, i: x[i],
    lambda x, i: x[:, -i - 2],
    lambda x, i: x[:0, :0][:, i],
    lambda x, i: x[x.t() > 0],
    lambda x, i: x[[0, 1], [0, 1, 2]],
    lambda x, i: assign(x, i, 1.0),
    lambda x, i: assign(x, 0, i),
    lambda x, i: assign(x, [0, 1], x.double()),
    lambda x, i: assign(x, x > -9, x[0]),
    lambda x, i: assign(x, 0, [1, 2, 3]),
    lambda x, i: x.index_select(0, i),
    lambda x, i: x.index_select(0, -i),
    lambda x, i: x.index_select(0, i[None]),
    lambda x, i: x.index_select(0, x[0]),
    lambda x, i: x.gather(0, i[None]),
    lambda x, i: x.gather(1, i),
    lambda x, i: x.gather(1, i.expand(3, 2)),
    lambda x, i: x.scatter(0, i[None], 1.0),
    lambda x, i: x.scatter(1, i[None], x[:, :1]),
    lambda x, i: x.scatter(1, i[None], x.double()),
    lambda x, i: x.index_add(1, i, x),
    lambda x, i: x.take(i * 3),
    lambda x, i: x.masked_select(x),
    lambda x, i: F.embedding(i, x),
    lambda x, i: F.one_hot(i, 2),
    lambda x, i: F.one_hot(-i),
)
def test_errors(function):
    check_raises(function, sample(2, 3), torch.tensor([0, 2]))


def test_bad_index_is_reported_with_its_operator_and_value():
    look_up = jit.script(lambda table, index: table.index_select(0, index))
    with pytest.raises(IndexError, match="index_select: index 4 is out of range for dimension 0 with size 4"):
        look_up(sample(4, 2), torch.tensor([1, 4]))
