"""rushlight.quantize, on modules and on files."""

import copy
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from reloading import load_here, load_in_torch, run_alone, saved
from support import assert_same
from torch import nn

import rushlight as jit

COMMAND = os.environ.get("RUSHLIGHT_TEST_COMMAND") or Path(sys.executable).parent / "rushlight"
# The most bytes for a weight, and the greatest relative error of a result.
FORMATS = {"bfloat16": (2.2, 0.01), "float16": (2.2, 0.002), "int8": (1.2, 0.02), "int4": (0.85, 0.2)}
TOKENS = torch.arange(14).view(2, 7)


class Scaled(nn.Linear):
    def forward(self, x):
        return nn.functional.linear(x, self.weight, self.bias) * 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(8000, 128), nn.Linear(128, 8000, bias=False)
        self.head.weight = self.embed.weight
        self.mix = nn.Conv1d(128, 128, 3, padding=1)
        self.block = nn.TransformerEncoderLayer(128, 4, 250, batch_first=True)
        self.odd = nn.Sequential(Scaled(128, 37), nn.Linear(37, 128))

    def forward(self, tokens):
        x = self.mix(self.embed(tokens).transpose(1, 2)).transpose(1, 2)
        return self.head(self.odd(self.block(x)))


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Model().eval().requires_grad_(False)


def weight_count(model):
    return sum(weight.numel() for weight in model.parameters())


def assert_near(actual, expected, error):
    assert actual.dtype == expected.dtype
    assert 0 < (actual - expected).norm() < error * expected.norm()


def assert_agrees(actual, expected, weights=None):
    """With int4, an input of a layer may be rounded the other way, by one part in 32,767."""
    error = 1e-5 + (2 / 32767 if weights == "int4" else 0)
    torch.testing.assert_close(actual, expected, rtol=0, atol=error * expected.abs().max().item())


@pytest.mark.parametrize("weights", FORMATS)
def test_the_copy_is_small_and_runs_everywhere(model, weights):
    original, (bytes_each, error) = copy.deepcopy(model.state_dict()), FORMATS[weights]
    narrow = jit.quantize(model, weights)
    assert_same(model.state_dict(), original)
    expected = narrow(TOKENS)
    assert_near(expected, model(TOKENS), error)
    assert isinstance(narrow.head, nn.Linear)
    assert_agrees(torch.jit.script(narrow)(TOKENS), expected)
    assert_agrees(pickle.loads(pickle.dumps(narrow))(TOKENS), expected)
    archive, is_portable = saved(jit.freeze(jit.script(narrow)))
    assert is_portable
    assert len(archive) < bytes_each * weight_count(model)
    assert_agrees(run_alone(archive, [("forward", [TOKENS])])[0][0], expected, weights)
    assert_agrees(load_in_torch(archive)(TOKENS), expected, weights)


def test_it_can_be_traced_and_gives_gradients_to_its_input():
    narrow, x = jit.quantize(nn.Linear(64, 300), "int4"), torch.randn(3, 64, requires_grad=True)
    traced = jit.trace(narrow, x)
    assert_agrees(*(torch.autograd.grad(layer(x).square().sum(), x)[0] for layer in (traced, narrow)))


def multiplies_integers(module, x):
    return any("round" in launch.operations for launch in jit.explain(module, x).kernels)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("writer", [torch.jit.script, torch.jit.trace, jit.script])
def test_a_linear_layer_of_int4_rounds_its_input(writer, bias):
    layer, x = nn.Linear(192, 100, bias).eval(), torch.randn(3, 192)
    x[1], x[2, :32] = x[1] * 1e-30, 0
    narrow = jit.quantize(layer, "int4")
    assert_agrees(narrow(x), nn.functional.linear(x, narrow.weight, narrow.bias), "int4")
    archive = (writer(layer, x) if writer.__name__ == "trace" else writer(layer)).save_to_buffer()
    loaded = jit.quantize(jit.load(io.BytesIO(archive)), "int4")
    with torch.no_grad():
        for module in (jit.freeze(jit.script(narrow)), loaded):
            assert_agrees(module(x), narrow(x))
            assert multiplies_integers(module, x)
        assert_agrees(load_in_torch(loaded.save_to_buffer())(x), narrow(x))


def test_rounding_lets_the_gradient_through():
    narrow, x = jit.quantize(nn.Linear(64, 300), "int4"), torch.randn(3, 64, requires_grad=True)
    for layer in (narrow, jit.script(narrow)):
        assert_agrees(torch.autograd.grad(layer(x).sum(), x)[0], narrow.weight.sum(0).expand(3, -1))


@pytest.mark.filterwarnings("ignore")
def test_a_loaded_layer_that_does_more_keeps_its_code():
    layer, x = Scaled(192, 100).eval().requires_grad_(False), torch.randn(3, 192)
    loaded = jit.quantize(jit.load(io.BytesIO(torch.jit.script(layer).save_to_buffer())), "int4")
    assert_agrees(loaded(x), jit.quantize(layer, "int4")(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_results_keep_their_dtype(dtype):
    layer, x = nn.Linear(256, 80).to(dtype).eval().requires_grad_(False), torch.randn(2, 256).to(dtype)
    narrow = jit.quantize(layer, "int8")
    assert_near(narrow(x), layer(x), 0.02)
    assert_same(jit.freeze(jit.script(narrow))(x), narrow(x))


def test_groups_and_layers_that_are_left_out(model):
    narrow = jit.quantize(model, "int8", group_size=16, skip=["block.self_attn", nn.Conv1d])
    assert narrow.head.narrow_weight.scale.shape == (8000, 8, 1)
    assert narrow.head.narrow_weight is narrow.embed.narrow_weight
    assert torch.equal(narrow.block.self_attn.out_proj.weight, model.block.self_attn.out_proj.weight)
    assert torch.equal(narrow.mix.weight, model.mix.weight)
    assert not torch.equal(narrow.block.linear1.weight, model.block.linear1.weight)


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_zeros_stay_and_any_size_fits(weights, size):
    layer = nn.Linear(64, 8).requires_grad_(False)
    layer.weight *= size
    layer.weight[0], layer.weight[1, ::2], layer.weight[2] = 0, 0, size
    narrow = jit.quantize(layer, weights).weight
    assert not narrow[layer.weight == 0].any()
    assert_near(narrow.double(), layer.weight.double(), 0.1)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["int3"], {}, "weights must be .* not 'int3'"),
        ([torch.int8], {}, "weights must be .* not torch.int8"),
        (["int4"], {"group_size": 0}, "group_size must be .* not 0"),
        (["int4"], {"group_size": 2.5}, "group_size must be an int"),
        (["float16"], {"group_size": 32}, "group_size is for int8 and int4"),
        (["int8"], {"skip": "heed"}, "skip names 'heed'"),
        (["int8"], {"skip": [3]}, "skip takes"),
    ],
)
def test_a_bad_argument(model, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jit.quantize(model, *arguments, **options)


def test_what_cannot_be_quantized():
    layers = nn.Sequential(nn.Linear(8, 8)).requires_grad_(False)
    with pytest.raises(TypeError, match="quantize first"):
        jit.quantize(jit.script(layers), "int8")
    with pytest.raises(TypeError, match="module must be"):
        jit.quantize(layers[0].weight, "int8")
    layers[0].weight[0, 0] = 1e6
    with pytest.raises(ValueError, match=r"0\.weight is too large for float16"):
        jit.quantize(layers, "float16")
    layers[0].weight[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"0\.weight cannot be quantized"):
        jit.quantize(layers, "int8")


WRITERS = {
    "torch.jit.script": torch.jit.script,
    "torch.jit.trace": lambda model: torch.jit.trace(model, TOKENS, check_trace=False),
    "frozen": lambda model: jit.freeze(jit.script(model)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("writer", "weights"), list(zip(WRITERS, ["int4", "int8", "bfloat16"], strict=True)))
def test_the_command(model, writer, weights, tmp_path):
    WRITERS[writer](model).save(str(tmp_path / "wide.pt"), _extra_files={"notes": "kept"})
    arguments = [COMMAND, "quantize", tmp_path / "wide.pt", weights, "-o", tmp_path / "narrow.pt", "--skip", "odd.1"]
    subprocess.run(arguments, check=True, capture_output=True)
    archive, expected = (tmp_path / "narrow.pt").read_bytes(), jit.quantize(model, weights, skip="odd.1")(TOKENS)
    assert len(archive) < (FORMATS[weights][0] + 0.1) * weight_count(model)
    assert_agrees(jit.load(io.BytesIO(archive), _extra_files=(files := {"notes": ""}))(TOKENS), expected, weights)
    assert files["notes"] == b"kept"
    assert_agrees(load_in_torch(archive)(TOKENS), expected, weights)
    assert_agrees(jit.quantize(jit.load(tmp_path / "wide.pt"), weights, skip="odd.1")(TOKENS), expected, weights)


def test_a_file_with_no_layers():
    frozen = torch.jit.freeze(torch.jit.script(nn.Linear(8, 8).eval()))
    with pytest.raises(ValueError, match="no layer with a float weight"):
        jit.quantize(load_here(frozen.save_to_buffer()), "int8")
