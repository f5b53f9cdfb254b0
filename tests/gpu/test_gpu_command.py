"""The command on a GPU, with no PyTorch in its process."""

import json
import os
import subprocess
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
import simulator
import torch
from gpu_support import needs_simulator
from torch import nn

import rushlight as jit


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 32), nn.Tanh())

    def forward(self, x):
        return self.layers(x).sort(1).values + 1


def run(*words, **changes):
    # NVIDIA's libraries are those that came with PyTorch.
    folders = Path(torch.__file__).parents[1].glob("nvidia/*/lib")
    settings = {"LD_LIBRARY_PATH": os.pathsep.join([*map(str, folders), os.environ.get("LD_LIBRARY_PATH", "")])}
    settings |= {"LD_PRELOAD": str(simulator.PATH)} if simulator.is_running() else {}
    command = [os.environ.get("RUSHLIGHT_TEST_COMMAND", "rushlight"), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | settings | changes, check=False)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUSHLIGHT_CUDA", "0")
    jit.script(module := Ranker()).save("model.pt")
    return module


def test_run_bench_and_explain(model):
    np.save("x.npy", x := torch.randn(40, 32))
    done = run("run", "model.pt", "x.npy", "--device", "cuda", "-o", "y.npy")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load("y.npy"), model(x).detach(), atol=1e-5)
    assert "device='cuda:0'" in run("run", "model.pt", "ones:1x32", "--device", "cuda:0").stdout
    assert json.loads(run("bench", "model.pt", "x.npy", "--device", "cuda", "--runs", 3, "--json").stdout)["runs"] == 3
    assert json.loads(run("explain", "model.pt", "x.npy", "--device", "cuda", "--json").stdout)["kernels"]


def test_a_wrong_device_is_named(model):
    for device, status, words in [("tpu", 2, "cpu, cuda or cuda:N"), ("cuda:99", 1, "there is no cuda:99")]:
        done = run("run", "model.pt", "ones:1x32", "--device", device)
        assert done.returncode == status
        assert words in done.stderr


@needs_simulator
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"LD_PRELOAD": ""}, "needs the NVIDIA driver"),
        ({"SIMULATOR_driver_version": "11080"}, "driver is too old: it supports CUDA 11.8"),
        ({"SIMULATOR_gpus": "0"}, "finds no GPU"),
        ({"SIMULATOR_capability": "61"}, "compute capability is 6.1"),
        ({"SIMULATOR_capacity": "2000"}, "the GPU is out of memory"),
        ({"LD_PRELOAD": str(simulator.PATH.with_name("libcuda.so.1")), "LD_LIBRARY_PATH": ""}, "needs cuBLASLt"),
    ],
)
def test_what_a_machine_lacks_is_named(model, changes, words):
    if "LD_PRELOAD" in changes and (find_library("cuda") or find_library("cublasLt")):
        pytest.skip("this machine has NVIDIA's own")
    done = run("run", "model.pt", "ones:4000x32", "--device", "cuda", **changes)
    assert done.returncode == 1
    assert words in done.stderr


@needs_simulator
def test_bfloat16_runs_where_the_libraries_lack_it(model):
    layers = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(36, 20)).bfloat16().requires_grad_(False)
    jit.trace(lambda x: layers(x).float(), x := torch.ones(2, 2, 5, 5, dtype=torch.bfloat16)).save("model.pt")
    done = run("run", "model.pt", "ones:2x2x5x5:bfloat16", "--device", "cuda", "-o", "y.npy", SIMULATOR_capability="75")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load("y.npy"), layers(x).detach().float(), atol=2e-2)
