"""What only large tensors get: Winograd's convolutions, and pipelines that keep their intermediate results in cache."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight as jit


class Layers(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def launches_of(model, shape):
    """Checks the frozen model against eager in float64, and gives the operations of each launch."""
    x = torch.randn(shape)
    frozen = jit.freeze(jit.script(model.eval()))
    with torch.no_grad():
        launches = jit.explain(frozen, x).kernels
        actual, expected = frozen(x), model.double()(x.double())
    assert (actual - expected).abs().max() < 2e-5 * expected.abs().max()
    return [launch.operations for launch in launches]


@pytest.fixture(params=["avx2", "avx512", "neon"])
def _any_target(request, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", request.param)


def residual(x, first, second):
    return (second(first(x).relu()) + x).relu()


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize("shape", [(1, 32, 40, 132), (3, 32, 37, 50), (2, 128, 9, 9), (1, 256, 8, 7)])
def test_winograd_in_a_residual_block(shape):
    model = Layers(residual, *(nn.Conv2d(shape[1], shape[1], 3, padding=1) for _ in range(2)))
    assert " ".join(launches_of(model, shape)).count("winograd") == 4


@pytest.mark.parametrize("padding", [0, (2, 1)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, conv: conv(x),
        lambda x, conv: F.mish(conv(x)),
        lambda x, conv: F.max_pool2d(conv(x), 2),
        lambda x, conv: torch.cat([y := conv(x), y.flip(2) * torch.arange(y.size(3))], 1),
        lambda x, conv: conv(x.transpose(2, 3))[:, 1::2, 3:].softmax(1),
        lambda x, conv: conv(F.interpolate(conv(x)[:, :32], scale_factor=1.5, mode="bilinear")),
    ],
)
def test_winograd_beside_other_operators(function, padding):
    assert "winograd" in " ".join(launches_of(Layers(function, nn.Conv2d(32, 48, 3, padding=padding)), (2, 32, 22, 29)))


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "padding": 1},
        {"kernel_size": (1, 3, 3), "padding": (0, 1, 2)},
        {"kernel_size": (2, 3, 3), "stride": (2, 1, 1), "dilation": (3, 1, 1), "padding": (2, 0, 0)},
    ],
)
def test_winograd_in_a_volume(options):
    model = Layers(lambda x, conv: conv(x.relu()).relu(), nn.Conv3d(32, 48, **options))
    assert "winograd" in " ".join(launches_of(model, (2, 32, 5, 22, 19)))


def test_winograd_can_be_turned_off(monkeypatch):
    conv, x = nn.Conv2d(32, 32, 3).eval(), torch.randn(1, 32, 30, 30)
    x[0, 0, 9, 9] = torch.inf
    monkeypatch.setenv("RUSHLIGHT_WINOGRAD", "0")
    with torch.no_grad():
        torch.testing.assert_close(jit.freeze(jit.script(conv))(x), conv(x))


def attend(x):
    query, key, value = x.unflatten(-1, (3, -1, 32)).permute(2, 0, 3, 1, 4)
    return ((query @ key.mT / 6).softmax(-1) @ value).transpose(1, 2).flatten(2)


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize("shape", [(1, 131, 3 * 32 * 23), (2, 601, 3 * 32 * 2)])
def test_attention_that_is_written_out_never_stores_all_its_scores(shape):
    assert any("exp" in launch and "matmul" in launch for launch in launches_of(Layers(attend), shape))


@pytest.mark.usefixtures("_any_target")
def test_a_depthwise_convolution_feeds_the_next_from_cache():
    model = nn.Sequential(nn.Conv2d(40, 40, 3, padding=1, groups=40), nn.ReLU6(), nn.Conv2d(40, 24, 1))
    assert any("convolution" in launch for launch in launches_of(model, (2, 40, 101, 90)))


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize(
    ("reader", "shape"),
    [
        (nn.Conv2d(96, 96, 3, 1, 1, groups=96), (1, 8, 101, 90)),
        (nn.Conv2d(96, 96, 5, 2, (3, 1), groups=96), (2, 8, 97, 70)),
        (nn.MaxPool2d(3, 2, 1, ceil_mode=True), (3, 8, 88, 61)),
    ],
)
def test_a_padded_image_is_made_band_by_band(reader, shape):
    model = nn.Sequential(nn.Conv2d(8, 96, 1), nn.Hardtanh(), copy.deepcopy(reader), nn.Conv2d(96, 16, 1))
    assert any("min" in launch and "reduce" in launch for launch in launches_of(model, shape))


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 1, 1), (7, 1, 3), (5, 2, 2), (2, 3, 1)])
def test_a_band_keeps_rows_only_from_the_band_above(size, stride, padding, threads):
    reader = nn.Conv2d(64, 64, size, stride, padding, groups=64)
    model = nn.Sequential(nn.Conv2d(8, 64, 1), nn.Hardtanh(), reader, nn.Conv2d(64, 16, 1)).eval()
    frozen, before = jit.freeze(jit.script(model)), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        for height in (59, 59, 59, 60, 61):
            x = torch.randn(2, 8, height, 120)
            with torch.no_grad():
                torch.testing.assert_close(frozen(x), model(x))
    finally:
        torch.set_num_threads(before)


def test_an_unknown_target_is_refused(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", "mmx")
    with pytest.raises(ValueError, match="RUSHLIGHT_TARGET"):
        jit.script(lambda x: x + 1)(torch.ones(3))


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize("shape", [(3, 37, 53), (1, 9, 400), (2, 128, 16)])
def test_transposing_in_squares(shape):
    def turn(x):
        turned = x.transpose(1, 2)
        return torch.cat([turned.contiguous(), (turned[:, 1:] * turned[:, :-1].flip(1)).contiguous()], 1)

    launches_of(Layers(turn), shape)


def squash_in_place(x):
    x[:, 1:-2].sigmoid_()
    return x


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.sigmoid(torch.tanh(x * x[0])),
        lambda x: (x * 1e4).sin() + torch.arange(x.size(1)),
        lambda x: x.exp() > x[:, :1].exp(),
        squash_in_place,
    ],
)
def test_functions_of_long_rows_with_any_tail(function, dtype):
    compiled = jit.script(function)
    for length in (63, 64, 513, 531, 544, 575):
        x = torch.randn(37, length, dtype=dtype)
        torch.testing.assert_close(compiled(x.clone()), function(x.clone()))


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(1),
        lambda x: F.layer_norm(x, x.shape[1:]),
        lambda x: x.amax(1) + (x > 2).sum(1) + (x > 3).any(1) + (1 + x / 100).prod(1),
    ],
)
def test_reductions_of_long_rows_with_any_tail(function):
    compiled = jit.script(function)
    for length in (17, 32, 63, 64, 65, 531, 4096):
        x = torch.randn(300, length)
        x[0, 3] = x[1, -1] = torch.nan
        torch.testing.assert_close(compiled(x), function(x.double()).float(), equal_nan=True, rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ((5, 1, 2), (2, 19, 9, 7)),
        ((5, 2, 2), (1, 48, 30, 31)),
        ((7, 1, 3), (1, 40, 8, 15)),
        ((4, 1, 0), (3, 16, 5, 36)),
        ((5, 2, 4, 2), (1, 24, 12, 40)),
        ((5, 3, 1), (1, 16, 9, 30)),
    ],
)
def test_wide_depthwise_windows(options, shape):
    def gated(x, first, depthwise):
        y = first(x)
        z = depthwise(y)
        return F.silu(z + y[:, :, : z.size(2), : z.size(3)])

    channels = shape[1]
    layers = nn.Conv2d(channels, channels, 1), nn.Conv2d(channels, channels, *options, groups=channels)
    launches_of(Layers(gated, *layers), shape)


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(32, 32, 3, padding=1, groups=8), (2, 32, 19, 70)),
        (nn.Conv2d(48, 48, 3, 2, 2, 2, groups=6), (1, 48, 17, 13)),
        (nn.Conv2d(16, 16, 1, groups=8), (3, 16, 5, 5)),
        (nn.Conv1d(64, 64, 5, groups=16), (1, 64, 5)),
        (nn.Conv3d(3, 16, 3, padding=1), (1, 3, 4, 5, 47)),
        (nn.Conv2d(5, 5, 3, padding=1, groups=5), (2, 5, 9, 48)),
    ],
    ids=str,
)
def test_narrow_convolutions(layer, shape):
    launches_of(Layers(lambda x, convolve: convolve(x).relu().transpose(1, 2), copy.deepcopy(layer)), shape)


@pytest.mark.usefixtures("_any_target")
def test_groups_that_share_a_vector_keep_their_nans_to_themselves():
    x, w = torch.randn(1, 32, 6, 6), torch.randn(32, 4, 3, 3)
    x[0, 5, 2, 2], w[17, 1, 0, 0] = torch.nan, torch.inf
    result = jit.script(lambda x, w: F.conv2d(x, w, groups=8))(x, w)
    torch.testing.assert_close(result, F.conv2d(x.double(), w.double(), groups=8).float(), equal_nan=True)


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 3, 70), (1, 1027, 200), (1, 5001, 64), (200, 67, 1001)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_products_with_ragged_sides(rows, depth, columns, is_transposed):
    a, b = torch.randn(2, rows, depth), torch.randn(2, depth, columns)
    b = b.mT.contiguous().mT if is_transposed else b
    torch.testing.assert_close(
        jit.script(lambda a, b: a @ b)(a, b), (a.double() @ b.double()).float(), rtol=0, atol=5e-4
    )


@pytest.mark.usefixtures("_any_target")
@pytest.mark.parametrize("dtype", [torch.float64, torch.int64], ids=str)
def test_transposing_wide_elements(dtype):
    def f(a, b):
        return b + a.t() * 2, a.t().float().contiguous()

    a, b = (torch.randn(77, 131) * 99).to(dtype), (torch.randn(131, 77) * 99).to(dtype)
    torch.testing.assert_close(jit.script(f)(a, b), f(a, b), rtol=0, atol=0)
