"""The machine's rate of multiply-adds, and how long each workload's products would take at that rate."""

import os
import subprocess
from argparse import Namespace
from pathlib import Path

from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from .engines import eager
from .processes import scratch_folder
from .speed import chosen_cases
from .workloads import Case

SOURCE = Path(__file__).with_name("fma_peak.cpp")
FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]


def peak_gflops(threads: int) -> float:
    with scratch_folder() as folder:
        subprocess.run([os.environ.get("CXX", "c++"), *FLAGS, SOURCE, "-o", folder / "fma_peak"], check=True)
        return float(subprocess.check_output([folder / "fma_peak", str(threads)]))


def count_flops(case: Case) -> int:
    """Two for each multiply in the matmuls and convolutions of one call, done by the direct method."""
    work = case.build()
    run = eager(work)
    # The counter does not know the CPU's fused attention.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        run(*work.inputs(0))
    return int(counter.get_total_flops())


def measure(options: Namespace) -> dict[str, object]:
    gflops = peak_gflops(options.threads)
    print(f"peak with --threads {options.threads}: {gflops:.0f} GFLOP/s")
    flops = {}
    for case in chosen_cases(options):
        count = flops[case.name] = count_flops(case)
        print(f"  {case.name:14} {count / 1e6:12.3f} MFLOP {count / gflops / 1e6:10.4f} ms at peak", flush=True)
    return {"threads": options.threads, "gflops": gflops, "flops": flops}
