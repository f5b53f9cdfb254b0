"""Warm calls on an NVIDIA GPU, beside PyTorch's own engines, with its default precision."""

import dataclasses
import functools
import multiprocessing
import statistics
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import nn

from .engines import Run, bind_training, eager, jit_api
from .models import train_step
from .workloads import Case, Workload

NAMES = ["pointwise", "policy", "lstm", "train_step", "graph_attention", "minilm", "resnet50", "unet"]
OURS = "rushlight"
# So that its arrays are larger than a GPU's cache.
POINTWISE_BATCH = 64
TOLERANCE = 2e-2  # of the largest value, with TF32 convolutions
WARM_UP_CALLS = 10
SECONDS_TO_START = 150


def inductor(mode: str, work: Workload) -> Run:
    if work.capture == "train":
        return bind_training(torch.compile(train_step, mode=mode), work)
    return torch.compile(work.program, mode=mode)


ENGINES: dict[str, Callable[[Workload], Run]] = {
    "eager": eager,
    OURS: functools.partial(jit_api, OURS, "freeze"),
    "torch.jit": functools.partial(jit_api, "torch.jit", "freeze"),
    "torch.compile": functools.partial(inductor, "default"),
    "reduce-overhead": functools.partial(inductor, "reduce-overhead"),
}


def build(name: str, batch: int = 1) -> Workload:
    """On the GPU, with the same inputs in each call."""
    work = Case(name, torch.get_num_threads(), batch).build()
    inputs = tuple(x.cuda() for x in work.inputs(0))
    program = work.program.cuda() if isinstance(work.program, nn.Module) else work.program
    return dataclasses.replace(work, program=program, inputs=lambda _: inputs)


def seconds_per_call(call: Callable[[], Any], seconds: float) -> float:
    """Calls follow each other with no wait, as in a loop over batches. The time ends when the GPU has finished."""
    torch.cuda.synchronize()
    start, count = time.perf_counter(), 0
    while count == 0 or time.perf_counter() - start < seconds:
        call()
        count += 1
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def serve(pipe: Connection, name: str, engine: str) -> None:
    """Sends its first result, or why it has none, and then a time whenever it is asked."""
    warnings.simplefilter("ignore")
    try:
        work = build(name, POINTWISE_BATCH if name == "pointwise" else 1)
        x, *_ = inputs = work.inputs(0)
        call = (
            functools.partial(x.clone().copy_, x)
            if engine == "copy"
            else functools.partial(ENGINES[engine](work), *inputs)
        )
        first = call().detach().flatten()[: 1 << 20].cpu().numpy()
        for _ in range(WARM_UP_CALLS):
            call()
        pipe.send(first)
        while seconds := pipe.recv():
            pipe.send(seconds_per_call(call, seconds))
    except Exception as error:
        pipe.send(" ".join(f"{type(error).__name__}: {error}".split())[:200])


def contest(name: str, engines: list[str], rounds: int, seconds: float) -> dict[str, float | str]:
    """Each engine gets ready in a process of its own, side by side. Then they take turns on the GPU."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    for engine in dict.fromkeys(["eager", *engines, *["copy"] * (name == "pointwise")]):
        pipes[engine], theirs = context.Pipe()
        processes.append(context.Process(target=serve, args=(theirs, name, engine)))
        processes[-1].start()
        theirs.close()
    deadline = time.monotonic() + SECONDS_TO_START

    def answer(engine: str, patience: float) -> Any:
        try:
            return pipes[engine].recv() if pipes[engine].poll(max(patience, 0)) else "it took too long"
        except EOFError:
            return "it crashed"

    firsts = {engine: answer(engine, deadline - time.monotonic()) for engine in pipes}
    failures = {engine: first for engine, first in firsts.items() if isinstance(first, str)}
    for engine in [] if "eager" in failures else firsts.keys() - failures.keys() - {"copy"}:
        error = abs(firsts[engine] - firsts["eager"]).max() / abs(firsts["eager"]).max()
        if not error <= TOLERANCE:
            failures[engine] = f"it is off by {error:.0e}"
    times: dict[str, list[float]] = {engine: [] for engine in pipes}
    for engine in [*pipes] * rounds:
        if engine not in failures:
            pipes[engine].send(seconds)
            if isinstance(taken := answer(engine, SECONDS_TO_START), str):
                failures[engine] = taken
            times[engine].append(taken)
    for process in processes:
        process.kill()
    return {engine: failures.get(engine) or statistics.median(times[engine]) for engine in pipes}


def describe(name: str, row: dict[str, float | str]) -> str:
    """Our time, and how many times as fast that is as each peer."""
    times = {engine: value for engine, value in row.items() if isinstance(value, float)}
    cells = [f"{engine}: {value}" for engine, value in row.items() if engine not in times]
    if ours := times.pop(OURS, None):
        # A copy moves two arrays where pointwise moves three.
        share = [f"{1.5 * times.pop('copy') / ours:.0%} of a copy's bandwidth"] if "copy" in times else []
        cells = [
            f"{ours * 1000:8.3f} ms",
            *(f"{taken / ours:.2f}x {peer}" for peer, taken in times.items()),
            *share,
            *cells,
        ]
    return f"{name:16}" + "   ".join(cells)


def measure(options: Namespace) -> dict[str, dict[str, float | str]]:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    table = {}
    for name in options.names or NAMES:
        table[name] = contest(name, options.engines, options.rounds, options.seconds)
        print(describe(name, table[name]), flush=True)
    return table
