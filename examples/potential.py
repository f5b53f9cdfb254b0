"""Saves a potential that calls two custom operators, for potential.cpp: python potential.py potential.pt

Here they are written in Python. potential_plugin.cpp has them in C++, for where there is no Python.
"""

import sys
from typing import Any

import torch
from torch import Tensor, nn

import rushlight as jit


@torch.library.custom_op("lab::neighbors", mutates_args=())
def neighbors(positions: Tensor, cutoff: float) -> Tensor:
    return (torch.cdist(positions, positions) < cutoff).triu(1).nonzero()


@torch.library.custom_op("lab::lennard_jones", mutates_args=())
def lennard_jones(distances: Tensor) -> Tensor:
    return 4 * (distances**-12 - distances**-6)


def lennard_jones_backward(ctx: Any, gradient: Tensor) -> Tensor:
    [distances] = ctx.saved_tensors
    return gradient * (24 * distances**-7 - 48 * distances**-13)


lennard_jones.register_autograd(
    lennard_jones_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)


class Potential(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.depth = nn.Parameter(torch.tensor(0.5, dtype=torch.float64))

    def forward(self, positions: Tensor, cutoff: float = 3.0) -> Tensor:
        pairs = neighbors(positions, cutoff)
        distances = (positions[pairs[:, 0]] - positions[pairs[:, 1]]).norm(dim=1)
        return self.depth * lennard_jones(distances).sum()


model = Potential().eval()
jit.script(model).save(sys.argv[1])

# The program in C++ has these atoms too, and prints the same.
atoms = torch.tensor([[0, 0, 0], [1.1, 0, 0], [0, 1.2, 0.3], [2.4, 1, 0]], dtype=torch.float64, requires_grad=True)
energy = model(atoms, cutoff=2.5)
print(f"energy {energy.item():.6f}")
for force in -torch.autograd.grad(energy, atoms)[0]:
    print("force", *(f"{number:.6f}" for number in force.tolist()))
