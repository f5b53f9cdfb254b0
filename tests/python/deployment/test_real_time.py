"""A warm bound call allocates nothing, takes no lock and makes no system call."""

import copy
from pathlib import Path

import pytest
import torch
from deploying import PACKAGE, RUNTIME_FOLDER, run, without_new_code
from examples.control_loop import Policy
from torch import nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:only Rushlight can load")


class Filter(nn.Module):
    """It writes to a buffer, keeps a view, looks at an index and branches on data."""

    def __init__(self):
        super().__init__()
        self.conv, self.table = nn.Conv1d(1, 12, 56), nn.Embedding(48, 12)
        self.context = torch.zeros(1, 8)
        self.register_buffer("average", torch.zeros(1, 12))

    def forward(self, x):
        if (x < 0).any():
            x = x.abs()
        row = torch.cat([self.context, x], 1)
        self.context = row[:, -8:]
        self.average.lerp_(self.conv(row[:, None])[..., 0] + self.table(x.argmax(1)), 0.1)
        return self.average * 2


class Sorting(nn.Module):
    def forward(self, x):
        return x.sort().values[:, -12:] * 2


def counts_for(model, folder, *ways):
    """For each way: the three counts, and the obstacle."""
    jit.freeze(jit.script(copy.deepcopy(model).eval())).save(archive := folder / "model.pt")
    jit.build_kernels(archive, (torch.zeros(1, 48),), kernels := folder / "libcounted.a", threads=1)
    flags = [
        f"-I{PACKAGE}/include",
        f"-L{RUNTIME_FOLDER}",
        f"-Wl,-rpath,{RUNTIME_FOLDER}",
        "-lrushlight_runtime",
        "-ldl",
        "-lm",
    ]
    run("cc", "-O1", Path(__file__).with_name("count_calls.c"), kernels, *flags, "-o", program := folder / "count")
    x = torch.zeros(1, 48)
    with torch.no_grad():
        for step in range(110):
            x[0, step % 48] += 0.125
            expected = model(x)[0, 11].item()
    for way in ways:
        done = without_new_code(program, archive, way)
        *counts, last, obstacle = done.stdout.strip().split(" ", 4)
        assert not done.stderr
        assert way == "plain" or float(last) == pytest.approx(expected, abs=1e-5)
        yield [*map(int, counts)], obstacle


@pytest.mark.parametrize(
    "make", [lambda: nn.Sequential(nn.Linear(48, 64), nn.ELU(), nn.Linear(64, 12)), Policy, Filter]
)
def test_all_three_counts_are_zero(make, tmp_path):
    bound, plain, control = counts_for(make(), tmp_path, "bound", "plain", "control")
    assert bound == ([0, 0, 0], "warm")
    # The counting works.
    assert min(plain[0][:2]) > 0 and control[0] == [0, 0, 1]


def test_a_call_that_must_allocate_says_so(tmp_path):
    [(_, obstacle)] = counts_for(Sorting(), tmp_path, "bound")
    assert obstacle.startswith("sorts")
