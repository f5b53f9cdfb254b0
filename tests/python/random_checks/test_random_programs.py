"""Kernels, the plain evaluator and eager PyTorch agree on random programs.

RUSHLIGHT_TEST_SEEDS=first:last tries other ones.
"""

import os

import pytest
import torch
from random_programs import generate
from support import strides_that_matter, with_kernels

import rushlight as jit

SEEDS = range(*map(int, os.environ.get("RUSHLIGHT_TEST_SEEDS", "0:600").split(":")))


def observe(function, program):
    """The results and the arguments' memory, after the call and again after a write to each result."""
    arguments, memory = program.arguments()
    results = function(*arguments)
    seen = [tensor.clone() for tensor in results + memory]
    for number, result in enumerate(results):
        result.fill_(number % 2)
    return seen + results + memory, [strides_that_matter(result) for result in results]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    program = generate(seed)
    context = f"\n{program.source}{[(base.dtype, base.shape) for base in program.bases]} {program.views}"
    eager = observe(program.eager(), program)
    plain = observe(jit.CompilationUnit(program.source, optimize=False).program, program)
    fused = observe(with_kernels(jit.CompilationUnit(program.source).program), program)
    for name, actual, expected in (("evaluator", plain, eager), ("kernels", fused, plain), ("kernels", fused, eager)):
        assert actual[1] == expected[1], f"{name}: strides{context}"
        for got, want in zip(actual[0], expected[0], strict=True):
            single = want.dtype in (torch.float32, torch.float64)
            tolerance = {"rtol": 1e-4, "atol": 1e-4 * max(1, want.abs().max()) if want.numel() else 0} if single else {}
            torch.testing.assert_close(got, want, msg=lambda text: f"{name}: {text}{context}", **tolerance)  # noqa: B023
