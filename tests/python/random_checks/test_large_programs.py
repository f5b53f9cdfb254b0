"""Random models with large tensors agree with eager PyTorch in float64, on every target and count of threads.

RUSHLIGHT_TEST_SEEDS=first:last tries other ones.
"""

import copy
import os
import random
import runpy

import pytest
import torch
from large_programs import PREAMBLE, generate

import rushlight as jit

SEEDS = range(*map(int, os.environ.get("RUSHLIGHT_TEST_SEEDS", "0:45").split(":")))


@pytest.fixture(autouse=True)
def _same_threads_afterwards():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def observe(module, model, dtype):
    """The results, the arguments afterwards, and any gradients."""
    inputs = [x.to(dtype, copy=True).requires_grad_(model.has_gradients) for x in model.inputs]
    with torch.set_grad_enabled(model.has_gradients):
        results = module(*inputs)
    if not model.has_gradients:
        return results + inputs
    seeds = [torch.arange(result.numel()).remainder(7).sub(2.5).view(result.shape).to(dtype) for result in results]
    leaves = [*inputs, *module.parameters()]
    return results + list(torch.autograd.grad(results, leaves, seeds, materialize_grads=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_large_program(seed, tmp_path, monkeypatch):
    model, dice = generate(seed), random.Random(~seed)
    path = tmp_path / "model.py"
    path.write_text(PREAMBLE + model.source)
    eager = runpy.run_path(str(path))["Model"]().eval()
    for name, weight in model.weights.items():
        eager.register_parameter(name, torch.nn.Parameter(weight))
    exact = observe(copy.deepcopy(eager).double(), model, torch.float64)
    rounded = observe(eager, model, torch.float32)

    target, threads = dice.choice(["avx2", "avx512", "neon"]), dice.randint(1, 3)
    freezes = not model.has_gradients and dice.random() < 0.7
    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    torch.set_num_threads(threads)
    compiled = jit.freeze(jit.script(eager)) if freezes else jit.script(eager)
    context = f"{target=} {threads=} {freezes=} {[(x.shape, x.stride()) for x in model.inputs]}\n{model.source}"
    context += str({name: tuple(weight.shape) for name, weight in model.weights.items()})
    # The last call is replayed, where it can be.
    for _ in range(1 if model.has_gradients else 3):
        for index, (got, want, near) in enumerate(
            zip(observe(compiled, model, torch.float32), exact, rounded, strict=True)
        ):
            assert got.shape == want.shape, context
            allowed = 1e-4 * max(1, want.abs().max()) + 20 * (near - want).abs().max()
            assert (got - want).abs().max() <= allowed, f"value {index}: {context}"
