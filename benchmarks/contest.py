"""Times engines side by side on one workload, after checking each one's results against eager PyTorch.

Rounds alternate between the engines, so a drift in the machine's speed hits all alike. A figure is the median of the
rounds' medians.
"""

import math
import statistics
import time
import warnings
from collections.abc import Iterable
from multiprocessing.connection import Connection
from typing import Any

import torch

from .engines import ENGINES, Unsupported, arguments_for
from .processes import CONTEXT
from .workloads import Case

INPUT_SETS = 4
SPINNING_SECONDS = 0.25  # for which an idle engine's threads may still take the cores

# For each engine, its `ms`, `ready_s` and `off_by`, or its `error`.
Rows = dict[str, dict[str, Any]]


def tensors_in(result: Any) -> list[Any]:
    if isinstance(result, (dict, list, tuple)):
        return [x for part in (result.values() if isinstance(result, dict) else result) for x in tensors_in(part)]
    return [result] if torch.is_tensor(result) else []


def to_array(result: Any) -> Any:
    if not torch.is_tensor(result) and (parts := tensors_in(result)):
        result = torch.cat([part.double().flatten() for part in parts])
    return torch.as_tensor(result).detach().double().numpy().copy()


def relative_error(results: list[Any], references: list[Any]) -> float:
    pairs = list(zip(results, references, strict=True))
    if any(got.shape != want.shape for got, want in pairs):
        return math.inf
    errors = [float(abs(got - want).max() / abs(want).max()) for got, want in pairs]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def serve(pipe: Connection, case: Case, engine: str) -> None:
    """Builds one engine, reports its first results, then times a round whenever it is asked."""
    warnings.simplefilter("ignore")
    try:
        work = case.build()
        inputs = [arguments_for(engine, work.inputs(i)) for i in range(INPUT_SETS)]
        trained = list(work.program.parameters()) if work.capture == "train" else []
        initial = [weight.detach().clone() for weight in trained]
        start = time.perf_counter()
        run = ENGINES[engine](work)
        results = [to_array(run(*arguments)) for arguments in inputs]
        ready_s = time.perf_counter() - start
        # A loss barely moves in four steps, so training is also judged by how far each weight tensor moved.
        results += [to_array((now - then).double().norm()) for now, then in zip(trained, initial, strict=True)]
        pipe.send({"ready_s": ready_s, "results": results, "tolerance": work.tolerance})
    except Exception as error:
        pipe.send({"error": "n/a" if isinstance(error, Unsupported) else f"{type(error).__name__}: {error}"[:300]})
        return
    while seconds := pipe.recv():
        times: list[float] = []
        end = time.perf_counter() + seconds
        while time.perf_counter() < end or len(times) < 2:
            arguments = inputs[len(times) % INPUT_SETS]
            start = time.perf_counter()
            run(*arguments)
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))


def contest(case: Case, engines: Iterable[str], rounds: int, seconds: float) -> Rows:
    rows: Rows = {}
    live: dict[str, Connection] = {}
    references = None
    for engine in dict.fromkeys(["eager", *engines]):
        ours, theirs = CONTEXT.Pipe()
        CONTEXT.Process(target=serve, args=(theirs, case, engine)).start()
        theirs.close()
        try:
            row = rows[engine] = ours.recv()
        except EOFError:
            row = rows[engine] = {"error": "crashed"}
        if "error" in row:
            if engine == "eager":
                return rows
            continue
        results = row.pop("results")
        references = references or results
        row["off_by"] = relative_error(results, references)
        if row["off_by"] > row.pop("tolerance"):
            row["error"] = f"wrong result: off by {row['off_by']:.1e}"
            ours.send(0)
        else:
            live[engine] = ours

    medians: dict[str, list[float]] = {engine: [] for engine in live}
    for _ in range(rounds):
        for engine, pipe in live.items():
            time.sleep(SPINNING_SECONDS)
            pipe.send(seconds)
            medians[engine].append(pipe.recv())
    for engine, pipe in live.items():
        pipe.send(0)
        rows[engine]["ms"] = 1e3 * statistics.median(medians[engine])
    return rows


def print_rows(title: str, rows: Rows) -> None:
    print(title)
    for engine, row in rows.items():
        figure = row.get("error") or "{ms:10.4f} ms   ready in {ready_s:6.2f} s   off by {off_by:.0e}".format(**row)
        print(f"  {engine:18} {figure}", flush=True)
