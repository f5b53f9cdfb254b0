"""The tensors that in-place and `out=` forms write to: their shapes, dtypes and overlap with what is read."""

import operator

import pytest
import torch
from support import assert_same, both_ways, check_raises, outcome

import rushlight as jit


def check_here(function, *args):
    for compiled in both_ways(function):
        assert_same(outcome(compiled, args), outcome(function, args))


def test_an_empty_out_is_resized():
    def positions(x):
        steps, peaks, places = x.new_zeros(0), x.new_empty(0), torch.empty(0, dtype=torch.int64)
        if x.sum() < 100:  # by now they are in memory
            torch.max(x, 1, out=(peaks, places))
        return torch.arange(x.size(0), out=steps) + peaks, steps, places

    check_here(positions, torch.randn(5, 3))


def test_out_decides_the_dtype_of_sums_and_new_tensors():
    def wide(x):
        def out():
            return torch.empty(0, dtype=torch.float64)

        whole = torch.zeros(2, out=torch.empty(2, dtype=torch.int64))
        return torch.linspace(0, 1, 7, out=out()), torch.full((2,), 0.1, out=out()), torch.sum(x, 0, out=out()), whole

    check_here(wide, torch.randn(5, 3))


def test_a_product_does_not_convert_for_out():
    check_raises(lambda x: torch.mm(x, x, out=torch.empty(3, 3, dtype=torch.float64)), torch.randn(3, 3))
    check_here(lambda x: torch.add(x, x, out=torch.empty(3, 3, dtype=torch.float64)), torch.randn(3, 3))


def shift_left(x):
    x[:, :-1] = x[:, 1:]


def shift_right(x):
    x[:, 1:] = x[:, :-1]


def add_halves(x):
    x[:, 2:] += x[:, :2]
    x[:, :2] *= x[:, 3:]


def spread_a_row(x):
    x[:] = x[1]
    x[0] = x[0, 2]
    x.masked_fill_(x > 0, x[1, 1])


def shift_rows(x):
    x[1:] = x[:-1]


def shuffle(x):
    x[torch.tensor([1, 2, 3, 0])] = x


@pytest.mark.parametrize("function", [shift_left, add_halves, spread_a_row, lambda x: x.add_(x)])
def test_an_overlap_whose_result_is_certain_runs(function):
    check_here(function, torch.randn(4, 4))


UNCERTAIN = [
    shift_right,
    shift_rows,
    shuffle,
    lambda x: x.sub_(x[:, :1]),
    lambda x: operator.iadd(x, x.t()),
    lambda x: x.copy_(x[0]),
    lambda x: torch.mm(x, x, out=x),
]


@pytest.mark.parametrize("function", UNCERTAIN)
def test_any_other_overlap_is_refused(function):
    with pytest.raises(jit.Error, match="overlaps the tensor that is written"):
        jit.script(function)(torch.randn(4, 4))


def test_arguments_that_overlap_are_refused():
    x = torch.randn(5)
    with pytest.raises(jit.Error, match="overlaps the tensor that is written"):
        jit.script(lambda a, b: a.add_(b))(x[1:], x[:-1])


@pytest.mark.filterwarnings("ignore")
def test_pytorch_decides_an_uncertain_overlap(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    check_here(shift_right, torch.randn(4, 4))
    check_here(lambda x: (x + 1).sub_(x[:, :1]), torch.randn(4, 4))
    check_raises(shift_rows, torch.randn(4, 4))
