"""Resident memory through a million chunks of audio, 10,000 shapes, and 2,000 rounds of loading and dropping."""

import itertools
import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import rushlight

from .processes import in_fresh_process, scratch_folder

Step = Callable[[int], object]
FRACTIONS = (0.01, 0.1, 0.25, 0.5, 0.75, 1.0)
FUNCTIONS = ("sin", "cos", "tanh", "sigmoid", "abs", "neg", "erf")


class Head(nn.Module):
    """It points back at its owner, so that counting references cannot free the two."""

    def __init__(self, owner: "Owner") -> None:
        super().__init__()
        self.owners = [owner]
        self.linear = nn.Linear(256, 256)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.linear(x) * self.owners[0].gain
        return result


class Owner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gain = 2.0
        self.head = Head(self)

    def forward(self, x: Tensor) -> Tensor:
        try:
            return torch.relu(self.head(x))
        except IndexError:
            return x


def chunks(options: Namespace, _: Path) -> Step:
    model = rushlight.load(options.silero / "silero_vad.jit")
    audio = np.random.default_rng(0).normal(0, 0.1, (64, 1, 512)).astype(np.float32)
    return lambda index: model(audio[index % len(audio)], 16000)


def shapes(_: Namespace, __: Path) -> Step:
    model = rushlight.freeze(rushlight.script(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()))

    def step(index: int) -> None:
        # In an order that mixes large and small, so that the inputs' own size stays level.
        batch, length = divmod(index * 7919 % 10_000, 200)
        x = torch.randn(batch + 1, length + 1, 32)
        for _ in range(3):
            model(x)

    return step


def loads(_: Namespace, folder: Path) -> Step:
    portable = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
    rushlight.script(portable).save(folder / "portable.pt")
    rushlight.script(Owner()).save(folder / "extended.pt")
    chains = itertools.product(FUNCTIONS, repeat=4)
    x = torch.randn(128, 256)

    def step(_: int) -> None:
        # Each round also makes a kernel that no earlier one did.
        unit = rushlight.CompilationUnit(f"def f(x):\n    return x.{'().'.join(next(chains))}()\n")
        for model in (rushlight.load(folder / "portable.pt"), rushlight.load(folder / "extended.pt"), unit.f):
            for _ in range(3):
                model(x)

    return step


RUNS = {"chunks": (chunks, 1_000_000), "shapes": (shapes, 10_000), "loads": (loads, 2000)}


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def follow(name: str, options: Namespace, folder: Path) -> dict[int, float]:
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    prepare, count = RUNS[name]
    step = prepare(options, folder)
    marks = {round(fraction * count) for fraction in FRACTIONS}
    readings = {}
    for index in range(count):
        step(index)
        if index + 1 in marks:
            readings[index + 1] = resident_mib()
    return readings


def measure(options: Namespace) -> dict[str, dict[int, float]]:
    table = {}
    for name in [options.only] if options.only else RUNS:
        if name == "chunks" and not options.silero:
            print("chunks is skipped, since it needs --silero")
            continue
        with scratch_folder() as folder:
            table[name] = in_fresh_process(follow, name, options, folder)
        print(f"{name}, MiB after", "; ".join(f"{done:,}: {mib:.1f}" for done, mib in table[name].items()), flush=True)
    return table
