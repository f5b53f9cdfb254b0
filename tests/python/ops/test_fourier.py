"""torch.fft, stft and istft, against eager PyTorch."""

import io

import numpy as np
import pytest
import torch
from reloading import load_here
from samples import cases, complex_sample, sample
from support import assert_same, check, check_raises, with_kernels
from torch import fft

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|window was not provided|return_complex=False)")


@cases(
    lambda z, x: (fft.fft(z), fft.ifft(z, 3, 0), fft.fft(x, 9, norm="ortho"), fft.ifft(x.long(), norm="forward")),
    lambda z, x: (fft.rfft(x), fft.rfft(x, 5, 1), fft.irfft(z), fft.irfft(z, 7), fft.hfft(z, 14), fft.ihfft(x)),
    lambda z, x: (fft.fft2(z.conj()), fft.ifftn(z), fft.rfftn(x, (4, -1)), fft.irfft2(z, (2, 5), (2, 0), "ortho")),
    lambda z, x: (fft.hfft2(z), fft.ihfftn(x, dim=(0, 1)), fft.fftn(z, dim=[]), fft.irfft(x, 1)),
    lambda z, x: (fft.fftshift(z), fft.ifftshift(x, 1), fft.fftfreq(5, 0.5), fft.rfftfreq(6, dtype=torch.float64)),
)
def test_transforms(function):
    check(function, complex_sample(2, 3, 6), sample(2, 3, 6), strides=False)


def assert_near_exact(results, exact):
    """NumPy gives the exact ones: in float64, PyTorch's own are off by up to 120 roundings on some processors."""
    for actual, expected in zip(results, exact, strict=True):
        assert actual.shape == expected.shape
        assert abs(actual.numpy() - expected).max() <= 20 * torch.finfo(actual.dtype).eps * abs(expected).max()


# One factor, two, three, a prime as a factor, and primes too large for that.
@pytest.mark.parametrize("length", [1, 63, 400, 4096, 2 * 101, 1009, 3 * 40009])
def test_any_length(length):
    def transforms(z, n: int, fft=fft):
        return fft.fft(z), fft.rfft(z.real), fft.irfft(z, n), fft.ifft(z[:, :50], n)

    z = complex_sample(2, length).to(torch.complex64 if length > 400 else torch.complex128)
    results = with_kernels(jit.script(transforms))(z, length)
    assert_near_exact(results, transforms(z.cdouble().numpy(), length, np.fft))


# Transforms share vectors as rows or as columns, and a long one fills them alone.
@pytest.mark.parametrize("target", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("shape", [(37, 60), (3, 21, 35), (1, 2**15), (2, 3000), (143, 19), (64, 64)], ids=str)
def test_batches_along_any_axis(shape, dtype, target, monkeypatch):
    def transforms(z, fft=fft):
        return fft.fft(z, None, -2), fft.ifft2(z), fft.rfft2(z.imag), fft.irfft(z), fft.irfft(z, z.shape[-1], -1)

    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    z = complex_sample(*shape).to(dtype)
    assert_near_exact(jit.script(transforms)(z), transforms(z.cdouble().numpy(), np.fft))


def test_ends_of_a_real_signals_spectrum_are_real():
    check(lambda x: fft.rfft(x)[:, ::200].angle(), sample(8, 400), strides=False)


@cases(
    lambda x, w: torch.stft(x, 16, window=w, return_complex=True),
    lambda x, w: torch.stft(x[0], 21, 5, 16, w, pad_mode="constant", normalized=True, return_complex=False),
    lambda x, w: x.stft(20, 3, 9, center=False, onesided=False, return_complex=True, align_to_window=True),
    lambda x, w: (torch.stft(x * 1j, 16, window=w), torch.stft(x, 16, window=w * (1 + 1j))),
    lambda x, w: torch.istft(torch.stft(x, 16, window=w, return_complex=True), 16, window=w),
    lambda x, w: torch.stft(x[0], 21, 5, return_complex=True).istft(21, 5, 16, w, normalized=True, length=49),
    lambda x, w: torch.istft(x.view(2, 5, 10) * 1j, 5, 2, center=False, return_complex=True),
)
def test_short_time_transforms(function):
    check(function, sample(2, 50), torch.hann_window(16))


@cases(
    lambda x: fft.fft(x, 0),
    lambda x: fft.fft(x, dim=2),
    lambda x: fft.fft(x, norm="other"),
    lambda x: fft.fft(x.half()),
    lambda x: fft.rfft(x * 1j),
    lambda x: fft.irfft(x[:, :1]),
    lambda x: fft.fftn(x, dim=(0, -2)),
    lambda x: fft.fft2(x[0]),
    lambda x: torch.stft(x, 8),
    lambda x: torch.stft(x, 32, center=False, return_complex=True),
    lambda x: torch.stft(x, 8, window=x[0], return_complex=True),
    lambda x: torch.istft(x, 16),
    lambda x: torch.istft(x * 1j, 12),
    lambda x: torch.istft(x * 1j, 16, window=torch.hann_window(16), center=False),
)
def test_wrong_arguments(function):
    check_raises(function, sample(9, 20))


@cases(
    lambda x: (fft.irfft(fft.rfft(x) ** 2), fft.fft2(x.view(8, 9)), fft.ifft(x, 263)),
    lambda x: torch.istft(torch.stft(x, 8, window=x[:8], return_complex=True).abs() * (1 + 1j), 8, window=x[8:16]),
)
def test_gradients(function):
    x = sample(72, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(jit.script(function), x, fast_mode=True, nondet_tol=1e-9)


def spectra(x):
    return torch.stft(x, 16, 4, return_complex=True), torch.stft(x, 8, center=False, return_complex=True).abs()


@pytest.mark.parametrize("capture", [torch.jit.script, lambda function: torch.jit.trace(function, sample(2, 40))])
def test_saved_by_torch(capture):
    file = io.BytesIO()
    torch.jit.save(capture(spectra), file)
    assert_same(load_here(file.getvalue())(sample(2, 40, seed=1)), spectra(sample(2, 40, seed=1)))


def test_trace_follows_the_length():
    assert_same(jit.trace(spectra, sample(2, 40))(sample(3, 61)), spectra(sample(3, 61)))


def test_old_archives_have_pairs_for_complex_numbers():
    module, file, x = torch.jit.ScriptModule(), io.BytesIO(), sample(2, 40)
    module.define("""
def forward(self, x):
    pairs = torch.ops.aten.stft(x, 16, 4, None, None, False, True)
    return pairs, torch.istft(pairs, 16, 4, None, None, False)
""")
    torch.jit.save(module, file)
    pairs = torch.view_as_real(torch.stft(x, 16, 4, center=False, return_complex=True))
    assert_same(load_here(file.getvalue())(x), (pairs, x))
