"""Products, convolutions and embeddings whose weights stay narrower than float32, and products of bytes."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, check, with_kernels
from torch import nn

import rushlight as jit

ROWS, DEPTH, GROUP = 170, 192, 32
GROUPS = DEPTH // GROUP


@pytest.fixture(params=["avx2", "avx512vnni", "neon"])
def target(request, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", request.param)


class Scheme(nn.Module):
    def __init__(self, decode, use):
        super().__init__()
        self.decode, self.use = decode, use
        self.halves = torch.randn(ROWS, DEPTH).half()
        self.brains = torch.randn(ROWS, DEPTH).bfloat16()
        self.signed = torch.randint(-128, 128, (ROWS, DEPTH), dtype=torch.int8)
        self.unsigned = torch.randint(256, (ROWS, DEPTH), dtype=torch.uint8)
        self.pairs = torch.randint(256, (ROWS, DEPTH // 2), dtype=torch.uint8)
        self.words = torch.randint(-(2**31), 2**31, (DEPTH // 8, ROWS), dtype=torch.int32)
        self.shifts = torch.arange(0, 32, 4, dtype=torch.int32)
        self.by_row = torch.rand(ROWS, 1) / 100
        self.by_group = torch.rand(ROWS, GROUPS, 1) / 100
        self.zeros = torch.randint(16, (ROWS, GROUPS, 1), dtype=torch.uint8)

    def forward(self, x):
        return self.use(x, self.decode(self))


def grouped(codes):
    return codes.view(ROWS, GROUPS, GROUP)


def interleaved(w):
    return torch.stack([w.pairs & 15, w.pairs >> 4], -1).flatten(1)


def from_words(w):
    codes = (w.words[:, None] >> w.shifts[:, None] & 15).view(GROUPS, GROUP, ROWS)
    return ((codes - w.zeros.permute(1, 2, 0)) * w.by_group.permute(1, 2, 0)).view(DEPTH, ROWS).t()


# Each with the most bytes that a weight may take in the kernel.
SCHEMES = {
    "float16": (lambda w: w.halves.float(), 2),
    "bfloat16": (lambda w: w.brains.float(), 2),
    "scaled bfloat16": (lambda w: w.by_row * w.brains, 4),
    "int8 by row": (lambda w: w.signed * w.by_row, 1),
    "int8 by tensor": (lambda w: w.signed.float() / 300, 1.1),
    "uint8 around 128": (lambda w: (w.unsigned.float() - 128) * 0.01, 1),
    "uint8 with zeros": (lambda w: (w.unsigned.int() - w.zeros[:, 0]) * w.by_row, 1.1),
    "int8 by group": (lambda w: (grouped(w.signed) * w.by_group).flatten(1), 1.2),
    "repeated scales": (lambda w: w.signed * w.by_group[..., 0].repeat_interleave(GROUP, 1), 1.2),
    "rounded": (lambda w: (grouped(w.signed).bfloat16() * w.by_group.bfloat16()).flatten(1).float(), 1.1),
    "wrapping": (lambda w: ((grouped(w.unsigned) - w.zeros) * w.by_group).flatten(1), 1.2),
    "int4 around 8": (lambda w: ((grouped(interleaved(w)).to(torch.int8) - 8) * w.by_group).flatten(1), 0.7),
    "int4 with offsets": (lambda w: (grouped(interleaved(w)) * w.by_group.half().float() - w.by_group).flatten(1), 0.7),
    "int4 by row": (lambda w: (interleaved(w) - 7.5) * w.by_row, 0.6),
    "int4 in words": (from_words, 0.7),
    "scales by column": (lambda w: w.signed * w.by_group.flatten()[:DEPTH], 4),
}


def constant_bytes(folder):
    sizes = {"float32": 4, "float16": 2, "bfloat16": 2, "int8": 1, "uint8": 1}
    [last] = sorted(folder.glob("*fold_constants.graph"))[:1]
    inputs = re.findall(r"(\w+)\[([\d, ]*)\] = Input\(\) (?:folded|.*constant)", last.read_text())
    return sum(sizes.get(dtype, 4) * torch.Size(map(int, re.findall(r"\d+", shape))).numel() for dtype, shape in inputs)


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-6 * expected.abs().max().item())


@pytest.mark.parametrize("name", SCHEMES)
def test_a_scheme_in_ordinary_operators(name, tmp_path, monkeypatch):
    decode, most_bytes = SCHEMES[name]
    model = Scheme(decode, F.linear).eval()
    frozen = with_kernels(jit.freeze(jit.script(model)))
    for rows in (1, 29):
        x = torch.randn(rows, DEPTH)
        assert_near(frozen(x), model(x))
    assert_near(with_kernels(jit.script(model))(x[:1]), model(x[:1]))
    monkeypatch.setenv("RUSHLIGHT_DUMP", str(tmp_path))
    frozen(x)
    assert constant_bytes(tmp_path) < 1.2 * most_bytes * ROWS * DEPTH


@pytest.mark.parametrize("name", ["bfloat16", "int8 by group", "int4 with offsets"])
@pytest.mark.parametrize("rows", [1, 3, 200])
def test_each_target(name, rows, target):
    model, x = Scheme(SCHEMES[name][0], F.linear).eval(), torch.randn(rows, DEPTH)
    assert_near(with_kernels(jit.freeze(jit.script(model)))(x), model(x))


def rounded_linear(group, dtype):
    def use(x, weight):
        groups = x.unflatten(-1, (-1, group))
        scales = groups.abs().amax(-1, keepdim=True) / torch.iinfo(dtype).max
        return F.linear(((groups / scales).round().to(dtype) * scales).flatten(-2), weight)

    return use


@pytest.mark.parametrize(
    ("name", "group", "dtype", "takes_integers"),
    [
        ("int4 around 8", 32, torch.int16, True),
        ("int4 in words", 48, torch.int8, True),
        ("int4 by row", 96, torch.int16, True),
        ("int4 by row", DEPTH, torch.int8, True),
        ("int4 by row", 12, torch.int8, False),
        ("int4 with offsets", 32, torch.int8, False),
    ],
)
def test_rounded_rows_meet_nibbles(name, group, dtype, takes_integers, target, tmp_path, monkeypatch):
    model = Scheme(SCHEMES[name][0], rounded_linear(group, dtype)).eval()
    frozen = with_kernels(jit.freeze(jit.script(model)))
    monkeypatch.setenv("RUSHLIGHT_DUMP", str(tmp_path))
    for rows in ((1,), (2, 7), (170,)):
        x = torch.randn(*rows, DEPTH)
        assert_near(frozen(x), model(x))
    assert any("nibble_dots" in path.read_text() for path in tmp_path.glob("*lower.graph")) == takes_integers


def test_rounded_rows_keep_zeros_and_nans():
    model = Scheme(lambda w: (interleaved(w) - 15.0) * w.by_row, rounded_linear(96, torch.int16)).eval()
    model.pairs[::2] = 255
    x = torch.rand(3, DEPTH) + 9
    x[1, 5], x[2, 100] = torch.inf, torch.nan
    actual = with_kernels(jit.freeze(jit.script(model)))(x)
    assert not actual[0, ::2].any()
    assert actual[1:].isnan().all()


def test_rounded_rows_whose_codes_are_then_written():
    def use(codes, weight):
        rows = codes * torch.full((2, 1), 0.25)
        codes.zero_()
        return F.linear(rows, weight)

    model, codes = Scheme(SCHEMES["int4 around 8"][0], use).eval(), torch.randint(99, (2, DEPTH), dtype=torch.int16)
    assert_near(with_kernels(jit.freeze(jit.script(model)))(codes.clone()), model(codes))


@pytest.mark.parametrize("weights", ["float32", "bfloat16", "int8", "int4"])
@pytest.mark.parametrize("shape", [(135, 1531), (256, 1000)])
def test_a_single_row_of_a_wide_product(weights, shape, target):
    layer, x = nn.Sequential(nn.Linear(*shape), nn.ReLU()).eval().requires_grad_(False), torch.randn(1, shape[0])
    layer = layer if weights == "float32" else jit.quantize(layer, weights)
    assert_near(with_kernels(jit.freeze(jit.script(layer)))(x), layer(x))


@pytest.mark.parametrize("name", ["bfloat16", "int8 by row", "repeated scales", "int4 around 8"])
def test_an_embedding_decodes_only_its_rows(name, tmp_path, monkeypatch):
    model, tokens = Scheme(SCHEMES[name][0], F.embedding).eval(), torch.randint(ROWS, (2, 5))
    assert_same(with_kernels(jit.script(model))(tokens), model(tokens))
    frozen = jit.freeze(jit.script(model))
    with pytest.raises(IndexError):
        frozen(tokens + ROWS)
    monkeypatch.setenv("RUSHLIGHT_DUMP", str(tmp_path))
    assert_same(frozen(tokens), model(tokens))
    assert constant_bytes(tmp_path) <= 2 * ROWS * DEPTH


def test_an_embedding_whose_rows_are_the_columns_of_its_codes():
    model, tokens = Scheme(from_words, F.embedding).eval(), torch.randint(ROWS, (2, 5))
    assert_same(with_kernels(jit.freeze(jit.script(model)))(tokens), model(tokens))


def test_rows_of_a_table_that_is_then_written():
    def rows(table, tokens):
        doubled = table * 2
        table.zero_()
        return doubled[tokens]

    check(rows, torch.randn(300, 70), torch.tensor([7, 299, -1]))


def test_infinities_and_nans_spread_as_in_eager():
    model, x = Scheme(SCHEMES["int4 around 8"][0], F.linear).eval(), torch.randn(4, DEPTH)
    x[0, 5], x[1, 40], x[2, :] = torch.inf, torch.nan, 0
    frozen = with_kernels(jit.freeze(jit.script(model)))
    assert_same(frozen(x), model(x))
    assert_same(torch.cat([frozen(row[None]) for row in x]), model(x))


def test_a_scalar_that_changes_leaves_the_codes_packed(tmp_path, monkeypatch):
    class Stepped(Scheme):
        def forward(self, x, step: int):
            return super().forward(x) + (self.by_row * step).t()

    model, x = Stepped(SCHEMES["int4 around 8"][0], F.linear).eval(), torch.randn(1, DEPTH)
    frozen = jit.freeze(jit.script(model))
    for step in (2, 3, 4):
        monkeypatch.setenv("RUSHLIGHT_DUMP", str(tmp_path / str(step)))
        assert_near(frozen(x, step), model(x, step))
    [graph] = (tmp_path / "3").glob("*fold_constants.graph")
    assert "nibbles" in graph.read_text()


@pytest.mark.parametrize("rows", [1, 20])
def test_a_model_of_bfloat16(rows, target):
    model, x = nn.Linear(131, 150).bfloat16().eval(), torch.randn(rows, 131).bfloat16()
    assert_same(with_kernels(jit.freeze(jit.script(model)))(x), model(x).detach())


@pytest.mark.parametrize("weights", ["bfloat16", "int8", "int4"])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(64, 40, 3, padding=1), (2, 64, 9, 7)),
        (nn.Conv2d(64, 96, 3, stride=2, dilation=2, groups=2), (1, 64, 11, 12)),
        (nn.Conv1d(96, 200, 1), (1, 96, 1)),
    ],
    ids=["padded", "grouped", "one pixel"],
)
def test_a_convolution(layer, shape, weights, tmp_path, monkeypatch):
    model, x = jit.quantize(layer, weights).eval(), torch.randn(shape)
    monkeypatch.setenv("RUSHLIGHT_DUMP", str(tmp_path))
    assert_near(jit.freeze(jit.script(model))(x), model(x).detach())
    assert constant_bytes(tmp_path) < 2.5 * layer.weight.numel()


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 300, 70), (37, 1, 1), (20, 131, 45), (150, 2100, 17)])
def test_products_of_bytes_are_exact(rows, depth, columns, target):
    class Fixed(nn.Module):
        def __init__(self, weight):
            super().__init__()
            self.weight = weight

        def forward(self, x):
            return torch._int_mm(x, self.weight.t())

    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((rows, depth), (columns, depth)))
    # These would saturate the sums of pairs.
    a[0], b[0] = -128, -128
    expected = (a.long() @ b.long().t()).int()
    assert torch.equal(with_kernels(jit.script(Fixed(b)))(a), expected)
    assert torch.equal(with_kernels(jit.freeze(jit.script(Fixed(b).eval())))(a.t().contiguous().t()), expected)


def test_pytorchs_operators_for_int8_weights():
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((5, 64), (32, 64)))
    check(lambda a, b: torch._int_mm(a, b.t()), a, b)
    x, scales = torch.randn(5, 64), torch.rand(32) / 100
    check(lambda x, b, scales: torch._weight_int8pack_mm(x, b, scales), x, b, scales)
    with pytest.raises(RuntimeError, match="int8"):
        jit.script(lambda a: torch._int_mm(a, a))(torch.ones(2, 2))
