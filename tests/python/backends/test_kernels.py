"""What fuses, what each kind of kernel computes, and what is compiled when."""

import pytest
import torch
import torch.nn.functional as F
from support import check, with_kernels
from torch import nn

import rushlight as jit


@pytest.mark.parametrize(
    ("function", "kinds"),
    [
        (lambda x, y: torch.sigmoid(torch.tanh(x * (x + y))), ["elementwise"]),
        (lambda x, y: (x.t() + y[0]).reshape(-1).exp()[::2], ["elementwise"]),
        (lambda x, y: (a := x + y, a * 2), ["elementwise"]),
        (lambda x, y: (x * y).abs().sum(1).sqrt(), ["reduction"]),
        (lambda x, y: (x + y).softmax(-1), ["reduction"]),
        (lambda x, y: F.layer_norm(x + y, (64,), y[0], y[1]).relu(), ["reduction"]),
        (lambda x, y: F.gelu(x @ y + y[0]) + x, ["matmul"]),
        (lambda x, y: torch.cat([x @ y, x + 1], 1), ["matmul", "elementwise"]),
    ],
)
def test_fusion(function, kinds):
    x, y = torch.randn(2, 64, 64)
    check(function, x, y / 8)
    assert sorted(launch.kind for launch in jit.explain(jit.script(function), x, y).kernels) == sorted(kinds)


def test_report_has_each_launch_with_its_line():
    def block(x, w):
        y = F.linear(x, w)
        return y.softmax(-1)

    report = jit.explain(jit.script(block), torch.ones(50, 30), torch.ones(64, 30))
    product, softmax = report.kernels[-2:]
    assert (product.kind, product.inputs, product.outputs) == ("matmul", [(50, 30), (30, 64)], [(50, 64)])
    assert (product.source, softmax.source) == ("y = F.linear(x, w)", "return y.softmax(-1)")
    assert (product.file, product.line) == (__file__, block.__code__.co_firstlineno + 1)
    assert product.seconds > 0
    assert f"[50x64] test_kernels.py:{softmax.line} return y.softmax(-1)" in " ".join(str(report).split())


EXTREMES = [0.0, -0.0, 1e-45, 1e-39, 1e-20, 88.7, 88.8, -87.4, -103.0, -200.0, 3e38, -3e38, -1.0, torch.inf, -torch.inf]


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log2", "log1p", "tanh", "sigmoid", "erf", "sin", "cos", "atan"]
)
def test_float32_maths_is_within_four_units_in_the_last_place(name):
    magnitudes = torch.logspace(-38, 38, 20001)
    x = torch.cat([torch.linspace(-110, 110, 220001), magnitudes, -magnitudes, torch.tensor([*EXTREMES, torch.nan])])
    function = with_kernels(jit.CompilationUnit(f"def f(x):\n    return x.{name}()\n").f)
    torch.testing.assert_close(
        function(x), getattr(x.double(), name)().float(), rtol=4 * 2**-23, atol=3e-39, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_float_converts_as_in_pytorch(dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    between = torch.cat([every.float() * factor for factor in (1 + 2**-11, 1 + 2**-8, 1.0003, 0.5)])
    for optimize in (False, True):
        convert = jit.script(lambda x, dtype: x.to(dtype), optimize)
        torch.testing.assert_close(convert(every, torch.float32), every.float(), rtol=0, atol=0, equal_nan=True)
        torch.testing.assert_close(convert(between, dtype), between.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("count", [20_000_000, 9_999_991])
def test_long_sums_keep_their_digits(count):
    x = torch.full((count,), 0.1)
    assert jit.script(lambda x: x.sum())(x).item() == pytest.approx(x.double().sum().item(), rel=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 5)),
        ((1, 300), (300, 70)),
        ((3, 77), (77, 1)),
        ((7, 1), (1, 9)),
        ((49, 600), (600, 130)),
        ((301, 33), (33, 258)),
        ((2, 3, 25, 17), (3, 17, 48)),
        ((5, 20, 8), (8, 16)),
        ((20, 8), (5, 8, 3)),
    ],
)
def test_matmul(left, right, dtype):
    a, b = torch.randn(left, dtype=dtype) / left[-1] ** 0.5, torch.randn(right, dtype=dtype)
    check(lambda a, b: (a @ b).relu(), a, b)
    check(lambda a, b: a @ b + 1, a.mT.contiguous().mT, b.mT.contiguous().mT)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(1, 258, 256, 128), (1, 1, 640)),
        (nn.Conv1d(33, 1, 1), (2, 33, 9)),
        (nn.Conv2d(3, 20, 7, 2, 3), (2, 3, 31, 40)),
        (nn.Conv2d(150, 70, 3, padding=1), (1, 150, 7, 7)),
        (nn.Conv2d(16, 48, 1, 2), (3, 16, 9, 9)),
        (nn.Conv2d(12, 18, (3, 2), (1, 2), (2, 0), (2, 3), groups=3), (2, 12, 10, 11)),
        (nn.Conv2d(40, 40, 3, 2, 1, groups=40), (2, 40, 13, 13)),
        (nn.Conv2d(6, 12, 3, groups=6), (1, 6, 8, 8)),
        (nn.Conv3d(4, 17, 3, padding=1), (1, 4, 5, 6, 7)),
        (
            nn.Sequential(nn.Conv2d(3, 32, 3), nn.MaxPool2d(3, 2, 1), nn.Conv2d(32, 8, 3), nn.AvgPool2d(2)),
            (2, 3, 20, 20),
        ),
    ],
)
@torch.no_grad()
def test_convolution(layer, shape):
    x = torch.randn(shape)
    check(layer, x)
    torch.testing.assert_close(with_kernels(jit.freeze(jit.script(layer.eval())))(x), layer(x), rtol=1e-4, atol=1e-5)


def test_long_loop_is_cut_into_pieces_that_share_kernels():
    def smooth(xs):
        state = xs[0]
        for t in range(xs.size(0)):
            state = 0.5 * state + xs[t].tanh()
        return state

    xs = torch.randn(30_000, 8)
    before = jit.stats().kernels_compiled
    torch.testing.assert_close(jit.script(smooth)(xs), smooth(xs[-200:]))
    assert jit.stats().kernels_compiled - before <= 8


def test_new_scalars_and_sizes_compile_nothing():
    function = with_kernels(jit.script(lambda x, rate, i: (x[i] * rate).erf().sum(-1)))
    function(torch.randn(3, 40, 50), 0.5, 1)
    before = jit.stats().kernels_compiled
    for size in range(41, 60):
        x = torch.randn(3, size, 2 * size)
        torch.testing.assert_close(function(x, size / 7, size % 3), (x[size % 3] * (size / 7)).erf().sum(-1))
    assert jit.stats().kernels_compiled == before


def test_the_steps_of_a_recurrent_layer_share_one_product_for_their_inputs():
    def recur(steps, inward, onward):
        state = torch.zeros(3, 40)
        for t in range(steps.size(0)):
            state = torch.tanh(steps[t] @ inward + steps[t, :, :].flip(0)[:1] @ inward + state @ onward)
            steps[t, 0] = state[0, :20]
        return state

    def plain(steps, inward):
        return [step @ inward for step in steps]

    steps, inward = torch.randn(12, 3, 20), torch.randn(20, 40) / 4
    check(recur, steps, inward, torch.randn(40, 40) / 6)
    check(plain, steps.transpose(1, 2).contiguous().transpose(1, 2), inward)
    assert [launch.kind for launch in jit.explain(jit.script(plain), steps, inward).kernels].count("matmul") == 1


def test_a_bound_may_become_nan():
    x = torch.tensor([-1.0, 2.0, torch.nan] * 9)
    for bound in (0.5, torch.nan, 1.5):
        check(lambda x, bound: (x.clamp(min=bound), x.clamp(max=bound), x.maximum(torch.full((), bound))), x, bound)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("rows", "columns"), [(8, 200), (19, 333), (32, 1003), (50, 2001)])
def test_a_product_that_is_stored_transposed(rows, columns, dtype):
    def f(x, w, bias):
        y = x @ w.t()
        return (y + bias).relu(), (w @ x.t()).t().contiguous()

    arguments = [torch.randn(shape, dtype=dtype) for shape in ((rows, 24), (columns, 24), (columns,))]
    torch.testing.assert_close(jit.script(f)(*arguments), f(*arguments), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("length", [3, 5, 6, 7])
def test_many_short_rows(length, dtype):
    def f(x, scales, index):
        return x * scales, x[index] > scales, torch.cat([x, scales], 1)

    x, scales = ((torch.randn(7001, width) * 9).to(dtype) for width in (length, 1))
    arguments = x, scales, torch.randint(7001, (7001,))
    torch.testing.assert_close(jit.script(f)(*arguments), f(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("width", [255, 256, 257])
@pytest.mark.parametrize(("filters", "groups"), [(3, 1), (8, 8), (8, 2)])
def test_padding_beside_long_rows(filters, groups, width, dtype):
    def f(x, w):
        return torch.nn.functional.conv2d(x, w, None, (2, 1), 2, 1, groups)

    x, w = torch.randn(2, 8, 6, width, dtype=dtype), torch.randn(filters, 8 // groups, 5, 5, dtype=dtype)
    torch.testing.assert_close(jit.script(f)(x, w), f(x, w), rtol=1e-4, atol=1e-4)
