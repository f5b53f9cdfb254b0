"""The lesser names of torch.jit, and what tools ask of a compiled function."""

import inspect
import os
import subprocess
import sys
import warnings

import pytest
import torch
from reloading import load_here
from torch import nn

import rushlight as jit


def halve(x):
    return x / 2


def test_a_compilation_unit_sees_its_caller():
    offset = 1  # noqa: F841 - the string reads it
    unit = jit.CompilationUnit(lang="def f(x):\n    return halve(x) + offset\n")
    assert unit.find_function("f")(8) == 5 and unit.find_function("g") is None


def test_signatures():
    class Net(nn.Module):
        def forward(self, x, gain: float = 2.0):
            """Scales it."""
            return x * gain

    scripted = jit.script(Net())
    assert inspect.signature(scripted.forward) == inspect.signature(Net().forward)
    assert inspect.getdoc(scripted.forward) == "Scales it."
    assert str(inspect.signature(load_here(scripted.save_to_buffer()).forward)) == "(x, gain=2.0)"


def test_a_warning_has_its_category_and_its_line():
    def complain(level):
        warnings.warn("careful", FutureWarning, stacklevel=level)

    def outer(level):
        complain(level)

    for level in (1, 2):
        with pytest.warns(FutureWarning, match="careful") as caught:
            outer(level), jit.script(outer)(level)
        assert len({(warning.filename, warning.lineno) for warning in caught}) == 1 and len(caught) == 2


def test_record_function_reaches_the_profiler():
    @jit.script
    def labelled(x):
        with torch.autograd.profiler.record_function("my block"):
            return x + 1

    for _ in range(5):
        labelled(torch.ones(1))
    with torch.autograd.profiler.profile() as profile:
        labelled(torch.ones(1))
    assert "my block" in [event.name for event in profile.function_events]


def test_pytorch_jit_0_turns_compiling_off():
    program = "import rushlight as jit\ndef f(x): return x\nprint(jit.script(f) is f, jit.trace(f, 1) is f)"
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTORCH_JIT": "0"})
    assert printed == b"True True\n"


@pytest.mark.parametrize("verify", [False, True])
def test_record_trace_has_the_effects_of_one_call(verify):
    norm, x = nn.BatchNorm1d(2), torch.randn(3, 2)
    graph, result = jit.record_trace(norm, x, verify=verify)
    assert "aten::batch_norm" in str(graph) and norm.num_batches_tracked == 1 and "forward" not in vars(norm)
    torch.testing.assert_close(result, nn.BatchNorm1d(2)(x))


def test_compile_scripts_a_call_with_an_object():
    class Cache:
        def __init__(self):
            self.rows = []

    @jit.compile
    def step(x, cache):
        cache.rows.append(x * 2)
        return torch.stack(cache.rows).sum()

    cache = Cache()
    assert [step(torch.ones(2), cache).item() for _ in range(3)] == [4, 8, 12]


def test_a_trace_returns_a_dict_whose_keys_are_tensors():
    a, b = torch.zeros(2), torch.ones(2)
    traced = jit.trace(lambda x, y: {x: y, y: x}, (a, b))
    torch.testing.assert_close(list(traced(a, b).values()), [b, a])
