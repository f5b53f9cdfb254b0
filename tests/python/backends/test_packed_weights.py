"""Packing weights, and what becomes of a loaded module's originals afterwards."""

import copy
import gc
import itertools
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import assert_same, with_kernels
from torch import nn

import rushlight as jit

X = torch.linspace(-1, 1, 3 * 1000).reshape(3, 1000)
WEIGHT_BYTES = 5 * 4 * 1000 * 1000


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(1000, 1000) for _ in range(5))).eval().requires_grad_(False)


@pytest.fixture
def path(model, tmp_path):
    torch.jit.script(model).save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


def load_and_run(source, model):
    loaded = jit.load(source)
    assert_same(loaded(X), model(X))
    return loaded


def spilled_bytes():
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if "/spill-" in line]
    return sum(int(end, 16) - int(begin, 16) for begin, end in spans)


def test_originals_leave_memory_and_leave_no_file(model, path, tmp_path, monkeypatch):
    kind, blocks, block = subprocess.check_output(["stat", "-f", "-c", "%T %a %S", tmp_path], text=True).split()
    if kind not in ("ext2/ext3", "xfs", "btrfs", "overlayfs") or int(blocks) * int(block) < 2 << 30:
        pytest.skip("the temporary folder is not on a local disk with room")
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    before = spilled_bytes()
    loaded = load_and_run(path, model)
    assert 0.95 * WEIGHT_BYTES < spilled_bytes() - before <= WEIGHT_BYTES
    assert not list(tmp_path.glob("spill-*"))
    del loaded
    assert spilled_bytes() <= before


def test_what_came_from_a_file_object_stays_off_the_disk(model, path):
    before = spilled_bytes()
    with path.open("rb") as file:
        loaded = load_and_run(file, model)
    assert spilled_bytes() <= before
    assert_same(loaded(X), model(X))


@pytest.mark.parametrize("harm", ["truncate", "overwrite", "save over"])
def test_the_file_may_change(harm, model, path):
    loaded, unused = load_and_run(path, model), jit.load(path)
    if harm == "save over":
        loaded.save(path)
        assert_same(torch.jit.load(path).state_dict(), model.state_dict())
    else:
        path.write_bytes(bytes(path.stat().st_size if harm == "overwrite" else 0))
    for module in (loaded, unused):
        assert_same(module(X[:1]), model(X[:1]))
        assert all(map(torch.equal, module.parameters(), model.parameters()))


def test_weights_can_be_written_afterwards(model, path):
    loaded, changed = load_and_run(path, model), copy.deepcopy(model)
    for weight in (*loaded.parameters(), *changed.parameters()):
        weight[::2] *= -2
    assert_same(loaded(X), changed(X))


def test_a_forked_child_writes_to_its_own_weights(model, path):
    loaded = load_and_run(path, model)
    weight = next(loaded.parameters()).numpy()
    if (child := os.fork()) == 0:
        weight[:] = 0
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert_same(loaded(X), model(X))


def test_first_calls_from_several_threads(model, path):
    loaded = jit.load(path)
    inputs = [X[:1], X[:2], X, X.repeat(50, 1)]
    with ThreadPoolExecutor(len(inputs)) as pool:
        assert_same(list(pool.map(loaded, inputs)), [model(x) for x in inputs])


def test_runs_where_nothing_can_be_spilled(model, path, monkeypatch):
    before, limits = spilled_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        modules = [load_and_run(path, model)]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(path / "not a folder"))
    modules.append(load_and_run(path, model))
    assert spilled_bytes() <= before


class Entangled(nn.Module):
    """Its constants share weights and intermediate results."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Parameter(torch.randn(40, 40) / 6, requires_grad=False) for _ in range(3))

    def forward(self, x):
        shared = self.a * 2 + self.b
        return x @ shared, x @ shared.t(), x + shared[3], x @ (self.c * 2), x @ (self.b - self.c).t(), x * self.a[:5]


def test_constants_that_share_their_sources():
    module = Entangled().eval()
    x = torch.randn(5, 40)
    assert_same(with_kernels(jit.freeze(jit.script(module)))(x), module(x))


def rearrange(x, order: list[int]):
    return x.permute(order).contiguous(), x[1:, ::2, 1:].permute(order).contiguous(), x.permute(order).flip(0, 2)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.float32, torch.float64])
def test_the_evaluator_transposes_whole_and_partial_tiles(dtype):
    evaluated = jit.script(rearrange, optimize=False)
    for shape, order in itertools.product([(16, 32, 16), (35, 3, 17), (2, 49, 9)], itertools.permutations(range(3))):
        x = torch.randint(250, shape).to(dtype)
        assert_same(evaluated(x, list(order)), rearrange(x, list(order)), strides=False)
