"""MiniLM over many lengths, each seen once, beside ONNX Runtime with a dynamic length."""

import random
import time
from argparse import Namespace
from typing import Any

import torch

from .contest import relative_error, to_array
from .engines import ENGINES, arguments_for, onnxruntime
from .processes import in_fresh_process, scratch_folder
from .workloads import VOCABULARY, Case, Workload

SHORTEST, LONGEST = 8, 256
CHECKED = 8  # lengths whose results are compared with eager's


def time_lengths(case: Case, engine: str, lengths: list[int]) -> tuple[list[float], list[Any]]:
    work = case.build()
    inputs = [arguments_for(engine, (torch.randint(VOCABULARY, (1, length)),)) for length in lengths]
    if engine == "onnxruntime":
        run = onnxruntime(work, input_names=["tokens"], dynamic_axes={"tokens": {1: "length"}})
    else:
        run = ENGINES[engine](work)
    times = []
    results: list[Any] = []
    for arguments in inputs:
        start = time.perf_counter()
        result = run(*arguments)
        times.append(time.perf_counter() - start)
        if len(results) < CHECKED:
            results.append(result)
    return times, [to_array(result) for result in results]


def measure(options: Namespace) -> dict[str, dict[str, Any]]:
    case = Case("minilm", options.threads)
    lengths = random.Random(0).sample(range(SHORTEST, LONGEST + 1), options.lengths)
    _, references = in_fresh_process(time_lengths, case, "eager", lengths[:CHECKED])
    engines = {
        "rushlight, empty cache": "rushlight",
        "rushlight, warm cache": "rushlight",
        "onnxruntime": "onnxruntime",
    }
    table = {}
    print(f"minilm over {len(lengths)} lengths from {SHORTEST} to {LONGEST}, the first call included")
    with scratch_folder():
        for title, engine in engines.items():
            times, results = in_fresh_process(time_lengths, case, engine, lengths)
            off_by = relative_error(results, references)
            table[title] = {"total_s": sum(times), "off_by": off_by, "seconds": dict(zip(lengths, times, strict=True))}
            print(
                f"  {title:23} {sum(times):6.2f} s   first call {1e3 * times[0]:5.0f} ms   "
                f"worst later call {1e3 * max(times[1:], default=0):5.0f} ms   off by {off_by:.0e}"
                + ("   WRONG" if off_by > Workload.tolerance else ""),
                flush=True,
            )
    return table
