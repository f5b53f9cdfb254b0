"""Autocast for a GPU: around compiled code and inside it, traced and saved. Eager PyTorch runs on the GPU too."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from gpu_support import from_gpu
from torch import nn
from torch.utils.checkpoint import checkpoint

import rushlight as jit


def assert_near(actual, expected):
    torch.testing.assert_close(from_gpu(actual), from_gpu(expected), rtol=0.03, atol=0.03)


def every_rule(x):
    low = x @ x
    return (
        (low, F.linear(x, x, x[0]), x.double() @ x.double(), torch.einsum("ij->ji", x), torch.mm(x, x, out=x + 0)),
        (low.softmax(0), low.sum(), low.sum(dtype=torch.float16), low.mean(), low**2, 1 / low, low / 2, low.square()),
        (F.layer_norm(low, (4,)), F.normalize(low), F.interpolate(low[None], 8), F.cross_entropy(low, x.argmax(1))),
        (torch.addcmul(low, low, x), torch.dot(low[0], x[0]), torch.cat([low, low]), low.relu(), low.clone().exp_()),
    )


def nested(x):
    with torch.autocast("cuda", torch.bfloat16):
        low = x @ x
        with torch.autocast("cuda", enabled=False):
            full = x @ x
        asked = (x * torch.is_autocast_enabled()).to(torch.get_autocast_dtype("cuda"))
        on_cpu = (x.cpu() @ x.cpu()).cuda()
    return low, full, asked, on_cpu, x @ x


@pytest.fixture
def x():
    return torch.linspace(0.1, 1, 16).view(4, 4).cuda()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_around_a_call(x, dtype):
    compiled = jit.script(every_rule)
    for is_enabled in (True, False) * 4:
        with torch.autocast("cuda", dtype, is_enabled):
            assert_near(compiled(x), every_rule(x))


def test_the_mode_of_the_cpu_leaves_a_gpu_alone(x):
    with torch.autocast("cpu"):
        assert jit.script(lambda x: x @ x)(x).dtype == torch.float32


def test_blocks_inside_a_call_and_in_a_saved_file(x):
    compiled, archive = jit.script(nested), io.BytesIO()
    with pytest.warns(UserWarning, match="only Rushlight"):
        jit.save(compiled, archive)
    for function in (compiled, jit.load(io.BytesIO(archive.getvalue()))) * 3:
        assert_near(function(x), nested(x))
    assert not torch.is_autocast_enabled("cuda")


def test_a_trace_keeps_its_casts(x):
    with torch.autocast("cuda"):
        trace, expected = jit.trace(every_rule, x), every_rule(x + 1)
    assert_near(trace(x + 1), expected)
    assert_near(jit.trace(nested, x)(x + 1), nested(x + 1))


def test_python_sees_the_mode_that_compiled_code_has_set(x, monkeypatch):
    def around(x):
        with torch.autocast("cuda", torch.bfloat16):
            return torch.linalg.matrix_power(x, 2)

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.warns(RuntimeWarning, match="under autocast"):
        assert_near(jit.script(around)(x), around(x))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_training_step(is_reentrant):
    def step(optimizer, model, x, labels):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(checkpoint(model[1:], model[0](x), use_reentrant=is_reentrant), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)).cuda()
    batch, runs = (torch.randn(6, 3, 4, 4).cuda(), torch.randint(5, (6,)).cuda()), []
    for function, trained in ((jit.script(step), copy.deepcopy(model)), (step, model)):
        optimizer = torch.optim.SGD(trained.parameters(), lr=0.05)
        runs.append([[function(optimizer, trained, *batch) for _ in range(4)], list(trained.parameters())])
    assert_near(*runs)
