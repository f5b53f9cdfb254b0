"""Complex tensors and numbers, against eager PyTorch."""

import io
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, load_in_torch, saved
from samples import cases, complex_sample, sample
from support import assert_same, both_ways, check, check_raises
from torch import nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|discards the imaginary)")


@cases(
    lambda z, x: (torch.complex(x, x[0]), torch.polar(x, x / 2), z.real, z.imag, z.abs(), z.angle(), abs(z), z.sgn()),
    lambda z, x: (z + x, x - z, z * z[0], z / z[0], x / z, z / x, -z, z.add(z, alpha=2j), z.T * 2, z.conj() * z),
    lambda z, x: (x * 1j, 2j - x, (1 + 2j) / z, 1j / x, z**2, z**-0.5, z**1.3, 2**z, x ** (z / 4), x.long() * -1.5j),
    lambda z, x: (z * x.double(), z * x.double()[0, 0], x * z.cdouble()[0, 0], z + (x > 0), torch.result_type(x, 1j)),
    lambda z, x: (x.double() - 1.1j, z.cdouble().add(0.1j, alpha=1.1), z[0, 0] / z[0, 1], z[0, 0] ** x[0, 0]),
    lambda z, x: (z.exp(), z.log(), z.sqrt(), z.rsqrt(), z.sigmoid(), (z * 1e-6).log1p() * 1e6, z.expm1(), z.log10()),
    lambda z, x: (z.sin(), z.cos(), z.tan(), (z * 40).tanh(), z.asin(), z.acos(), z.atan(), z.acosh(), z.asinh()),
    lambda z, x: (z.sum(), z.mean(1), z.cumsum(0), z.prod(), z.dist(x), z.cumprod(1), z.var(1), z.std(), z.norm()),
    lambda z, x: (z @ z.mH, torch.vdot(z[0], z[1]), torch.einsum("ij,kj,k->i", z, z, z[:, 0]), z[0].outer(x[0])),
    lambda z, x: (F.linear(z, z, z[:, 0]), F.conv1d(z, z[None, :, :2], z[0, :1]), z[:, :3].addmm(z, z.T, beta=2)),
    lambda z, x: (z.view(-1), z.T.reshape(2, 6), z[1:, ::2], z[..., None], z.expand(2, 3, 4), z.chunk(2, -1), [*z]),
    lambda z, x: (z.view(torch.float32), x.view(torch.complex64), z[1, 1] in z, f"{z[0, 0]}", F.dropout(z, 0.5, False)),
    lambda z, x: (torch.broadcast_tensors(z[0], x), z.T.reshape_as(z), x.T.reshape_as(z), z.H, (z * 2).unsqueeze_(1)),
    lambda z, x: (z[[2, 0]], z[x > 0], z.gather(1, x.argsort(1)), z.flip(-1), z.roll(1, -1), F.pad(z, (1, 2), value=3)),
    lambda z, x: (torch.cat([z, x], -1), torch.stack([z, z.conj()], -1), z.where(x > 0, x), z.masked_fill(x > 0, 1j)),
    lambda z, x: (z.shape, z.stride(), z.dim(), z.numel(), len(z), z.dtype, z.is_complex(), z.element_size()),
    lambda z, x: (z == z.conj(), z != 1j, torch.equal(z, z), z.isclose(z + 1e-7), (z / 0).isinf(), bool(z[0, 0])),
    lambda z, x: (x.to(torch.complex128), z.to(torch.cdouble), z.float(), z.bool(), x.type_as(z), z.T.contiguous()),
    lambda z, x: (torch.zeros(2, dtype=z.dtype), torch.ones_like(z), z.new_full([2], 1j), torch.eye(2, dtype=z.dtype)),
    lambda z, x: (torch.tensor([[1, 2j]]), torch.full([2], 1j), torch.zeros_like(z, dtype=torch.int8), z[:0] * z[0]),
    lambda z, x: (z[0, 0].item(), z[:1].conj().tolist(), (1 + 2j) ** 2 / complex(x.size(0), 1) - 1, abs(3 + 4j)),
    lambda z, x: (z.mul_(z), z.add_(1j), z[0].zero_(), z.real.copy_(x), torch.exp(z[1], out=z[2]), z.conj().add_(2j)),
)
def test_operators(function):
    check(function, complex_sample(3, 4), sample(3, 4, seed=2))


@cases(
    lambda z, x: x.mul_(z),
    lambda z, x: x.masked_fill(x > 0, 1j),
    lambda z, x: z @ x.T,
    lambda z, x: x.imag,
    lambda z, x: z.size(2),
    lambda z, x: z.sum(2),
    lambda z, x: z[0, 0, 0],
    lambda z, x: z + x[:, :2],
    lambda z, x: z.copy_(x[:, :2]),
    lambda z, x: torch.complex(x, x.double()),
    lambda z, x: torch.view_as_complex(x),
    lambda z, x: torch.view_as_complex(x[:2].T),
    lambda z, x: torch.view_as_real(z.conj()),
    lambda z, x: z.requires_grad_().sum().backward(),
    lambda z, x: 1j / (x.size(0) - 3),
)
def test_wrong_arguments(function):
    check_raises(function, complex_sample(3, 4), sample(3, 4))


@cases(
    lambda z, x: z.relu(),
    lambda z, x: z < 0,
    lambda z, x: z.max(),
    lambda z, x: x.clamp(1j),
    lambda z, x: x.softmax(0, dtype=torch.complex64),
    lambda z, x: torch.linalg.matrix_norm(z, 2),
    lambda z, x: z.scatter(1, x.argsort(1), 2, reduce="multiply"),
    lambda z, x: F.dropout(z),
)
def test_what_is_not_supported_is_named(function):
    with pytest.raises(jit.Error, match=r"aten::\w+ is not supported for complex values"):
        jit.script(function)(complex_sample(3, 4), sample(3, 4))


@cases(
    lambda z: (z.abs(), z.angle(), z.sqrt(), z.log(), z.sgn(), z**0.3, z**0),
    lambda z: (z.abs() / z.abs().clamp(min=1e-35), z[2:] / z[2:]),
)
def test_zeros_cuts_and_extreme_magnitudes(function):
    re = torch.tensor([0.0, -0.0, -4, -4, 0, 3e30, 3e-30])
    check(function, torch.complex(re, torch.tensor([0.0, 0, 0, -0.0, -2, 4e30, -4e-30])))


def test_views_share_memory():
    def write(z, x):
        pairs, mirror, as_one = torch.view_as_real(z), z.conj(), torch.view_as_complex(x)
        pairs[0, 0, 1] = 7
        z[1, ::2] = 2 - 1j
        z[z.real < 0] = 1j
        z.imag[2] *= 2
        z.view(-1).contiguous()[5:7] += x[0]
        as_one.real = as_one.imag + 1
        as_one[0] = z[0, 0]
        return pairs, mirror, as_one, mirror.resolve_conj()

    z, x = complex_sample(3, 4), sample(3, 2)
    check(write, z, x)
    pairs, mirror, as_one, _ = jit.script(write)(z, x)
    assert (pairs.data_ptr(), mirror.data_ptr(), as_one.data_ptr()) == (z.data_ptr(), z.data_ptr(), x.data_ptr())
    assert mirror.is_conj()


def test_conjugate_bit_crosses_the_border():
    def scale(z):
        return z.is_conj(), z * 1j, z[1:], z.mul_(2 + 1j).imag

    for compiled in both_ways(scale):
        ours, theirs = complex_sample(3), complex_sample(3)
        assert_same(compiled(ours.conj()), scale(theirs.conj()), strides=False)
        assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", ["c8", "c16", ">c8"])
def test_arrays(dtype):
    z = complex_sample(3, 4).numpy().astype(dtype)[::-1, ::2]
    squares, mirror = jit.script(lambda z: (z * z, z.conj()))(z)
    assert squares.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_allclose(squares, z * z, rtol=1e-6)
    np.testing.assert_array_equal(mirror, z.conj())


def test_text():
    def show(z):
        return str(z), f"{1j} {1.5 - 2j}", isinstance(z[0].item(), complex)

    z = torch.tensor([1 + 2j, -0.5j])
    assert jit.script(show)(z) == show(z)


def test_random_numbers_have_unit_variance():
    z = jit.script(lambda: torch.randn(20000, dtype=torch.complex64))()
    torch.testing.assert_close(torch.cov(torch.view_as_real(z).T), torch.eye(2) / 2, atol=0.03, rtol=0)


@cases(
    lambda z, x: (z * z.conj() / (z + x), z.abs(), z.angle(), torch.polar(x.abs(), x * 2), z.conj()),
    lambda z, x: (z.sqrt(), z.log().exp(), (z / 4).tanh(), z @ z.mH, z[[1, 1]].prod(1), torch.view_as_real(-z)),
    lambda z, x: (torch.view_as_complex(x).clone().mul_(z[0]), z.real, torch.cat([z, x]).sum(0)),
)
def test_gradients(function):
    z, x = complex_sample(2, 2).cdouble(), sample(2, 2, dtype=torch.float64)
    inputs, compiled = (z.conj().requires_grad_(), x.requires_grad_()), jit.script(function)
    assert torch.autograd.gradcheck(compiled, inputs, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(compiled, (z.requires_grad_(), x), fast_mode=True, nondet_tol=1e-12)


def test_backward_inside_a_call():
    def train(z):
        own = torch.ones_like(z, requires_grad=True)
        for _ in range(2):
            ((z * own).abs().sum() + z.angle().sum()).backward()
        return z.grad, own.grad, torch.autograd.grad(z * z, z, z.detach() + 1j)[0]

    make = torch.tensor([0, 1 - 2j, -3j]).clone
    for compiled in both_ways(train):
        assert_same(compiled(make().requires_grad_()), train(make().requires_grad_()))


class Turned(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


def test_custom_backward_hooks_and_new_data():
    def train(z):
        own = z.clone().requires_grad_()
        own.data = z * 1j
        mirror = own.conj()
        mirror.register_hook(lambda gradient: gradient + 1j)
        Turned.apply(mirror).abs().sum().backward()
        return own.grad

    for compiled in both_ways(train):
        assert_same(compiled(complex_sample(3)), train(complex_sample(3)))


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        turns = torch.polar(torch.ones(6, 2), torch.outer(torch.arange(6.0), torch.tensor([1, 0.01])))
        self.register_buffer("turns", turns[1:])
        self.register_buffer("back", turns.conj()[:, 0])
        self.gain = nn.Parameter(complex_sample(2))
        self.shift = 0.5j

    def forward(self, x):
        z = torch.view_as_complex(x.reshape(x.size(0), -1, 2)) * self.turns[: x.size(0)]
        z = z * self.gain * torch.exp(1j * math.pi * x[:, :2]) + self.back[2] + self.shift
        return torch.view_as_real(z).flatten(1)


@pytest.mark.parametrize("capture", [jit.script, lambda module: jit.trace(module, sample(3, 4))])
def test_module_is_captured_frozen_and_saved(capture):
    module, x = Rotary().eval(), sample(4, 4)
    compiled = capture(module)
    archive, is_portable = saved(compiled)
    assert is_portable
    for form in (compiled, jit.freeze(compiled), load_here(archive), load_in_torch(archive)):
        assert_same(form(x), module(x))


def test_archive_of_torchs_is_run_trained_and_saved_again():
    module, x, file = Rotary(), sample(4, 4), io.BytesIO()
    torch.jit.save(torch.jit.script(module), file)
    loaded = load_here(file.getvalue())
    assert_same(dict(loaded.state_dict()), dict(module.state_dict()))
    for each in (loaded, module):
        each(x).square().sum().backward()
    assert_same(loaded.gain.grad, module.gain.grad)
    assert_same(load_in_torch(saved(loaded)[0])(x), module(x))
