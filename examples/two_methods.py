"""Traces two methods of one module, and saves it for two_methods.cpp and from_c.c: python two_methods.py model.pt"""

import sys

import torch
from torch import Tensor, nn

import rushlight as jit


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))
        self.decoder = nn.Linear(2, 4)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)

    def decode(self, code: Tensor) -> Tensor:
        return self.decoder(code).tanh()


torch.manual_seed(0)
model = Autoencoder().eval()
traced = jit.trace_module(model, {"encode": torch.randn(1, 4), "decode": torch.randn(1, 2)})
traced.save(sys.argv[1])

# The programs in C++ and C use this batch too, and print the same.
code = model.encode(torch.arange(8.0).reshape(2, 4))
for name, result in (("encode", code), ("decode", model.decode(code))):
    print(name, *(f"{number:.6f}" for number in result.flatten().tolist()))
