"""export, ignore, unused and the helpers, ours and torch.jit's."""

import pytest
import torch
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
