"""Each family of operators beside eager: three sizes, float32 and float64, forwards and backwards. Slowest first."""

import itertools
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import rushlight as jit

from .operator_cases import CASES, SIDES, Sizes

LEAST_SECONDS = 50e-6  # below this in eager, a call's own cost is all that shows
LEAST_LEAD = 0.8


def with_backward(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any) -> Any:
        results = [x for x in tree_leaves(function(*arguments)) if x.requires_grad]
        inputs = [x for x in arguments if x.requires_grad]
        return torch.autograd.grad(results, inputs, [x.detach() for x in results], allow_unused=True)

    return run


def seconds_of(functions: list[Callable[..., Any]], arguments: tuple[Any, ...], seconds: float) -> list[float]:
    """The functions take turns, and each gets the least of its rounds' medians."""
    medians: list[list[float]] = [[] for _ in functions]
    for _ in range(3):
        for function, rounds in zip(functions, medians, strict=True):
            laps: list[float] = []
            while len(laps) < 2 or sum(laps) < seconds:
                start = time.perf_counter()
                function(*arguments)
                laps.append(time.perf_counter() - start)
            rounds.append(statistics.median(laps))
    return [min(rounds) for rounds in medians]


def measure(options: Namespace) -> list[dict[str, Any]]:
    torch.set_num_threads(options.threads)
    rows: list[dict[str, Any]] = []
    for name, size, dtype in itertools.product(options.families or CASES, options.sizes, options.dtypes):
        function, make = CASES[name]
        torch.manual_seed(0)
        arguments = make(Sizes(SIDES[size], getattr(torch, dtype)))
        functions = [function, jit.script(function)]
        for direction in ("forwards", "backwards"):
            if direction == "backwards":
                arguments = tuple(x.detach().requires_grad_(x.is_floating_point()) for x in arguments)
                if not any(x.requires_grad for x in tree_leaves(function(*arguments))):
                    continue
                functions = [with_backward(each) for each in functions]
            eager, ours = seconds_of(functions, arguments, options.seconds)
            rows.append({"case": f"{name} {size} {dtype} {direction}", "eager_s": eager, "lead": eager / ours})
    rows.sort(key=lambda row: row["lead"])
    counted = [row for row in rows if row["eager_s"] > LEAST_SECONDS]
    for row in counted:
        print(f"{row['case']:52} lead {row['lead']:6.2f}   eager {row['eager_s'] * 1e3:9.3f} ms")
    slow = sum(row["lead"] < LEAST_LEAD for row in counted)
    middle = statistics.median(row["lead"] for row in counted) if counted else 0
    print(f"{len(counted)} take over 50 µs in eager. Median lead: {middle:.2f}. {slow} are below {LEAST_LEAD}.")
    return rows
