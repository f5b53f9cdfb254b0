"""Wraps a function in a module, since only modules freeze."""

from torch import nn

import rushlight as jit


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def frozen(function):
    return jit.freeze(jit.script(Calls(function).eval()))
