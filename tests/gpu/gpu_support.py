"""Compares compiled code on a GPU with eager PyTorch on the CPU."""

import contextlib
import copy

import pytest
import simulator
import torch
from support import assert_same
from torch.utils._pytree import tree_leaves, tree_map_only

import rushlight as jit

needs_simulator = pytest.mark.skipif(not simulator.is_running(), reason="it asks the simulator")
_COUNTS = [
    "launches",
    "kernels",
    "products",
    "convolutions",
    "attentions",
    "waits",
    "uploads",
    "graphs",
    "vector_accesses",
]


def on(device, tree):
    """Each tensor becomes a new leaf."""
    return tree_map_only(torch.Tensor, lambda x: x.detach().to(device, copy=True).requires_grad_(x.requires_grad), tree)


def from_gpu(tree):
    assert all(leaf.is_cuda for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor))
    return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), tree)


def check(function, *args, strides=True):
    """The same results and arguments afterwards, as it is interpreted, recorded and replayed."""
    on_cpu = on("cpu", args)
    expected = tree_map_only(torch.Tensor, torch.Tensor.detach, (copy.deepcopy(function)(*on_cpu), on_cpu))
    compiled = jit.script(copy.deepcopy(function).cuda() if isinstance(function, torch.nn.Module) else function)
    for _ in range(3):
        on_gpu = on("cuda", args)
        assert_same(from_gpu((compiled(*on_gpu), on_gpu)), expected, strides)


@contextlib.contextmanager
def counting():
    """Gives a dict, which afterwards has what the simulator did meanwhile. `launches` are the host's."""
    counts = {name: -simulator.number(name).value for name in _COUNTS}
    yield counts
    counts.update({name: counts[name] + simulator.number(name).value for name in _COUNTS})


def warm_counts(call):
    for _ in range(6):
        call()
    with counting() as counts:
        call()
    return counts
