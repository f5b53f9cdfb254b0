"""Models with their published weights. These download them, so they run only on request: pytest -m pretrained."""

import pytest
import torch
from reloading import run_alone, saved

import rushlight as jit

pytestmark = pytest.mark.pretrained
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def assert_agrees_with_no_torch(compiled, model, calls):
    archive, _ = saved(compiled)
    for (actual, _), args in zip(run_alone(archive, [("forward", args) for args in calls]), calls, strict=True):
        with torch.no_grad():
            expected = model(*args)
        largest = expected.abs().max().item()
        print(f"{tuple(args[0].shape)}: {(actual - expected).abs().max() / largest:.1e} of the largest output")
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * largest)


class Encoder(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, tokens, mask):
        return self.body(input_ids=tokens, attention_mask=mask).last_hidden_state


def test_minilm_traced_on_other_sentences():
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = Encoder(transformers.AutoModel.from_pretrained(MINILM)).eval()

    def encoded(*sentences):
        batch = tokenizer(list(sentences), padding=True, return_tensors="pt")
        return batch["input_ids"], batch["attention_mask"]

    traced = jit.trace(model, encoded("A rush dipped in fat gives a small light.", "It burns quickly."))
    calls = [encoded("One sentence alone."), encoded("Short.", "The river rose all night. " * 9, "Who lit the lamp?")]
    assert_agrees_with_no_torch(traced, model, calls)


@pytest.mark.parametrize("traces", [False, True])
def test_resnet50(traces):
    import timm

    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    compiled = jit.trace(model, torch.randn(2, 3, 224, 224)) if traces else jit.script(model)
    assert_agrees_with_no_torch(compiled, model, [(torch.randn(1, 3, 224, 224),), (torch.randn(3, 3, 160, 192),)])
