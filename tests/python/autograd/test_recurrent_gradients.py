"""An LSTM's derivative is taken for a whole sequence at once."""

import pytest
import torch
from support import assert_same
from torch import nn

import rushlight as jit


def of_everything(output, hidden, memory):
    return output.sin().sum() + hidden.square().sum() + memory.cos().sum()


@pytest.mark.parametrize("loss", [of_everything, lambda output, hidden, memory: memory[-1].square().sum()])
@pytest.mark.parametrize("steps", [1, 6])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True}, {"bias": False}, {"proj_size": 3}], ids=str
)
def test_first_and_second_derivatives(options, steps, loss):
    def derivatives(layer, x, hidden, memory):
        inputs = [x, hidden, memory, *layer.parameters()]
        output, state = layer(x, (hidden, memory))
        total = loss(output, *state)
        first = torch.autograd.grad(total, inputs, retain_graph=True, materialize_grads=True)
        again = torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)
        penalty = sum(slope.square().sum() for slope in again)
        return first, torch.autograd.grad(penalty, inputs, materialize_grads=True)

    layer = nn.LSTM(4, 5, **options).double()
    x = torch.randn(steps, 2, 4, dtype=torch.float64, requires_grad=True)
    state = [part.detach().requires_grad_() for part in layer(x)[1]]
    expected = derivatives(layer, x, *state)
    assert_same(jit.script(derivatives)(layer, x, *state), expected, strides=False)
    assert_same(derivatives(jit.script(layer), x, *state), expected, strides=False)
