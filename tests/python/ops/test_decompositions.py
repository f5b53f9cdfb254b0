"""Matrix decompositions, at sizes that reach the blocked methods. A vector's sign is arbitrary, so none is compared."""

import pytest
import torch
from support import assert_same, both_ways, check, check_raises
from torch import linalg

import rushlight as jit

SIZES = [1, 3, 9, 37, 150]


def matrices(*shape):
    return torch.randn(shape, dtype=torch.float64)


def regular(*batch, size):
    return matrices(*batch, size, size) + size**0.5 * 3 * torch.eye(size).flip(0)


def positive(a):
    return a @ a.mT + torch.eye(a.size(-1), dtype=a.dtype)


def rebuilt_from_svd(a):
    u, s, vh = linalg.svd(a, full_matrices=False)
    return s, u.square(), u @ vh


def rebuilt_from_eigh(a):
    values, vectors = linalg.eigh(a + a.mT)
    return values, vectors.square()


def sorted_eig(a):
    values, vectors = linalg.eig(a)
    order = (values.real + 1e-3 * values.imag).argsort(-1)
    return values.gather(-1, order).abs(), vectors.abs().square().gather(-1, order.unsqueeze(-2).expand_as(a))


SQUARE = {
    "solve": lambda a: linalg.solve(a, a.mT[..., :2]),
    "solve on the right": lambda a: linalg.solve(a, a[..., :2, :] ** 2, left=False),
    "inv": lambda a: linalg.inv(a),
    "slogdet": lambda a: linalg.slogdet(a),
    "det": lambda a: linalg.det(a / a.size(-1) ** 0.5 / 3),
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(a), a[..., :2] ** 2, adjoint=True),
    "cholesky": lambda a: linalg.cholesky(positive(a), upper=True),
    "cholesky_inverse": lambda a: torch.cholesky_inverse(linalg.cholesky(positive(a))),
    "triangular": lambda a: linalg.solve_triangular(positive(a), a, upper=True, left=False),
    "eigh": rebuilt_from_eigh,
    "eig": sorted_eig,
    "matrix_exp": lambda a: linalg.matrix_exp(a / a.size(-1) ** 0.5),
    "cond": lambda a: (linalg.cond(a), linalg.cond(a.detach(), "fro")),
}
OBLONG = {
    "lu": lambda a: linalg.lu(a),
    "qr": lambda a: linalg.qr(a),
    "svd": rebuilt_from_svd,
    "pinv": lambda a: linalg.pinv(a),
    "lstsq": lambda a: linalg.lstsq(a, a[..., :2] ** 2).solution,
    "norms": lambda a: (linalg.matrix_norm(a, 2), linalg.matrix_norm(a, "nuc")),
}


def derivatives(function, a, order):
    a = a.clone().requires_grad_()
    results = function(a)
    results = list(results) if isinstance(results, tuple) else [results]
    for step in range(order):
        total = sum(x.sin().sum() for x in (results[-1:] if step else results) if x.requires_grad)
        results += torch.autograd.grad(total, a, create_graph=step + 1 < order)
    return results


def check_with_derivatives(function, a, order):
    expected = derivatives(function, a, order)
    for actual, wanted in zip(derivatives(jit.script(function), a, order), expected, strict=True):
        torch.testing.assert_close(actual, wanted, rtol=1e-7, atol=1e-7 * wanted.abs().max().item())


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", SQUARE)
def test_square_matrices(name, size):
    check_with_derivatives(SQUARE[name], regular(size=size), order=1)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (150, 70), (70, 150)], ids=str)
@pytest.mark.parametrize("name", OBLONG)
def test_oblong_matrices(name, shape):
    check_with_derivatives(OBLONG[name], matrices(*shape), order=1)


@pytest.mark.parametrize("name", [*SQUARE, *OBLONG])
def test_large_float32_matrices_are_as_accurate_as_in_eager(name):
    function = (SQUARE | OBLONG)[name]
    a = (regular(size=99) if name in SQUARE else matrices(150, 70)).float()
    results = [
        derivatives(each, x, 1) for each, x in ((function, a.double()), (function, a), (jit.script(function), a))
    ]
    for exact, eager, ours in zip(*results, strict=True):
        assert ours.dtype == eager.dtype
        assert (ours - exact).norm() <= 8 * (eager - exact).norm() + 1e-6 * exact.norm()


@pytest.mark.parametrize("name", [*SQUARE, *OBLONG])
def test_second_derivatives_of_a_batch(name):
    check_with_derivatives((SQUARE | OBLONG)[name], regular(2, 3, size=4), order=2)


@pytest.mark.parametrize("size", [3, 300])
def test_the_number_of_threads_changes_no_bit(size):
    def function(a):
        return linalg.inv(a), linalg.svdvals(a), linalg.qr(a).Q

    a, results, threads = matrices(2000 if size == 3 else 1, size, size), [], torch.get_num_threads()
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            results.append(jit.script(function)(a))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


def test_a_solve_is_a_few_launches():
    assert len(jit.explain(jit.script(lambda a, b: linalg.solve(a, b)), regular(size=64), matrices(64, 4)).kernels) < 10


def test_results_lie_as_in_eager_and_can_be_saved():
    def function(a):
        return linalg.qr(a), linalg.lu_factor(a), linalg.svdvals(a), linalg.eigvalsh(a), linalg.matrix_rank(a)

    check(function, torch.randn(2, 4, 4))


def test_the_ex_forms_report_in_place_of_raising():
    def function(a):
        return (
            linalg.inv_ex(a).info,
            linalg.solve_ex(a, a).info,
            linalg.lu_factor_ex(a).info,
            linalg.cholesky_ex(a).info,
        )

    check(function, torch.stack([torch.eye(3), torch.ones(3, 3), torch.zeros(3, 3)]))


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, linalg.lu_factor])
def test_a_singular_matrix_raises(function):
    check_raises(lambda a: function(a), torch.ones(20, 20))


@pytest.mark.parametrize("function", [linalg.svd, linalg.svdvals, linalg.eigh, linalg.eig, linalg.pinv])
def test_nans_raise(function):
    check_raises(lambda a: function(a), torch.full((4, 4), torch.nan))


def test_a_matrix_of_low_rank():
    a = matrices(30, 4) @ matrices(4, 20)

    def function(a):
        return linalg.matrix_rank(a), linalg.pinv(a), linalg.lstsq(a, a[:, :3], driver="gelsd")[:3]

    for compiled in both_ways(function):
        assert_same(compiled(a), function(a), strides=False)
