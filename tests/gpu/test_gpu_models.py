"""The benchmark's programs at small sizes. With -s, each prints the launches of a warm call."""

import copy
import functools

import pytest
import simulator
import torch
from benchmarks.everyday_programs import MessagePassing
from benchmarks.models import Digits, LastHiddenState, LoopedLSTM, UNet, train_step
from benchmarks.workloads import calibrated
from gpu_support import from_gpu, needs_simulator, on, warm_counts
from torch import nn

import rushlight as jit


def resnet18():
    model = pytest.importorskip("torchvision").models.resnet18()
    return jit.script, calibrated(model, (3, 64, 64)), (torch.randn(1, 3, 32, 32),)


def unet():
    return jit.script, calibrated(UNet(), (3, 32, 32)), (torch.randn(1, 3, 16, 16),)


def encoder():
    layer = nn.TransformerEncoderLayer(96, 4, 192, activation="gelu", batch_first=True)
    return (
        jit.script,
        nn.Sequential(nn.Embedding(100, 96), nn.TransformerEncoder(layer, 2)),
        (torch.randint(100, (2, 24)),),
    )


def minilm():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    model = LastHiddenState(
        transformers.BertModel(transformers.BertConfig(vocab_size=1000, **sizes), add_pooling_layer=False)
    )
    tokens = torch.randint(1000, (1, 12))
    return functools.partial(jit.trace, example_inputs=(tokens.cuda(),)), model, (tokens,)


def graph_attention():
    return jit.script, MessagePassing(64), (torch.randn(100, 64), torch.randint(100, (2, 700)))


def lstm():
    return jit.script, LoopedLSTM(32), (torch.randn(10, 4, 32),)


def assert_close(actual, expected, tolerance):
    torch.testing.assert_close(from_gpu(actual), expected, rtol=0, atol=tolerance * expected.abs().max().item())


@pytest.mark.parametrize("build", [resnet18, unet, encoder, minilm, graph_attention, lstm])
@torch.no_grad()
def test_a_frozen_model_is_one_launch(build):
    capture, model, args = build()
    expected, on_gpu = model.eval()(*args), on("cuda", args)
    frozen = jit.freeze(capture(model.cuda()))
    assert_close(frozen(*on_gpu), expected, 2e-4)
    if simulator.is_running():
        counts = warm_counts(lambda: frozen(*on_gpu))
        print(build.__name__, counts)
        # Even to hear whether the indices were in range, the host does not wait for the stream.
        assert (counts["launches"], counts["waits"]) == (1, 0)
    assert_close(frozen(*on_gpu), expected, 2e-4)


@needs_simulator
def test_a_recurrent_cell_is_two_products_and_one_kernel():
    def cell(x, hidden, state, from_input, from_hidden):
        enter, keep, fresh, leave = (x @ from_input + hidden @ from_hidden).chunk(4, 1)
        state = keep.sigmoid() * state + enter.sigmoid() * fresh.tanh()
        return leave.sigmoid() * state.tanh(), state

    args = on("cuda", [torch.randn(shape) for shape in [(8, 64)] * 3 + [(64, 256)] * 2])
    compiled = jit.script(cell)
    counts = warm_counts(lambda: compiled(*args))
    assert (counts["products"], counts["kernels"], counts["launches"], counts["waits"]) == (2, 1, 1, 0)


@pytest.mark.parametrize("optimizer", [functools.partial(torch.optim.Adadelta, lr=0.035), torch.optim.AdamW])
def test_a_whole_training_step(optimizer):
    model, batch = Digits(), (torch.rand(4, 1, 28, 28), torch.randint(10, (4,)))
    moved, on_gpu = copy.deepcopy(model).cuda(), on("cuda", batch)
    eager = functools.partial(train_step, optimizer(model.parameters(), eps=1e-4), model, *batch)
    ours = functools.partial(jit.script(train_step), optimizer(moved.parameters(), eps=1e-4), moved, *on_gpu)
    for _ in range(5):
        assert_close(ours(), eager().detach(), 1e-4)
    for got, want in zip(moved.parameters(), model.parameters(), strict=True):
        assert_close(got, want.detach(), 1e-3)
    if simulator.is_running():
        counts = warm_counts(ours)
        print("train_step", counts)
        # No weight may change until the labels have been checked.
        assert (counts["launches"], counts["waits"]) == (2, 0)


@needs_simulator
def test_a_training_step_that_checks_no_index_is_one_launch():
    def step(optimizer, model, x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    model = nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.Dropout(), nn.Linear(32, 32)).cuda()
    call = functools.partial(jit.script(step), torch.optim.Adam(model.parameters()), model, torch.randn(16, 32).cuda())
    counts = warm_counts(call)
    assert (counts["launches"], counts["waits"]) == (1, 0)
