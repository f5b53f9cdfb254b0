"""Products with sparse matrices, and tests of a tensor's layout."""

import pytest
import torch
from samples import cases, sample
from support import assert_same, both_ways, check

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

# One element has two entries, and two rows have none.
INDICES = torch.tensor([[3, 1, 1, 3, 1], [0, 2, 0, 1, 2]])


def matrix(layout, count=5):
    coo = torch.sparse_coo_tensor(INDICES[:, :count], sample(count), (4, 3))
    return coo if layout == "coo" else coo.to_sparse_csr()


@cases(
    lambda a, x: (torch.sparse.mm(a, x).relu(), torch.mm(a, x), a @ x, torch.spmm(a, x), a.mm(x.t()[:, :3].t())),
    lambda a, x: (a @ x[:, 0], torch.mv(a, x[:, 1]), x @ a, torch.mm(x, a)),
    lambda a, x: (torch.addmm(x.t() @ x, a, x, beta=2, alpha=0.5), torch.sparse.addmm(x.t() @ x, a, x)),
)
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_products(function, layout):
    x = sample(3, 4).requires_grad_()
    for compiled in both_ways(function):
        for a in (matrix(layout), matrix(layout, 2), matrix(layout, 0)):
            actual, expected = compiled(a, x), function(a.to_dense(), x)
            assert_same(actual, function(a, x.detach()))
            gradients = [torch.autograd.grad(sum(y.square().sum() for y in ys), x) for ys in (actual, expected)]
            assert_same(*gradients, strides=False)


@pytest.mark.parametrize("reduction", ["sum", "mean", "amax", "amin"])
def test_reductions(reduction):
    def product(a, x):
        return torch.sparse.mm(a, x, reduction)

    assert_same(jit.script(product)(matrix("csr"), sample(3, 2)), product(matrix("csr"), sample(3, 2)))


def test_a_buffer_is_read_on_every_call():
    class Spread(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("edges", matrix("csr"))

        def forward(self, x):
            return self.edges @ x

    model, x = Spread(), sample(3, 2)
    for compiled in (jit.script(model), jit.trace(model, x)):
        for _ in range(4):
            model.edges.values().add_(1)
            assert_same(compiled(x), model(x))


def test_errors():
    product = jit.script(lambda a, x: a @ x)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        product(matrix("coo"), sample(4, 2))
    with pytest.raises(RuntimeError, match="out of"):
        product(torch.sparse_coo_tensor(INDICES, sample(5), (2, 3), check_invariants=False), sample(3, 2))
    with pytest.raises(jit.Error, match="sparse or nested"):
        product(matrix("coo").requires_grad_(), sample(3, 2))


def test_dense_operands():
    check(lambda a, b: (torch.sparse.mm(a, b), torch.sparse.addmm(a, a, b, beta=2)), sample(2, 2), sample(2, 2, seed=1))


def test_layouts():
    def kind(x):
        return x.layout == torch.sparse_coo, x.layout is torch.sparse_csr, x.layout in (torch.sparse_csc, torch.strided)

    check(kind, sample(2))
    for a in (matrix("coo"), matrix("csr")):
        assert jit.script(kind)(a) == kind(a)
