"""A seeded sample of the sweep in hard_values.py, which run as a script takes all of it."""

import random

import pytest
import torch
from hard_calls import FAMILIES
from hard_values import REGIMES, Oracle, judge, sweep, unexpected

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")

COMMON = ["std", "clamp", "logsumexp", "nn.functional.elu", "nn.functional.binary_cross_entropy_with_logits"]
LAYERS = ["long sum", "long cov", "long layer_norm", "attention with a mask", "saturated probabilities", "relu cell"]


@pytest.mark.parametrize(
    ("family", "name", "dtype"),
    [
        *[("database", name, torch.float32) for name in COMMON],
        *[("layers", name, torch.float32) for name in LAYERS],
        ("scalars", "a * b", torch.float16),
    ],
    ids=str,
)
def test_common_operators(family, name, dtype):
    count, faults = sweep(family, name, dtype, samples=1)
    assert count >= 5
    assert not unexpected(name, faults)


def test_a_sample_of_the_database():
    names = random.Random(0).sample(sorted(FAMILIES["database"]), 20)
    results = {name: sweep("database", name, samples=1) for name in names}
    assert sum(count > 0 for count, _ in results.values()) >= 10
    assert not [(name, fault) for name, (_, faults) in results.items() for fault in unexpected(name, faults)]


@pytest.mark.parametrize(
    ("function", "naive", "regime"),
    [
        (lambda x: x.var(), lambda x: ((x * x).mean() - x.mean() ** 2) * 100 / 99, "large mean"),
        (torch.expm1, lambda x: x.exp() - 1, "wide range"),
        (torch.relu, lambda x: x * (x > 0), "minus infinity"),
    ],
)
def test_the_judge_sees_a_naive_formula(function, naive, regime):
    oracle = Oracle(function, ((REGIMES[regime](torch.randn(100)),), {}))
    assert list(judge(naive, oracle, regime))
    assert not list(judge(function, oracle, regime))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "rows", [[[0, 1], [0, 1]], [[1, 2], [2, 4]], [[0, 2, 3], [0, 4, 1], [0, 0, 5]], [[1, 2], [3, 5]]]
)
def test_the_gradient_of_a_determinant(rows, create_graph):
    x = torch.tensor(rows, dtype=torch.float64, requires_grad=True)
    actual, expected = (torch.autograd.grad(f(x), x, create_graph=create_graph) for f in (jit.script(det), det))
    torch.testing.assert_close(actual, expected)


def det(x):
    return x.det()
