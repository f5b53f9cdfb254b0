"""Names and enums are freed with their last holder, and a lack of memory loses no state."""

import enum
import gc
import io
import subprocess
import sys
import weakref

import numpy as np
import pytest
from torch import nn

import rushlight as jit

HEAD = """
import gc, sys
import numpy as np, rushlight as jit

def resident_mib():
    return int(next(line for line in open("/proc/self/status") if line.startswith("VmRSS")).split()[1]) / 1024
"""


def numbers_printed_by(tmp_path, code):
    path = tmp_path / "child.py"
    path.write_text(HEAD + code)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.split()]


def test_names_that_come_from_data_are_freed(tmp_path):
    code = """
class Bag:
    pass

def look(bag, x, **named):
    for name in named:
        assert not hasattr(bag, name) and not hasattr(x, name) and getattr("text", name + "_", None) is None
        setattr(bag, name, 1)
        delattr(bag, name)
    return list(named)

compiled = jit.script(look)
def serve(first):
    for i in range(first, first + 1000):
        name = f"n{i:010000}"
        assert compiled(Bag(), np.ones(1), **{name: 1}) == [name]
    gc.collect()
    return resident_mib()

before = serve(0)
print(serve(1000) - before)
"""
    assert numbers_printed_by(tmp_path, code)[0] < 4


class Choosing(nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.mode = mode

    def forward(self, x):
        return x if self.mode.is_fast() else None


@pytest.mark.filterwarnings("ignore:.*only Rushlight")
@pytest.mark.parametrize(("base", "value"), [(int, 1), (str, "fast")])
def test_an_enum_that_mixes_in_a_type_is_freed(base, value):
    def use():
        class Mode(base, enum.Enum):
            FAST = value

            def is_fast(self):
                return self.name == "FAST"

        assert jit.script(lambda mode: (mode * 2, mode))(Mode.FAST) == (value * 2, Mode.FAST)
        module = jit.script(Choosing(Mode.FAST).eval())
        for each in (module, jit.freeze(module), jit.load(io.BytesIO(module.save_to_buffer()))):
            assert each(np.ones(1)) is not None
        return weakref.ref(Mode)

    held = use()
    gc.collect()
    gc.collect()
    assert held() is None


def test_running_out_of_memory_leaves_a_modules_state_whole(tmp_path):
    (tmp_path / "state.py").write_text("""
import torch

class State(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.h = torch.ones(4)
        self.history = [torch.ones(1)]

    def forward(self, n: int, m: int):
        self.h = self.h.sum() + torch.ones(n)
        self.history.append(self.history[-1] + torch.ones(m).cumsum(0).flip(0).cumsum(0)[:1])
        return self.h[0] + self.history[-1]
""")
    code = """
import io, resource, state

def size():
    return int(next(line for line in open("/proc/self/status") if line.startswith("VmSize")).split()[1]) << 10

for convert in (lambda m: m, jit.freeze, lambda m: jit.load(io.BytesIO(m.save_to_buffer()))):
    model = convert(jit.script(state.State().eval()))
    model(4, 1)
    old = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size() + (300 << 20), old[1]))
    for arguments in ((200 << 20, 1), (4, 200 << 20)):
        try:
            model(*arguments)
        except MemoryError:
            print(0)
    resource.setrlimit(resource.RLIMIT_AS, old)
    print(model(4, 1).item())
"""
    assert numbers_printed_by(tmp_path, code) == [0, 0, 85 + 3] * 3
