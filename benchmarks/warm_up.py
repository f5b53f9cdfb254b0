"""From `script` to ResNet-50's fourth result, and from the command's start to Silero's first."""

import importlib
import statistics
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from .engines import ENGINES
from .processes import cost_of_running, in_fresh_process, scratch_folder
from .workloads import Case

FIRST_CALLS = 4
LATER_CALLS = 20
COMMAND_RUNS = 21


def time_first_calls(case: Case, engine: str) -> dict[str, float]:
    importlib.import_module(engine)
    work = case.build()
    inputs = [work.inputs(i) for i in range(FIRST_CALLS + LATER_CALLS)]
    start = time.perf_counter()
    run = ENGINES[engine](work)
    marks = [time.perf_counter() - start]
    for arguments in inputs:
        run(*arguments)
        marks.append(time.perf_counter() - start)
    later_ms = 1e3 * np.diff(marks[FIRST_CALLS:])
    return {
        "frozen_s": marks[0],
        "first_s": marks[1],
        "fourth_s": marks[FIRST_CALLS],
        "later_median_ms": float(np.median(later_ms)),
        "later_worst_ms": float(later_ms.max()),
    }


def measure_resnet(threads: int, rounds: int) -> dict[str, dict[str, float]]:
    engines = {"rushlight, empty cache": "rushlight", "rushlight, warm cache": "rushlight", "torch.jit": "torch.jit"}
    runs: dict[str, list[dict[str, float]]] = {title: [] for title in engines}
    for _ in range(rounds):
        with scratch_folder():
            for title, engine in engines.items():
                runs[title].append(in_fresh_process(time_first_calls, Case("resnet50", threads), engine))
    table = {}
    print("resnet50, from script")
    for title, rows in runs.items():
        row = table[title] = {key: statistics.median(each[key] for each in rows) for key in rows[0]}
        print(
            f"  {title:23} frozen {row['frozen_s']:.2f} s   first result {row['first_s']:.2f} s   "
            f"fourth {row['fourth_s']:.2f} s   later calls {row['later_median_ms']:.1f} ms, "
            f"at worst {row['later_worst_ms']:.1f} ms"
        )
    return table


def measure_silero(silero: Path, threads: int) -> dict[str, float]:
    with scratch_folder() as folder:
        chunk = folder / "chunk.npy"
        np.save(chunk, 0.1 * np.random.default_rng(0).standard_normal((1, 512), np.float32))
        empty, *warm = (
            1e3 * cost_of_running(silero / "silero_vad.jit", chunk, 16000, threads=threads).seconds
            for _ in range(1 + COMMAND_RUNS)
        )
    print("silero_vad, from the command's start to its exit")
    print(f"  empty cache {empty:.0f} ms   warm cache {statistics.median(warm):.1f} ms, at worst {max(warm):.1f} ms")
    return {"empty_cache_ms": empty, "warm_cache_ms": statistics.median(warm)}


def measure(options: Namespace) -> dict[str, object]:
    table: dict[str, object] = {}
    if options.only != "silero_vad":
        table["resnet50"] = measure_resnet(options.threads, options.rounds)
    if options.only != "resnet50":
        if options.silero:
            table["silero_vad"] = measure_silero(options.silero, options.threads)
        else:
            print("silero_vad is skipped, since it needs --silero")
    return table
