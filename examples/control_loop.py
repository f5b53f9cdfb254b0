"""Saves a robot's policy, with random weights, for control_loop.c: python control_loop.py policy.pt"""

import sys

import torch
from torch import Tensor, nn

import rushlight as jit


class Policy(nn.Module):
    """From 48 readings to the torques of 12 joints. It remembers what it has seen."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(48, 256), nn.ELU(), nn.Linear(256, 128), nn.ELU())
        self.memory, self.head = nn.GRUCell(128, 64), nn.Linear(64, 12)
        self.state = torch.zeros(1, 64)

    def forward(self, readings: Tensor) -> Tensor:
        self.state = self.memory(self.encoder(readings), self.state)
        return self.head(self.state).tanh()


if __name__ == "__main__":
    torch.manual_seed(0)
    jit.freeze(jit.script(Policy().eval())).save(sys.argv[1])
