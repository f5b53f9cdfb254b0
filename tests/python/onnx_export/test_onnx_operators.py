"""Each operator's mapping to ONNX, at sizes other than the example's."""

import pytest
import torch
import torch.nn.functional as F
from onnx_support import Exported, check
from torch import nn

import rushlight as jit


def arithmetic(x):
    n = (x * 9).long()
    return (
        (x + 1, 2 - x, x.sub(n, alpha=2), x * n, n / 4, 3 / x, x**2, x.abs() ** 0.5, 2**x, n**2, -n, x.double() + x),
        (n // 4, n // -4, n % 4, n % -4, x % 0.7, x // 0.7, x.fmod(0.7), n.fmod(4), n.div(4, rounding_mode="trunc")),
        (n.int() + n.sum(), n.byte() + 3, (x > 0) + (x < 1), (x > 0) * 2.5, n & 6, n | 1, ~n, n >> 1, n << 2),
        (x.clamp(-1, 0.5), x.clamp(min=x.mean()), n.clamp(max=2), n.clamp(0.5), x.maximum(-x), torch.min(x, x * x)),
        (x.lerp(-x, 0.3), x.addcmul(x, x, value=2), x.where(x > 0, 1), torch.where(x > 0, 1.0, 0), x.atan2(x.cos())),
        (x == 0, n != 1, x >= n, (x > 0) ^ (n < 2), x.logical_and(n), n.logical_not(), (x > 0).masked_fill(n > 3, 0)),
    )


def functions(x):
    odd = x.log() / (x < 1)
    return (
        (x.exp(), x.expm1(), x.abs().log1p(), x.abs().log2(), x.abs().log10(), x.abs().rsqrt(), x.erf(), x.sin()),
        (x.floor(), x.ceil(), x.round(), x.round(decimals=1), x.trunc(), x.frac(), x.sign(), x.sigmoid(), x.tanh()),
        (odd.isnan(), odd.isinf(), odd.isfinite(), odd.nan_to_num(), odd.amax(1), odd.max()),
    )


def activations(x):
    x = x * 3
    return (
        (F.relu(x), F.relu6(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.elu(x, 2.0)),
        (F.selu(x), F.celu(x, 2.0), F.leaky_relu(x, 0.2), F.hardswish(x), F.hardsigmoid(x), F.hardtanh(x), F.glu(x)),
        (F.softplus(x, 2.0), F.logsigmoid(x), F.softshrink(x), F.hardshrink(x), F.threshold(x, 0.5, 2), F.softsign(x)),
        (F.softmax(x, 1), F.log_softmax(x, -1), F.prelu(x, x[0, :, 0]), F.normalize(x), F.dropout(x, 0.5, False)),
    )


def reductions(x):
    return (
        (x.sum(), x.sum((0, 2), True), x.mean(1), x.prod(1), (x > 0).sum(0), x.cumsum(1), (x > 0).cumsum(-1)),
        (x.max(), x.max(1), x.min(0, True), x.amin((1, 2)), x.argmax(), x.argmin(1), (x > 1).any(1), (x > -2).all()),
        (x.var(), x.std(1), x.var(1, False, True), x.std((0, 1), correction=0), torch.var_mean(x, 2), x.logsumexp(1)),
        (x.norm(), x.norm(1, 1), x.norm(float("inf"), 2, True), torch.linalg.norm(x, dim=1), torch.cdist(x, x + 1)),
        (x.topk(2), x.topk(x.size(1) - 1, 1, False), x.sort(1), x.argsort(descending=True), x.diff(dim=1)),
        (F.cosine_similarity(x, x.cos()), x.relu().count_nonzero()),
    )


def views(x):
    a, b, c = x.shape
    return (
        (x.view(a, -1), x.reshape(-1, c), x.flatten(1), x.unflatten(2, (2, -1)), x.permute(2, 0, 1), x.mT, x[0].t()),
        (x[:, None].squeeze(1), x[:1].expand(3, -1, c), x.movedim(0, 2), x[-1, 1:, ::2], x[..., : c // 2], x[:, -2:]),
        (x.narrow(1, -2, 2), x.chunk(2, 2), x.split([1, b - 1], 1), x.unfold(2, 3, 2), x.diagonal(1, 1, 2)),
        (torch.stack(x.unbind(1)), torch.cat(x.split(2, 1), 1), x.view(a * b, c).view(a, b, -1)),
        torch.meshgrid(x[0, 0], x[:, 0, 0], indexing="xy"),
    )


def copies(x):
    return (
        (torch.cat([x, x.long()], 1), torch.stack([x, -x], -1), x.repeat(2, 1, 2, 1), x.tile(2), x.flip(0, 2)),
        (x.roll(1), x.roll((-1, 7), (1, 2)), x.triu(1), (x > 0).tril(), x.repeat_interleave(2, 1)),
        (x.repeat_interleave(torch.arange(x.size(0)), 0), F.pad(x, (1, -1, 0, x.size(0)), value=2.0)),
        (F.pad(x, (2, 1), "reflect"), F.pad(x, (2, 1), "replicate"), F.pad(x, (2, 1), "circular")),
        F.pad(x, (x.size(0) - 3, 1), "reflect"),
    )


def indexing(x):
    order, rows = x.argsort(1), torch.arange(x.size(0))
    y, z, w = x.clone(), x.clone(), x.clone()
    y[x > 0] = 0
    y[rows, -1] = x[:, 0]
    z[:, [0, 2], 1:] += 1
    w[x < 0] = -x[x < 0]
    return (
        (x.gather(1, order), x[rows, order[:, 0, 0]], x[rows, :, rows], x[:, rows[:, None], rows], x[x > 0], y, z, w),
        (x[x[:, :, 0] > 0], x.index_select(2, rows), (x > 0).nonzero(), torch.where(x > 1), x.masked_select(x[0] > 0)),
        (x.scatter(1, order[:, :1], 2.0), x.scatter_add(1, order // 2, x), x.index_add(0, rows // 2, x)),
        (F.one_hot(order), F.one_hot(order, 9), F.embedding(order, x[0]), x.masked_scatter(x > 0, x.flip(0))),
        (torch.bucketize(x, torch.tensor([-1.0, 0.5])), x.index_fill(2, rows, 3.0)),
        (x.take_along_dim(order[:1], 1), torch.isin(order, rows)),
    )


def creation(x):
    n = x.size(1)
    return (
        (torch.zeros(n, 2), torch.ones((n,), dtype=torch.bool), torch.full((n,), n), x.new_full((2, n), 1.5)),
        (torch.zeros_like(x, dtype=torch.int32), torch.tensor([[n, 1], [2, n]]), torch.tensor(n / 2), torch.eye(n, 3)),
        (
            torch.arange(n),
            torch.arange(2, n),
            torch.arange(n, 0, -2),
            torch.arange(0, n, 0.3),
            torch.linspace(-1, 1, n),
        ),
        (torch.hann_window(n), torch.hamming_window(n, False), x.to(torch.int16), x.type_as(x > 0), x.half().float()),
    )


def numbers(x):
    n = x.size(1)
    return x * n**-0.5, n // -2, n % -3, int(n / 2), max(n, 4), abs(3 - n), round(n / 2), 2**n, x.numel(), n > 5


def products(x):
    mask = x[:, :, :1] > x[:, None, :, 1]
    return (
        (x @ x.mT, x[0] @ x[0, 0], torch.baddbmm(x, x @ x.mT, x, beta=0.5, alpha=2), torch.outer(x[0, 0], x[:, 0, 0])),
        (torch.einsum("bij,bKj->bKi", x, x), torch.einsum("...j,kj", x, x[0]), F.layer_norm(x, x.shape[1:])),
        (F.scaled_dot_product_attention(x, x, x, is_causal=True), F.scaled_dot_product_attention(x, x, x, mask)),
        torch.tensordot(x, x[0], ([2, 1], [1, 0])),
        (F.rms_norm(x, x.shape[2:]), F.instance_norm(x), F.batch_norm(x, None, None, training=True)),
    )


@pytest.mark.parametrize("capture", ["script", "trace"])
@pytest.mark.parametrize(
    "function", [arithmetic, functions, activations, reductions, copies, indexing, creation, products]
)
def test_operators(function, capture):
    check(function, (2, 5, 6), (3, 7, 8), capture=capture)


@pytest.mark.parametrize("function", [views, numbers])
def test_sizes(function):
    check(function, (2, 5, 6), (3, 7, 8), (1, 2, 4))


def pooling(x):
    return (
        (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x[0], 2, 3, 1, 2, ceil_mode=True)),
        (F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 2, 3, 1, True, False)),
        (F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool1d(x[0], 2, ceil_mode=True), F.max_pool1d(x[0], 3, 1)),
        F.max_pool2d(x, 2, return_indices=True)[0],
        (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 7)), F.adaptive_max_pool2d(x, (1, 4))),
    )


def resizing(x):
    size = (x.size(2) + 3, 5)
    return (
        (F.interpolate(x, scale_factor=2), F.interpolate(x, scale_factor=1.7), F.interpolate(x, size)),
        (F.interpolate(x, size, mode="nearest-exact"), F.interpolate(x[0], scale_factor=3.0, mode="linear")),
        (F.interpolate(x, size, mode="bilinear"), F.interpolate(x, scale_factor=0.7, mode="bilinear")),
        (F.interpolate(x, size, mode="bicubic"), F.interpolate(x, size, mode="bilinear", antialias=True)),
        F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True),
        F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), padding_mode="border", align_corners=False),
        (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[..., :4, :6], 2), F.unfold(x, (2, 3), 2, 1, 2)),
    )


@pytest.mark.parametrize("function", [pooling, resizing])
def test_images(function):
    check(function, (2, 4, 8, 9), (1, 4, 13, 6), (3, 8, 10, 23))


def spectra(x):
    spectrum = torch.stft(x, 16, 4, 12, torch.hann_window(12), return_complex=True)
    plain = torch.stft(x[0], 8, window=torch.ones(8), center=False, normalized=True, return_complex=True)
    return spectrum[..., :-1].abs() ** 2, spectrum.real, torch.view_as_real(plain.transpose(0, 1))


def test_spectra():
    check(spectra, (2, 40), (3, 67))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv1d(4, 6, 4, padding="same", dilation=3, groups=2),
        lambda: nn.Conv1d(4, 6, 3, 2, 2, padding_mode="reflect", bias=False),
        lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, groups=2),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 3)),
        lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm1d(4, affine=True), nn.BatchNorm1d(4, affine=False)),
    ],
)
def test_layers(make):
    check(make().eval(), (2, 4, 9), (3, 4, 14))


@pytest.mark.parametrize("capture", ["script", "trace"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True),
        lambda: nn.GRU(4, 5, 2, bias=False),
        lambda: nn.RNN(4, 5, nonlinearity="relu"),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    ],
)
def test_sequence_layers(make, capture):
    assert check(make().eval(), (2, 3, 4), (5, 7, 4), capture=capture).shapes == [["input_0", "input_1", 4]]


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells(kind):
    check(kind(4, 5), (2, 4), (3, 4))


@pytest.mark.parametrize("opset", [20, 23])
def test_later_opsets(opset):
    assert check(activations, (2, 5, 6), (3, 7, 8), opset=opset).model.opset_import[0].version == opset
    check(resizing, (2, 4, 8, 9), opset=opset)


def embed(x, index):
    return F.embedding(index, x)


def select_rows(x, index):
    return x.index_select(0, index)


def gather_column(x, index):
    return x[:, 0].gather(0, index)


def scatter_column(x, index):
    return x[:, 0].scatter(0, index, 7.0)


def add_rows(x, index):
    return x.index_add(0, index, x[:2])


def classes(x, index):
    return F.one_hot(index, 4)


def window(x, index):
    return x.narrow(0, int(index[1]), 2)


@pytest.mark.parametrize("function", [embed, select_rows, gather_column, scatter_column, add_rows, classes, window])
def test_an_index_that_the_program_refuses_fails_in_the_file(function):
    x, good = torch.randn(4, 3), torch.tensor([0, 2])
    exported = Exported(jit.script(function), (x, good))
    exported.check(function, x, good)
    for bad in (-1, 4):
        with pytest.raises((RuntimeError, IndexError)):
            function(x, torch.tensor([0, bad]))
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            exported(x, torch.tensor([0, bad]))
