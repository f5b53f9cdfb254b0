"""Models from PyTorch's quantization tools: scripted, traced, loaded, frozen and saved."""

import pytest
import torch
from archive_support import saved as saved_by_torch
from quantized_support import Residual, assert_within_a_step, engine, static_model
from reloading import load_here, load_in_torch, run_alone, saved, saved_alone
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _fbgemm():
    with engine("fbgemm"), torch.no_grad():
        yield


WAYS = {
    "scripted": lambda model, args: jit.script(model),
    "traced": jit.trace,
    "their script": lambda model, args: load_here(saved_by_torch(model)),
    "their frozen trace": lambda model, args: load_here(saved_by_torch(torch.jit.freeze(torch.jit.trace(model, args)))),
}


def check_everywhere(compiled, model, args, atol):
    """As it is and frozen, and each of those saved: for us with no PyTorch, and for torch.jit."""
    expected = model(*args)
    for form in (compiled, jit.freeze(compiled)) if hasattr(compiled, "training") else (compiled,):
        assert_within_a_step(form(*args), expected, atol)
        archive, is_portable = saved(form)
        assert is_portable
        assert_within_a_step(run_alone(archive, [("forward", args)])[0][0], expected, atol)
        with torch.jit.optimized_execution(False):
            assert_within_a_step(load_in_torch(saved_alone(archive))(*args), expected, atol)


@pytest.mark.parametrize("way", WAYS)
def test_static(way):
    x = torch.randn(2, 3, 8, 8)
    model, step = static_model(x)
    check_everywhere(WAYS[way](model, (x,)), model, (x,), step * 1.01)


def test_an_archive_of_the_qnnpack_engine():
    x = torch.randn(2, 3, 8, 8)
    with engine("qnnpack"):
        model, step = static_model(x)
        archive, expected = saved_by_torch(model), model(x)
    assert_within_a_step(load_here(archive)(x), expected, step * 1.01)


@pytest.mark.parametrize("way", ["scripted", "traced", "their script"])
def test_fx_mode(way):
    x = torch.randn(2, 3, 8, 8)
    model = quantize_fx.prepare_fx(Residual().eval(), quantization.get_default_qconfig_mapping("fbgemm"), (x,))
    model(x)
    model = quantize_fx.convert_fx(model)
    check_everywhere(WAYS[way](model, (x,)), model, (x,), model.get_submodule("head.3").scale * 1.01)


def test_quantize_jit():
    x = torch.randn(2, 3, 6, 6)
    plain = torch.jit.script(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3)).eval())
    static = quantization.quantize_jit(plain, {"": quantization.get_default_qconfig("fbgemm")}, lambda m, x: m(x), [x])
    dynamic = quantization.quantize_dynamic_jit(plain, {"": quantization.default_dynamic_qconfig})
    for model in (static, dynamic):
        check_everywhere(load_here(saved_by_torch(model)), model, (x,), 0.02)


class Speech(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.lstm = nn.LSTM(8, 4, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(8, 6)
        self.cells = nn.ModuleList([nn.LSTMCell(6, 6), nn.GRUCell(6, 6), nn.RNNCell(6, 6)])
        self.head = nn.Linear(6, 3)

    def forward(self, tokens):
        x, (_, memory) = self.lstm(self.embedding(tokens))
        x, state = self.gru(x)
        last = self.cells[2](self.cells[1](self.cells[0](x[0])[0], state[0]))
        return self.head(last), x, memory


def dynamic_model(dtype):
    layers = quantization.default_dynamic_qconfig if dtype == torch.qint8 else quantization.float16_dynamic_qconfig
    table = quantization.float_qparams_weight_only_qconfig
    kinds = (nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell, nn.Linear)
    model = quantization.quantize_dynamic(Speech().eval(), {nn.Embedding: table, **dict.fromkeys(kinds, layers)})
    if dtype == torch.float16:
        model.embedding = nn.quantized.Embedding(20, 8, dtype=torch.quint4x2)
        scales, zero_points = torch.rand(20) * 0.2 + 0.2, torch.rand(20) + 7
        model.embedding.set_weight(
            torch.quantize_per_channel(torch.randn(20, 8), scales, zero_points, 0, torch.quint4x2)
        )
    return model.eval()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_dynamic(way, dtype):
    model, args = dynamic_model(dtype), (torch.randint(20, (2, 3)),)
    check_everywhere(WAYS[way](model, args), model, args, 1e-4)


def test_packed_sequences():
    model = dynamic_model(torch.qint8)

    def run(x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths)
        return model.gru(model.lstm(packed)[0])[0].data

    args = torch.randn(3, 2, 8), torch.tensor([3, 2])
    assert_within_a_step(jit.script(run)(*args), run(*args), 1e-4)


@pytest.mark.parametrize("way", ["scripted", "traced"])
def test_new_weights_are_followed_until_freezing(way):
    model, other = (quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 4)).eval()) for _ in range(2))
    x = torch.randn(3, 8)
    before, compiled = model(x), WAYS[way](model, (x,))
    frozen = jit.freeze(compiled)
    for _ in range(3):
        compiled(x)
    compiled[0]._packed_params._packed_params = other[0]._packed_params._packed_params
    assert_within_a_step((compiled(x), frozen(x)), (other(x), before))


def test_a_bias_that_is_changed_in_place_is_followed():
    model, x = quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 4)).eval()), torch.randn(3, 8)
    compiled = jit.script(model)
    for _ in range(3):
        before = compiled(x)
    model[0].bias().data = model[0].bias() + 1
    assert_within_a_step([compiled(x), model(x)], [before + 1] * 2)


@pytest.mark.parametrize("way", ["traced", "their script"])
def test_a_frozen_model_is_replayed(way):
    x = torch.randn(2, 3, 8, 8)
    tokens = torch.randint(20, (2, 3))
    for model, example in ((static_model(x)[0], x), (dynamic_model(torch.qint8), tokens)):
        frozen = jit.freeze(WAYS[way](model, (example,)))
        assert jit.explain(frozen, example).replay_obstacle is None


class Catching(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        try:
            return self.inner(x)
        except ValueError:
            return x


def test_a_program_that_only_we_can_load():
    x = torch.randn(2, 3, 8, 8)
    model, step = static_model(x)
    archive, is_portable = saved(jit.script(Catching(model)))
    assert not is_portable
    assert_within_a_step(run_alone(archive, [("forward", (x,))])[0][0], model(x), step * 1.01)


def test_with_no_pytorch_a_quantized_result_is_given_as_its_values():
    def convert(x):
        return torch.quantize_per_tensor(x, 0.1, 7, torch.qint8)

    x = torch.randn(5)
    assert_within_a_step(run_alone(saved(jit.script(convert))[0], [("forward", (x,))])[0][0], convert(x).dequantize())


def extreme_codes(shape, low, high):
    return torch.where(torch.rand(shape) < 0.5, low, high)


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize(
    ("shape", "least_weight", "is_transformed"),
    [
        ((1, 64, 24, 32), -128, True),
        ((2, 32, 13, 21), -128, True),
        ((1, 128, 9, 9), -128, True),
        ((1, 96, 12, 12), 126, True),
        ((1, 128, 12, 12), 126, False),
        ((1, 32, 3, 12, 16), -128, True),
    ],
)
def test_winograd_on_bytes_is_exact(target, shape, least_weight, is_transformed, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    spatial = len(shape) - 2
    weight = extreme_codes((64, shape[1], *[3] * spatial), least_weight, 127).float()
    codes = extreme_codes(shape, 0, 255).float()
    codes[..., :6, :6] = 255
    sums = getattr(torch, f"conv{spatial}d")(codes.double() - 3, weight.double(), padding=1)
    step = 2.0 ** (sums.abs().max() / 127).log2().ceil().item()
    layer = getattr(nn.quantized, f"Conv{spatial}d")(shape[1], 64, 3, padding=1)
    layer.set_weight_bias(torch.quantize_per_tensor(weight, 1.0, 0, torch.qint8), None)
    layer.scale, layer.zero_point = step, 128
    model, x = jit.freeze(jit.script(layer.eval())), torch.quantize_per_tensor(codes - 3, 1.0, 3, torch.quint8)
    assert torch.equal(model(x).int_repr().float(), (sums.float() / step).round() + 128)
    assert any("winograd" in launch.operations for launch in jit.explain(model, x).kernels) == is_transformed
