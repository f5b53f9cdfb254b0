"""export, ignore, unused and the helpers, ours and torch.jit's."""

from typing import Optional

import pytest
import torch
from support import check
from torch import nn

import rushlight as jit


@pytest.mark.parametrize("marks", [jit, torch.jit])
def test_marked_methods(marks):
    class Marked(nn.Module):
        @marks.ignore
        def in_python(self, x):
            return marks.is_scripting(), x.numpy().sum().item()

        @marks.unused
        def left_out(self, x):
            return x

        @marks.export
        def extra(self):
            return marks.is_scripting(), marks.annotate(list[int], [])

        def forward(self, x, rare=False):
            return self.left_out(x) if rare else self.in_python(x + 1)

    scripted = jit.script(Marked().eval())
    for compiled in (scripted, jit.freeze(scripted)):
        assert compiled(torch.ones(2)) == (False, 4)
        assert compiled.extra() == (True, [])
        with pytest.raises(jit.Error, match=r"(?s)left_out is marked as unused.*self.left_out\(x\)"):
            compiled(torch.ones(2), True)


@pytest.mark.parametrize("marks", [jit, torch.jit])
def test_fork_and_wait(marks):
    def powers(x):
        futures = [marks.fork(torch.pow, x, exponent=n) for n in (2, 3)]
        return marks.wait(futures[0]) + futures[1].wait()

    x = torch.tensor(2)
    assert jit.script(powers)(x) == powers(x) == 12


Rows = list[tuple[int, float]]


@pytest.mark.parametrize("marks", [jit, torch.jit])
def test_isinstance_looks_inside_containers(marks):
    def kinds(value):
        return (
            marks.isinstance(value, list[int]),
            marks.isinstance(value, dict[str, torch.Tensor]),
            marks.isinstance(value, Optional[int]),  # noqa: UP045
            marks.isinstance(value, tuple[int, str]),
            marks.isinstance(value, Rows),
            marks.isinstance(value, (str, list[str])),
        )

    values = [[1], {"a": torch.ones(1)}, None, (1, "a"), [(1, 2.0)], ["a"]]
    for place, value in enumerate(values):
        assert jit.script(kinds)(value) == kinds(value) == tuple(i == place for i in range(len(values)))


@jit.interface
class Stage(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pass


def test_interfaces_finals_and_overloads():
    class Pipeline(nn.Module):
        stage: Stage
        repeats: jit.Final[int]

        def __init__(self):
            super().__init__()
            self.stage = nn.Tanh()
            self.repeats = 2

        @jit._overload_method
        def widen(self, x: int) -> int: ...

        def widen(self, x):  # noqa: F811
            return x * self.repeats

        @property
        @torch.jit.unused
        def left_out(self):
            return self.stage.numpy()

        @torch.no_grad()
        def forward(self, x):
            torch._C._log_api_usage_once("pipeline")
            with torch.autograd.profiler.record_function("stage"):
                return self.widen(self.stage.forward(x)), self.widen(3), torch.is_grad_enabled()

    check(Pipeline(), torch.randn(3))
