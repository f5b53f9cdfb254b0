"""A GPU agrees with eager PyTorch on random programs. RUSHLIGHT_TEST_SEEDS=first:last tries other ones."""

import ast
import os

import pytest
import torch
from gpu_support import from_gpu
from random_programs import Program, generate
from test_random_programs import observe

import rushlight as jit

SEEDS = range(*map(int, os.environ.get("RUSHLIGHT_TEST_SEEDS", "0:250").split(":")))
FACTORIES = {"torch.arange", "torch.tensor", "torch.zeros", "torch.ones", "torch.full", "torch.eye"}


def moved_to_gpu(program):
    tree = ast.parse(program.source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in FACTORIES:
            node.keywords.append(ast.keyword("device", ast.Constant("cuda")))
    return Program(ast.unparse(tree), [base.cuda() for base in program.bases], program.views)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    program = generate(seed)
    context = f"\n{program.source}{[(base.dtype, base.shape) for base in program.bases]} {program.views}"
    expected, expected_strides = observe(program.eager(), program)
    moved = moved_to_gpu(program)
    actual, strides = observe(jit.CompilationUnit(moved.source).program, moved)
    assert strides == expected_strides, context
    for got, want in zip(from_gpu(actual), expected, strict=True):
        single = want.dtype in (torch.float32, torch.float64)
        tolerance = {"rtol": 1e-4, "atol": 1e-4 * max(1, want.abs().max()) if want.numel() else 0} if single else {}
        torch.testing.assert_close(got, want, msg=lambda text: text + context, **tolerance)
