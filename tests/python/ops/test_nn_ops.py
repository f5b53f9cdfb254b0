"""The operators of neural networks, against eager PyTorch."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from support import check, check_raises

import rushlight


def cases(*functions):
    return pytest.mark.parametrize("function", functions, ids=lambda f: inspect.getsource(f).strip(" ,\n"))


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


layouts = pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["contiguous", "channels_last"])


@cases(
    lambda a, b: (a @ b, a[0] @ b, a @ b[:, 0], a[0, 0] @ b, a[0, 0] @ b[:, 0], b[:, 0] @ a.mT),
    lambda a, b: (torch.mm(a[0], b), a.bmm(a.mT), torch.mv(b, b[0]), b[0].dot(b[1]), torch.outer(b[0], a[0, 0])),
    lambda a, b: (torch.addmm(b[0], a[0], b), torch.addmm(b[:3], a[0], b, beta=0.5, alpha=2)),
    lambda a, b: (torch.addmm(b[0] / 0, a[0], b, beta=0), torch.baddbmm(b[0, :3], a, a.mT, alpha=0.5)),
    lambda a, b: (F.linear(a, b.t()), F.linear(a, b.t(), b[0]), F.linear(a[0, 0], b.t(), b[0]), F.linear(a, b[:, 0])),
    lambda a, b: (a[:0] @ b, a[..., :0] @ b[:0], (a * 9).long() @ (b * 9).long(), a.double() @ b.double()),
    lambda a, b: F.linear(a.bfloat16(), b.t().bfloat16(), b[0].bfloat16()),
)
def test_products(function):
    check(function, randn(2, 3, 4), randn(4, 5))


@cases(
    lambda x, w, b: F.conv2d(x, w, b),
    lambda x, w, b: F.conv2d(x, w, None, (2, 1), (1, 2), (1, 2)),
    lambda x, w, b: F.conv2d(x, w[:, :2].contiguous(), b, padding=1, groups=2),
    lambda x, w, b: (F.conv2d(x, w, b, padding="same"), F.conv2d(x, w, padding="valid", stride=2)),
    lambda x, w, b: F.conv2d(x[0], w, b),
    lambda x, w, b: (F.conv1d(x[:, :, 0], w[:, :, 0], b, 2, 1), F.conv1d(x[0, :, 0], w[:, :, 0], padding="same")),
    lambda x, w, b: F.conv3d(x.contiguous()[:, None], w[:, None], b, padding=(1, 0, 1)),
    lambda x, w, b: torch.convolution(x, w, b, [2], [1], [1], False, [0], 1),
    lambda x, w, b: torch._convolution(x, w, b, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, False, False, True),
)
@layouts
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions(function, layout):
    check(function, layout(randn(2, 4, 7, 6)), randn(6, 4, 3, 2), randn(6))


@cases(
    lambda x: (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 1)),
    lambda x: (F.max_pool2d(x, (3, 2), 2, 1, ceil_mode=True), F.max_pool2d(x, 2, 3, dilation=2, ceil_mode=True)),
    lambda x: (F.max_pool1d(x[0], 3, 2), F.max_pool2d(x[0], 2), F.max_pool2d((x * 9).long(), 2)),
    lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)),
    lambda x: (F.avg_pool2d(x, 3, 2, 1, True), F.avg_pool2d(x, 4, 3, (0, 2), True, False)),
    lambda x: (F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool2d((x * 9).long(), 2)),
    lambda x: (F.avg_pool1d(x[0], 3, 1, 1), F.avg_pool3d(x, 2, ceil_mode=True), F.max_pool3d(x[None], 2)),
    lambda x: [torch._C._nn.adaptive_avg_pool2d(x, size) for size in (1, (7, 3), (7, 6), (3, 8))],
    lambda x: (F.adaptive_avg_pool1d(x[0], 4), torch._C._nn.adaptive_avg_pool3d(x, 2)),
    lambda x: (F.pad(x, (1, 2)), F.pad(x, (-1, 2, 0, 1), value=1.5), F.pad(x, (0, -1)), F.pad(x, (0, 0))),
    lambda x: (F.pad(x, (1, 5, 2, 0), "reflect"), F.pad(x[0], (-2, 5), "reflect")),
    lambda x: (F.pad(x, (9, 1, -1, 2), "replicate"), F.pad(x[None], (1, 0, 0, 1, 1, 1), "replicate")),
    lambda x: (F.pad(x, (6, 1, 2, 0), "circular"), F.pad(x[0], (-2, 3), "circular")),
    lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 9)), F.interpolate(x, (7, 6))),
    lambda x: (F.interpolate(x, scale_factor=(1.6, 2.1)), F.interpolate(x[0], 4, mode="nearest-exact")),
    lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
    lambda x: (F.interpolate(x, (3, 11), mode="bilinear", align_corners=True), F.interpolate(x[0], 9, mode="linear")),
)
@layouts
def test_pooling_padding_and_resizing(function, layout):
    check(function, layout(randn(2, 4, 7, 6)))


ACTIVATIONS = (
    lambda x: (F.relu(x), F.relu6(x), F.hardtanh(x, -2, 0.5), F.threshold(x, 0.5, -3), F.leaky_relu(x, 0.2)),
    lambda x: (F.elu(x, 0.7), F.selu(x), F.celu(x, 0.5), F.softplus(x), F.softplus(x, 2, 5), F.logsigmoid(x)),
    lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.mish(x), F.hardsigmoid(x), F.hardswish(x)),
    lambda x: (F.glu(x), F.glu(x, 0), F.prelu(x, x[0, :1]), F.prelu(x, x[1])),
    lambda x: (F.softmax(x, 0), x.softmax(-1), F.log_softmax(x, 1), F.softmax(x, 1, dtype=torch.float64)),
)


@cases(*ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
def test_activations(function, dtype):
    x = randn(6, 4).t() * 3
    x[3, :5] = torch.tensor([0, 100, -100, 25, torch.nan])
    check(function, x.to(dtype))


@cases(
    lambda x: (F.relu(x, inplace=True) is x, F.hardtanh_(x), F.silu(x, inplace=True), F.elu_(x)),
    lambda x: (F.dropout(x, 0.5, False) is x, F.dropout(x, 0.0), F.dropout(x, 0.5, False, True)),
    lambda x: (F.dropout2d(x[None, None], training=False), F.alpha_dropout(x, 0.5)),
    lambda x: (F.relu(x.long()), F.relu6((x * 9).int()), F.threshold(x.long(), 0.5, 2.5)),
    lambda x: (x[0, 0].softmax(0), x[:0].softmax(0), x[:0].log_softmax(1), F.relu(x[:0])),
)
def test_activations_in_place_and_at_the_edges(function):
    check(function, randn(3, 4))


@cases(
    lambda x, w, b, mean, var: (F.batch_norm(x, mean, var, w, b), F.batch_norm(x, mean, var)),
    lambda x, w, b, mean, var: F.batch_norm(x, mean, var, w, b, True, 0.3),
    lambda x, w, b, mean, var: (F.batch_norm(x, None, None, training=True), F.batch_norm(x[:, :, 0, 0], mean, var, w)),
    lambda x, w, b, mean, var: F.batch_norm(x.bfloat16(), mean, var, w, b),
    lambda x, w, b, mean, var: (F.instance_norm(x), F.instance_norm(x, mean, var, w, b)),
    lambda x, w, b, mean, var: F.instance_norm(x, mean, var, w, b, use_input_stats=False),
    lambda x, w, b, mean, var: (F.layer_norm(x, (4,), w, b), F.layer_norm(x, [5, 4]), F.layer_norm(x, (4,), None, b)),
    lambda x, w, b, mean, var: (F.group_norm(x, 2, w, b), F.group_norm(x, 1), F.group_norm(x[:, :, 0], 4, w)),
    lambda x, w, b, mean, var: (F.rms_norm(x, (4,), w), F.rms_norm(x.mT, (4, 5), eps=0.1)),
)
@layouts
def test_normalizations(function, layout):
    weight, bias, mean, variance = (row.clone() for row in randn(4, 4))
    check(function, layout(randn(3, 4, 5, 4)), weight, bias, mean, variance.abs())


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTMCell(3, 4),
        lambda: torch.nn.GRUCell(3, 4),
        lambda: torch.nn.RNNCell(3, 4, bias=False),
        lambda: torch.nn.RNNCell(3, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_cells(make):
    torch.manual_seed(0)
    cell = make()
    with torch.no_grad():
        state = cell(randn(2, 3))
        torch.testing.assert_close(rushlight.script(cell)(randn(2, 3), state), cell(randn(2, 3), state))


@cases(
    lambda x, h, p: torch.lstm(x, (h[:1], h[1:2]), p[:4], True, 1, 0.0, False, False, False),
    lambda x, h, p: torch.lstm(x, (h, -h), p, True, 2, 0.5, False, True, False),
    lambda x, h, p: torch.gru(x.transpose(0, 1), h, [w[:9] for w in p], True, 2, 0.0, True, True, True),
    lambda x, h, p: torch.rnn_tanh(x, h[:1], [w[:3] for w in p[:2]], False, 1, 0.0, False, False, False),
    lambda x, h, p: torch.lstm(
        x, (h[:1, :, :2], h[:1]), [p[0], p[1][:, :2], p[1][:2]], False, 1, 0.0, False, False, False
    ),
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers(function):
    torch.manual_seed(0)
    parameters = [p.detach() for p in torch.nn.LSTM(5, 3, 2, bidirectional=True).parameters()]
    check(function, randn(4, 2, 5), randn(4, 2, 3), parameters)


@cases(
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
    lambda q, k, v: F.scaled_dot_product_attention(q.contiguous(), k, v[..., :3], is_causal=True, scale=0.3),
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, k[0, 0].t()[:3]),
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, torch.ones(3, 5).tril(-1) > 0),
    lambda q, k, v: F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True),
    lambda q, k, v: F.scaled_dot_product_attention(q[0, 0], k[0, 0], v[0, 0]),
)
def test_attention(function):
    check(function, randn(2, 3, 4, 8).transpose(1, 2), randn(2, 4, 5, 8), randn(2, 4, 5, 8).flip(0))


@cases(
    lambda x: x @ x,
    lambda x: x @ x.mT.double(),
    lambda x: x[0, 0, 0, 0] @ x,
    lambda x: torch.mm(x[0], x[0].mT),
    lambda x: torch.bmm(x[0], x[0, :1].mT),
    lambda x: torch.addmm(x[0], x[0, 0], x[0, 0].t()),
    lambda x: F.linear(x, x[0, 0], x[0, 0, 0]),
    lambda x: F.conv2d(x, x[:, :3]),
    lambda x: F.conv2d(x[..., :3], x),
    lambda x: F.conv2d(x, x, x[0, 0, 0]),
    lambda x: F.conv2d(x, x.double()),
    lambda x: F.conv2d(x, x, stride=0),
    lambda x: F.conv2d(x, x, stride=(1, 1, 1)),
    lambda x: F.conv2d(x, x, stride=2, padding="same"),
    lambda x: F.conv1d(x, x),
    lambda x: F.max_pool2d(x, 7),
    lambda x: F.max_pool2d(x, 2, padding=2),
    lambda x: F.max_pool2d(x, 0),
    lambda x: F.max_pool2d(x[0, 0], 2),
    lambda x: F.avg_pool2d(x, 2, divisor_override=0),
    lambda x: F.adaptive_avg_pool2d(x, -1),
    lambda x: F.pad(x, (1, 1, 1)),
    lambda x: F.pad(x, (-4, -4)),
    lambda x: F.pad(x, (6, 0, 0, 0), "reflect"),
    lambda x: F.pad(x, (1, 1), "reflect"),
    lambda x: F.pad(x, (1, 1, 1, 1), "replicate", 2.0),
    lambda x: F.pad(x, (1, 1), "mirror"),
    lambda x: F.interpolate(x, (0, 2)),
    lambda x: F.interpolate(x[:0, :0], scale_factor=2),
    lambda x: F.relu(x > 0),
    lambda x: F.gelu(x.long()),
    lambda x: F.gelu(x, approximate="fast"),
    lambda x: F.glu(x, 2),
    lambda x: F.prelu(x, x[0, 0, 0]),
    lambda x: F.softmax(x, 4),
    lambda x: torch.dropout(x, 2.0, False),
    lambda x: F.batch_norm(x, x[0, 0, 0], x[0, 0, 0]),
    lambda x: F.batch_norm(x, None, None),
    lambda x: F.layer_norm(x, (5,)),
    lambda x: F.layer_norm(x, (6,), x[0, 0]),
    lambda x: F.group_norm(x, 3),
    # Before 2.13, PyTorch may crash on this.
    *[lambda x: torch.lstm_cell(x[0, 0], (x[0, 0], x[0, 0]), x[0, 0], x[0, 0])] * (torch.__version__ >= "2.13"),
    lambda x: torch.lstm(x[0], (x[0], x[0]), [x[0, 0]], True, 4, 0.0, False, False, False),
    lambda x: F.scaled_dot_product_attention(x, x[..., :3], x),
    lambda x: F.scaled_dot_product_attention(x, x, x, x),
)
def test_bad_arguments_raise_as_in_eager(function):
    check_raises(function, randn(2, 4, 5, 6))


def test_linear_explains_a_transposed_weight():
    with pytest.raises(RuntimeError, match=r"input \[2, 3\] has 3 features, but weight \[3, 4\] expects 4.*weight.t"):
        rushlight.script(lambda x, weight: F.linear(x, weight))(randn(2, 3), randn(3, 4))
