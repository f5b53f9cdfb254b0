"""Copies of views, segments, histograms, and the less common decompositions."""

import math

import pytest
import torch
from operator_database import ENTRIES, compare
from reloading import load_in_torch, saved
from samples import agree, cases, complex_sample, sample
from support import assert_same, both_ways, check
from torch import linalg

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")


def check_gradients(function, x, order=1):
    def derivative(run):
        leaf = x.clone().requires_grad_()
        results = run(leaf)
        for _ in range(order):
            total = sum((y * y.detach().nan_to_num().cos()).sum() for y in results)
            results = torch.autograd.grad(total, leaf, create_graph=True)
        return results

    for compiled in both_ways(function):
        assert_same(derivative(compiled), derivative(function), strides=False)


@cases(
    lambda x: (torch.alias_copy(x).zero_(), torch.view_copy(x.t(), [-1]), torch.expand_copy(x, [2, -1, -1])),
    lambda x: (torch.t_copy(x), torch.permute_copy(x, [1, 0]), torch.transpose_copy(x, 0, 0), torch.detach_copy(x)),
    lambda x: (torch.select_copy(x, 1, 2), torch.slice_copy(x, 1, None, 3, 2), x.narrow_copy(1, 1, 2).zero_()),
    lambda x: (torch.squeeze_copy(x[:1]), torch.squeeze_copy(x[:1], 1), torch.unsqueeze_copy(x.t(), 1)),
    lambda x: (torch.diagonal_copy(x, 1), torch.unfold_copy(x, 1, 2, 1), torch.unbind_copy(x, 1)),
    lambda x: (torch.split_copy(x, 3, 1), torch.split_with_sizes_copy(x, [1, 2])),
)
def test_copies_of_views(function):
    check(function, sample(3, 4))
    assert_same(jit.script(function)(complex_sample(3, 4)), function(complex_sample(3, 4)))


@pytest.mark.parametrize("mode", ["sum", "mean", "prod", "max", "min"])
def test_segments(mode):
    lengths, offsets = torch.tensor([2, 0, 3, 1]), torch.tensor([[1, 1, 4], [0, 2, 6]], dtype=torch.int32)

    def segments(x):
        by_row = torch.segment_reduce(x.t(), mode, offsets=offsets, axis=1, initial=1.5)
        return torch.segment_reduce(x, mode, lengths=lengths), by_row

    check(segments, sample(6, 2))
    check(segments, torch.tensor([[math.nan, 1], [2, -math.inf]]).repeat(3, 1))
    check_gradients(segments, torch.tensor([[2.0, 3], [2, 3], [0, -4], [5, -4], [5, 1], [-1, 2]]))


@cases(
    lambda x: torch.segment_reduce(x, "sum", lengths=torch.tensor([2, 1])),
    lambda x: torch.segment_reduce(x, "sum", lengths=torch.tensor([2, 1]), unsafe=True),
    lambda x: torch.segment_reduce(x, "sum", lengths=torch.tensor([5, -1])),
    lambda x: torch.segment_reduce(x[:0], "mean", lengths=torch.tensor([0, 0])),
    lambda x: torch.segment_reduce(x, "median", lengths=torch.tensor([4])),
    lambda x: torch.segment_reduce(x, "sum"),
    lambda x: (torch.histogram(x, 1), torch.histogram(x * 0, 3), torch.histogram(x[:0], 2), x.histogram(x.sort()[0])),
    lambda x: torch.histogram(x / 0, 3),
    lambda x: torch.histogram(x, 0),
    lambda x: torch.histogramdd(x.view(2, 2), [2, 3], range=[-6.0, 6, -6, 6], weight=x[:2].abs(), density=True),
    lambda x: (torch.vander(x), torch.vander(x.int(), 2, True), torch.vander(x, 0), linalg.vander(x.view(2, 2), N=3)),
    lambda x: linalg.matrix_sqrth(-x.abs().diag()),
    lambda x: linalg.polar(x[None]),
    lambda x: torch.ormqr(x.view(2, 2), x[:1], x.view(2, 2)),
    lambda x: torch.special.legendre_polynomial_p(2, 3),
    lambda x: torch.tensordot(x.view(2, 2), x.view(2, 2), torch.tensor([[0, 1], [1, 0]])),
)
def test_edges(function):
    agree(function, sample(4))


@cases(
    lambda a: (linalg.matrix_sqrth(a @ a.mT),),
    lambda a: linalg.polar(a[:, :2]),
    lambda a: (linalg.householder_product(a, a[0, :2] * 0.1), torch.ormqr(a, a[1] * 0.1, a * 2, False, True)),
    lambda a: torch.triangular_solve(a[None, :, :2], a, False, True),
)
def test_decompositions(function):
    check(function, sample(3, 3).double())
    check_gradients(function, sample(3, 3).double(), order=2)
    check_gradients(function, torch.eye(3, dtype=torch.float64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_eigenvectors_mostly_have_pytorchs_signs(dtype):
    if not torch.backends.mkl.is_available():
        pytest.skip("the signs are those of PyTorch's builds with MKL")
    a = sample(100, 4, 4, dtype=dtype)
    for function in (lambda a: linalg.eigh(a)[1], lambda a: linalg.eig(a)[1]):
        assert ((jit.script(function)(a) - function(a)).abs().amax((1, 2)) < 1e-3).sum() > 70


@pytest.mark.parametrize(
    "name",
    [
        "geqrf",
        "linalg.tensorsolve",
        "native_group_norm",
        "native_layer_norm",
        "_batch_norm_with_update",
        "_softmax_backward_data",
        "max_pool2d_with_indices_backward",
        "_unsafe_masked_index",
        "_unsafe_masked_index_put_accumulate",
        "_chunk_cat",
        "histogramdd",
        "torch.ops.aten._safe_softmax.default",
        "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
        "_upsample_bilinear2d_aa",
        "linalg.matrix_power",
    ],
)
def test_samples_of_the_database(name):
    assert compare(ENTRIES[name], gradients=ENTRIES[name].supports_autograd, samples=slice(0, 9, 4))


def test_classes_of_tensors():
    def convert(x):
        return x.type(torch.LongTensor), (x > 0).type(torch.FloatTensor), x.type("torch.DoubleTensor")

    check(convert, sample(3))
    archive, is_portable = saved(jit.script(convert))
    assert is_portable
    assert_same(load_in_torch(archive)(sample(3)), convert(sample(3)))
    check(lambda x: x.type(torch.Tensor), sample(3).double())
    agree(lambda x: x.type(int), sample(3))
