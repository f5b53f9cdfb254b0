"""Products over named axes, diagonals and special functions, against eager PyTorch."""

import pytest
import torch
from samples import cases, sample, special_values
from support import check, check_raises


@cases(
    lambda a, b: (
        torch.einsum("bij,jk->bik", a, b),
        torch.einsum("bij,bkj->kbi", [a, a]),
        torch.einsum("kj,jA", b, b.T),
    ),
    lambda a, b: (torch.einsum("...j, jk -> k...", a, b), torch.einsum("...j,...j->", a, b[:, 0])),
    lambda a, b: (torch.einsum("ii", b[:, :4]), torch.einsum("ii->i", b[:, :4]), torch.einsum("bij->jb", a)),
    lambda a, b: (torch.einsum("bij,jk,jl->bl", a, b, b), torch.einsum("i,j->ij", b[0], b[1])),
    lambda a, b: (torch.einsum("ij,jk", a[0, :, :1], b), torch.einsum("ij,jk", a[0, :, :0], b[:0])),
    lambda a, b: torch.einsum(a, [..., 1], b, [1, 30], [30, ...]),
    lambda a, b: (torch.tensordot(a, b, 1), torch.tensordot(a, a, ([0, 2], [0, 2])), torch.inner(a, b.T)),
    lambda a, b: torch.nn.functional.bilinear(a[0], a[1], a.view(-1)[:16].view(1, 4, 4), b[0, :1]),
    lambda a, b: (torch.cross(a, a.flip(0), dim=1), torch.linalg.cross(a[..., :3], b[None, :1, :3]), torch.kron(a, b)),
    lambda a, b: (torch.addr(b, b[:, 0], b[0], beta=2), torch.addbmm(b[:3, :3], a, a.mT), torch.linalg.vecdot(a, a)),
    lambda a, b: (torch.linalg.multi_dot([b.T, b, b.T, b, b[0]]), torch.linalg.multi_dot([b[0], b.T, b[:, 0]])),
    lambda a, b: (b[:, :4].matrix_power(5), b[:, :4].matrix_power(0), torch.linalg.multi_dot([a[0, 0], b, b.T])),
    lambda a, b: (b.diag(1), b[0].diag(-2), a.diag_embed(1, 0, 2), b.diagflat(), b.trace(), b.fill_diagonal_(3)),
    lambda a, b: (torch.block_diag(b, b[0], a[0].long()), a.view(-1, 2).fill_diagonal_(0, wrap=True)),
    lambda a, b: (torch.triu_indices(3, 4, 1), torch.tril_indices(4, 3, -1, dtype=torch.int32)),
    lambda a, b: (a.diff(), a.diff(2, 1, a[:, :1]), (b > 0).diff(append=b > 1), torch.trapezoid(a, b[:, 0])),
    lambda a, b: (torch.cumulative_trapezoid(a, dx=2, dim=1), torch.logspace(-1, 2, 5), torch.hann_window(6)),
    lambda a, b: (*torch.gradient(a), *torch.gradient(b, spacing=[b[0].exp().cumsum(0)], dim=1, edge_order=2)),
    lambda a, b: (torch.combinations(b[0], 3), torch.combinations(b[0], 2, True), torch.combinations(b[0, :1])),
    lambda a, b: (
        b[:2, :2].double().matrix_power(-3).clone(memory_format=torch.contiguous_format),
        (a > 1).nonzero_static(size=9),
    ),
    lambda a, b: (torch.hamming_window(5, False), torch.blackman_window(4), torch.bartlett_window(7, False)),
    lambda a, b: (torch.linalg.matrix_norm(a), torch.linalg.norm(b, -1), torch.linalg.matrix_norm(a, float("inf"))),
)
def test_algebra(function):
    check(function, sample(2, 3, 4) / 4, sample(4, 5) / 4)


@cases(
    lambda x, y: (torch.xlogy(x, y), torch.special.xlog1py(x, y), torch.special.entr(x), torch.xlogy(2, y)),
    lambda x, y: (torch.logaddexp(x, y), torch.logaddexp2(x, y), torch.hypot(x, y), torch.hypot(x * 1e30, y)),
    lambda x, y: (x.copysign(y), x.signbit(), x.fmax(y), x.fmin(y), x.heaviside(y), x.float_power(2)),
    lambda x, y: (x.logit(), x.logit(0.1), x.sinc(), x.deg2rad(), x.rad2deg(), x.angle()),
    lambda x, y: (x.erfinv(), (x * 0.9999).erfinv(), (x * 1e-6).erfinv(), x.digamma(), (x + 9).mvlgamma(3)),
    lambda x, y: (torch.special.ndtr(x), torch.special.ndtri(x), torch.special.ndtri(x * 1e-20)),
    lambda x, y: (torch.nn.functional.hardshrink(x), torch.nn.functional.softshrink(x, 0.7)),
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_special_values(function, dtype):
    check(function, special_values(dtype), special_values(dtype)[:, None])


@cases(
    lambda x: torch.einsum("ij,jk", x, x),
    lambda x: torch.einsum("ij->k", x),
    lambda x: torch.einsum("i", x),
    lambda x: torch.einsum("ii", x),
    lambda x: torch.einsum("i.j", x),
    lambda x: torch.einsum("ij,", x),
    lambda x: torch.tensordot(x, x, 1),
    lambda x: torch.linalg.cross(x, x),
    lambda x: x[0].trace(),
    lambda x: x.diag_embed(0, 1, 1),
)
def test_errors(function):
    check_raises(function, sample(4, 5))


@cases(
    lambda a, b: (torch.linalg.inv(a), a[0].inverse(), a[:, :0, :0].inverse()),
    lambda a, b: (torch.linalg.solve(a, b), torch.linalg.solve(a, b[:, 0]), torch.linalg.solve(a, b.T, left=False)),
    lambda a, b: (a.det(), a.slogdet(), a.logdet(), (a * (a[0, 0] > 0)).slogdet()),
    lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
    lambda a, b: torch.linalg.solve_triangular(a, b.T, upper=False, left=False, unitriangular=True),
    lambda a, b: (torch.linalg.cholesky((a @ a.mT).tril()), torch.linalg.cholesky((a @ a.mT).triu(), upper=True)),
    lambda a, b: (torch.linalg.cholesky_ex(a).info, torch.cholesky_solve(b, a), torch.cholesky_solve(b, a, True)),
    lambda a, b: (b.cov(), b[0].cov(correction=0), b.corrcoef()),
    lambda a, b: b.cov(fweights=b[0].long().abs(), aweights=b[1].abs()),
)
def test_linear_systems(function):
    check(function, sample(2, 4, 4).double(), sample(4, 3).double())


@cases(
    lambda x: x.inverse(),
    lambda x: (x[:, :4] * 0).inverse(),
    lambda x: x[:, :4].long().det(),
    lambda x: torch.linalg.solve(x[:, :4], x.T),
    lambda x: torch.linalg.cholesky(-x @ x.T),
    lambda x: x.cov(fweights=x[0]),
)
def test_errors_of_linear_systems(function):
    check_raises(function, sample(4, 5))


@pytest.mark.skipif(not hasattr(torch.nn.functional, "grouped_mm"), reason="this PyTorch has no grouped_mm")
def test_grouped_products():
    def multiply(plain, batch, offsets):
        pairs = (plain, batch), (batch, plain), (plain, plain)
        return [torch.nn.functional.grouped_mm(a, b, offs=offsets) for a, b in pairs], torch._grouped_mm(batch, batch)

    check(multiply, sample(8, 8), sample(3, 8, 8), torch.tensor([4, 4, 8], dtype=torch.int32))
