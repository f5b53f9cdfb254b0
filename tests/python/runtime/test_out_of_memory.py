"""Running out of memory is an exception that names the line, and leaves the module usable."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn

import rushlight as jit

HUGE = 2**46


class Greedy(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("written", torch.zeros(3))
        self.before = torch.zeros(3)
        self.after = torch.zeros(3)

    def forward(self, size: int):
        self.written += 1
        self.before = self.before + 1
        large = torch.ones(size).cumsum(0)
        self.after = self.after + 1
        return large


@pytest.mark.parametrize("optimize", [True, False])
def test_what_came_before_is_done_and_what_came_after_is_not(optimize):
    module = jit.script(Greedy(), optimize=optimize)
    for _ in range(4):
        module(5)
    with pytest.raises(MemoryError, match=r"(?s)could not allocate.*large = torch\.ones"):
        module(HUGE)
    assert (module.written[0], module.before[0], module.after[0]) == (5, 5, 4)
    assert module(3).tolist() == [1, 2, 3]


def test_a_script_catches_it_as_eager_code_does():
    def cautious(x, size: int):
        doubled = x * 2
        result = x
        try:
            tripled = x * 3
            result = torch.ones(size).cumsum(0)
        except RuntimeError:
            return result + doubled + tripled
        return result

    x = torch.arange(3.0)
    assert jit.script(cautious)(x, HUGE).tolist() == cautious(x, HUGE).tolist() == [0, 6, 12]


def test_an_earlier_check_goes_first():
    def both(x, index, size: int):
        return x[index], torch.ones(size).cumsum(0)

    with pytest.raises(IndexError):
        jit.script(both)(torch.ones(3), torch.tensor([7]), HUGE)


@pytest.mark.parametrize("expression", ["[0] * n", "'ab' * n", "list(range(n))", "'a'.ljust(n)", "sorted(range(n))"])
def test_containers_and_text(expression):
    unit = jit.CompilationUnit(
        f"def f(n):\n    return {expression}\n"
        "def g(n):\n    try:\n        return f(n)\n    except MemoryError:\n        return -1\n"
    )
    with pytest.raises(MemoryError, match="line 2"):
        unit.f(HUGE)
    assert unit.g(HUGE) == -1


LIMITED = """
import resource, sys
import numpy as np, rushlight

unit = rushlight.CompilationUnit('''
def product(x):
    return (x @ x).softmax(-1)
def tensors(x):
    kept = []
    while True:
        kept.append(x.repeat(64, 1) + len(kept))
def lists(x):
    kept = []
    while True:
        kept.append([str(len(kept))] * 1000)
def text(x):
    text = "a"
    while text:
        text += text
''')
x = np.ones((256, 256), "f4")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (int(sys.argv[1]) << 20), resource.RLIM_INFINITY))
for name in ("product", "tensors", "lists", "text", "product"):
    try:
        assert np.allclose(getattr(unit, name)(x), 1 / 256)
        print("done")
    except MemoryError:
        print("refused")
resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
assert np.allclose(unit.product(x), 1 / 256)
"""


@pytest.mark.parametrize("spare_mib", [2, 12, 40, 90, 600])
def test_under_a_limit_on_the_address_space(spare_mib, tmp_path):
    environment = {**os.environ, "RUSHLIGHT_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "4"}
    command = [sys.executable, "-c", LIMITED, str(spare_mib)]
    first, *endless, last = subprocess.check_output(command, env=environment, text=True, timeout=60).split()
    assert endless == ["refused"] * 3
    assert spare_mib < 600 or first == last == "done"


ROOM_FOR_STACKS = """
import contextlib, resource, sys
import numpy as np, rushlight

unit = rushlight.CompilationUnit("def f(x):\\n    return (x @ x).softmax(-1)")
x = np.ones((256, 256), "f4")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
stacks = 3 * max(resource.getrlimit(resource.RLIMIT_STACK)[0], 2 << 20)
resource.setrlimit(resource.RLIMIT_AS, (used + stacks + (int(sys.argv[1]) << 10), resource.RLIM_INFINITY))
with contextlib.suppress(MemoryError):
    assert np.allclose(unit.f(x), 1 / 256)
"""


def test_threads_that_would_have_room_for_their_stacks_alone():
    environment = {**os.environ, "OMP_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1"}
    for spare_kib in range(0, 640, 24):
        command = [sys.executable, "-c", ROOM_FOR_STACKS, str(spare_kib)]
        assert subprocess.run(command, env=environment, timeout=60, check=False).returncode == 0, spare_kib
