"""Small models of the transformers library, unchanged. `./dev test -m libraries` installs it and runs these."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rushlight as jit

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore::UserWarning")]

LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
HALVES = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
PAIR = {"d_model": 16} | {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in HALVES.items()}
TOKENS = {"vocab_size": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BACKBONE = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4}


def tokens(length):
    return torch.randint(3, 32, (2, length))


def text(length):
    return {"input_ids": tokens(length), "attention_mask": (torch.arange(length) < torch.tensor([[9], [3]])).long()}


# For each class, its settings and its inputs for a size.
MODELS = {
    "BertModel": (TOKENS | LAYERS, text),
    "GPT2LMHeadModel": (TOKENS | {"n_embd": 16, "n_layer": 2, "n_head": 2}, text),
    "LlamaForCausalLM": (TOKENS | LAYERS | {"num_key_value_heads": 1}, text),
    "ViTForImageClassification": (
        LAYERS | {"image_size": 16, "patch_size": 8},
        lambda size: {"pixel_values": torch.randn(size, 3, 16, 16)},
    ),
    "T5ForConditionalGeneration": (
        TOKENS | {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2},
        lambda size: text(size) | {"decoder_input_ids": tokens(size - 1)},
    ),
    "WhisperForConditionalGeneration": (
        TOKENS | PAIR | {"num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1},
        lambda size: {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens(size)},
    ),
    "DetrForObjectDetection": (
        PAIR | {"backbone_config": BACKBONE, "num_queries": 3},
        lambda size: {"pixel_values": torch.randn(1, 3, 16 * size, 64)},
    ),
}
# It takes a saved model, and then files of arguments, each of which it replaces by the results.
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
import numpy, rushlight

model = rushlight.load(sys.argv[1])
for path in sys.argv[2:]:
    results = model(**dict(numpy.load(path)))
    numpy.savez(path, **{key: results[key] for key in results.keys() if isinstance(results[key], numpy.ndarray)})
"""


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def model_named(name, **settings):
    import transformers

    cls = getattr(transformers, name)
    return cls(cls.config_class(**MODELS[name][0] | settings)).eval()


def check(compiled, model):
    for size in (4, 6):
        inputs = MODELS[type(model).__name__][1](size)
        got, want = compiled(**inputs), model(**inputs)
        assert list(got.keys()) == list(want.keys())
        for key in filter(lambda key: torch.is_tensor(want[key]), want):
            assert_close(got[key], want[key], atol=1e-4, rtol=1e-4)


def check_without_torch(path, model):
    calls = {path.with_name(f"{size}.npz"): MODELS[type(model).__name__][1](size) for size in (3, 7)}
    for file, inputs in calls.items():
        np.savez(file, **{key: value.numpy() for key, value in inputs.items()})
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, path, *calls], check=True)
    for file, inputs in calls.items():
        want = {key: value.numpy() for key, value in model(**inputs).items() if torch.is_tensor(value)}
        assert_close(dict(np.load(file)), want, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_script_freeze_and_save(name, tmp_path):
    model = model_named(name)
    check(scripted := jit.script(model), model)
    check(frozen := jit.freeze(scripted), model)
    frozen.save(path := tmp_path / "model.pt")
    check(jit.load(path), model)
    check_without_torch(path, model)


@pytest.mark.parametrize("make", [jit.script, jit.compile])
def test_generate(make):
    model, prompt = model_named("LlamaForCausalLM"), tokens(3)
    want = model.generate(prompt, max_new_tokens=5, do_sample=False)
    assert torch.equal(make(model).generate(prompt, max_new_tokens=5, do_sample=False), want)


def test_the_whole_model_is_replayed_for_each_token():
    model = model_named("LlamaForCausalLM", num_hidden_layers=6)
    scripted, options = jit.script(model), {"max_new_tokens": 40, "min_new_tokens": 40, "do_sample": False}
    for prompt in (tokens(3), tokens(5), tokens(3)):
        before = jit._native.replayed_inner_calls()
        assert torch.equal(scripted.generate(prompt, **options), model.generate(prompt, **options))
    # Were the model interpreted, each of its layers would be replayed and counted.
    assert 30 < jit._native.replayed_inner_calls() - before <= 40
