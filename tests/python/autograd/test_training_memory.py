"""What training holds in memory. Each figure comes from a process of its own."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
import torch
from torch import nn
import rushlight as jit

def step(optimizer, model, x):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

def kilobytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field))

way, rows, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
model = nn.Sequential(*(layer for _ in range(10) for layer in (nn.Linear(16, 16), nn.Tanh())))
optimizer = torch.optim.Adam(model.parameters())
x = torch.randn(rows, 16)
run = jit.script(step) if way == "step" else step
model = jit.script(model) if way == "module" else model
start = kilobytes("VmRSS")
for number in range(steps):
    run(optimizer, model, x)
    if number == steps // 10:
        warm = kilobytes("VmRSS")
print(kilobytes("VmHWM") - start, kilobytes("VmRSS") - warm)
"""


@pytest.fixture(scope="module")
def measure(tmp_path_factory):
    program = tmp_path_factory.mktemp("memory") / "train.py"
    program.write_text(PROGRAM)

    def peak_and_growth(*arguments):
        return [int(word) for word in subprocess.check_output([sys.executable, program, *map(str, arguments)]).split()]

    return peak_and_growth


def test_peak_is_no_higher_than_eager(measure):
    step, module, eager = (measure(way, 1 << 18, 2)[0] for way in ("step", "module", "eager"))
    assert max(step, module) <= eager


def test_memory_is_flat_over_a_thousand_steps(measure):
    assert measure("step", 64, 1000)[1] < 512
