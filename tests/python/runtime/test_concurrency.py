"""Threads and forked workers get the answers that one thread would."""

import collections
import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_same
from torch import nn
from torch.utils.data import DataLoader, Dataset

import rushlight as jit

THREADS = 8


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.lstm = nn.LSTM(16, 8, batch_first=True)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        rows = self.norm(self.conv(x)).relu().mean(3).transpose(1, 2)
        return self.head(self.lstm(rows)[0]).softmax(-1)


def reloaded(model):
    return jit.load(io.BytesIO(jit.script(model).save_to_buffer()))


FORMS = {
    "scripted": jit.script,
    "frozen": lambda model: jit.freeze(jit.script(model)),
    "loaded": reloaded,
    "traced": lambda model: jit.trace(model, torch.randn(2, 3, 8, 8)),
}


def on_all_threads(work):
    start = threading.Barrier(THREADS, timeout=120)
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda number: (start.wait(), work(number))[1], range(THREADS)))


@pytest.mark.parametrize("form", FORMS)
def test_eight_threads_start_cold_with_mixed_shapes(form):
    model = Mixed().eval()
    inputs = [torch.randn(1 + i % 3, 3, 4 + i, 20 - i) for i in range(6)]
    compiled = FORMS[form](model)

    @torch.no_grad()
    def work(number):
        return [(index, compiled(inputs[index])) for index in [(number + call // 4) % 6 for call in range(40)]]

    results = on_all_threads(work)
    with torch.no_grad():
        expected = [model(x) for x in inputs]
    for index, result in (pair for pairs in results for pair in pairs):
        assert_same(result, expected[index], strides=False)


def test_threads_meet_a_class_at_once():
    Pair = collections.namedtuple("Pair", "left right")
    compiled = jit.script(lambda x: isinstance(x, Pair) and type(Pair(1, 2)) is Pair)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        assert all(on_all_threads(lambda number: all(compiled(Pair(call, number)) for call in range(300))))
    finally:
        sys.setswitchinterval(interval)


def test_eight_threads_take_gradients_of_one_module():
    model = Mixed().eval()
    inputs = [torch.randn(2, 3, 4 + i % 2, 6) for i in range(THREADS)]

    def gradients(module, x):
        return torch.autograd.grad(module(x).square().sum(), list(model.parameters()))

    compiled = jit.script(model)
    for x, results in zip(inputs, on_all_threads(lambda number: gradients(compiled, inputs[number])), strict=True):
        assert_same(results, gradients(model, x), strides=False)


def test_threads_script_load_and_freeze_at_once():
    model = Mixed().eval()
    x = torch.randn(1, 3, 5, 5)
    makers = [FORMS[name] for name in ("scripted", "frozen", "loaded")]
    for result in on_all_threads(lambda number: makers[number % 3](model)(x)):
        assert_same(result.detach(), model(x).detach(), strides=False)


class Features(Dataset):
    def __init__(self, module):
        self.module = module
        self.images = [torch.randn(1, 3, 40 + i % 3, 64) for i in range(6)]

    def __len__(self):
        return len(self.images)

    @torch.no_grad()
    def __getitem__(self, index):
        return self.module(self.images[index])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("form", ["scripted", "loaded"])
def test_forked_data_loader_workers_after_the_parent_has_run(form):
    model = Mixed().eval()
    data = Features(FORMS[form](model))
    for _ in range(4):
        data[0]
    loader = DataLoader(data, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120)
    for image, result in zip(data.images, loader, strict=True):
        assert_same(result, model(image).detach(), strides=False)
    assert_same(data[1], model(data.images[1]).detach(), strides=False)
