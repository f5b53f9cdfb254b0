"""The command's peak memory beside ONNX Runtime's, and how time and memory grow with ten times the work."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from .contest import contest
from .engines import to_onnx
from .processes import cost_of, cost_of_running, in_fresh_process, scratch_folder
from .workloads import Case

RUN_ONNX = Path(__file__).with_name("run_onnx.py")


def write_files(case: Case, folder: Path, with_onnx: bool = False) -> None:
    work = case.build()
    torch.jit.script(work.program).save(str(folder / "model.pt"))
    np.save(folder / "input.npy", work.inputs(0)[0].numpy())
    if with_onnx:
        (folder / "model.onnx").write_bytes(to_onnx(work))


def our_peak_mib(folder: Path, threads: int) -> float:
    return cost_of_running(folder / "model.pt", folder / "input.npy", threads=threads).peak_mib


def measure_peaks(threads: int) -> dict[str, float]:
    onnx = (sys.executable, RUN_ONNX, threads)
    with scratch_folder() as folder:
        in_fresh_process(write_files, Case("resnet50", threads), folder, True)
        peaks = {
            "rushlight, empty cache": our_peak_mib(folder, threads),
            "rushlight, warm cache": our_peak_mib(folder, threads),
            "onnxruntime": cost_of(*onnx, folder / "model.onnx", folder / "input.npy", threads=threads).peak_mib,
            "  of that, Python and imports": cost_of(*onnx, threads=threads).peak_mib,
        }
    print("resnet50, peak resident memory of one run")
    for title, peak in peaks.items():
        print(f"  {title:30} {peak:6.0f} MiB", flush=True)
    return {title.strip(): peak for title, peak in peaks.items()}


def measure_size(case: Case, options: Namespace) -> dict[str, float]:
    with scratch_folder() as folder:
        row = contest(case, ["rushlight"], options.rounds, options.seconds).get("rushlight", {})
        if "ms" not in row:
            raise SystemExit(f"{case} failed: {row.get('error', 'in eager PyTorch')}")
        in_fresh_process(write_files, case, folder)
        our_peak_mib(folder, case.threads)  # fills the kernel cache
        cost = cost_of_running(folder / "model.pt", folder / "input.npy", threads=case.threads)
    return {"warm call, ms": row["ms"], "command, ms": 1e3 * cost.seconds, "command's peak, MiB": cost.peak_mib}


def measure_growth(options: Namespace) -> dict[str, object]:
    resnet, lstm = Case("resnet50", options.threads), Case("lstm", options.threads)
    pairs = {
        "resnet50, batch 1 and 10": (resnet, replace(resnet, batch=10)),
        "lstm, 100 and 1000 steps": (lstm, replace(lstm, steps=1000)),
    }
    table: dict[str, object] = {}
    for title, cases in pairs.items():
        small, large = table[title] = [measure_size(case, options) for case in cases]
        print(title)
        for key in small:
            print(f"  {key:20} {small[key]:9.2f} {large[key]:9.2f}   {large[key] / small[key]:5.1f} times", flush=True)
    return table


def measure(options: Namespace) -> dict[str, object]:
    table: dict[str, object] = {}
    if options.only != "growth":
        table["peak_mib"] = measure_peaks(options.threads)
    if options.only != "peak":
        table["growth"] = measure_growth(options)
    return table
