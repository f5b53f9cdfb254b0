"""Prints a digest of the plans and loop nests of each workload, and of some random programs, for each target.

A change that should not alter the generated code must leave the output as it was.
"""

import hashlib
import os
import runpy
import tempfile
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rushlight as jit

from .engines import ENGINES
from .workloads import WORKLOADS, Case

TARGETS = ("avx2", "avx512", "neon")
THREADS = 2
RANDOM_PROGRAMS = Path(__file__).parents[1] / "tests/python/random_checks/random_programs.py"


def digest_of(work: Callable[[], Any], kept: Path | None) -> str:
    """Of the plans that `work` makes, in order. A plan's dump names each of its loop nests by its digest."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = kept or Path(scratch)
        os.environ["RUSHLIGHT_DUMP"] = str(folder)
        work()
        del os.environ["RUSHLIGHT_DUMP"]
        plans = sorted(folder.glob("plan*.launches"), key=lambda path: int(path.name[4:].partition("_")[0]))
        lines = [line for path in plans for line in path.read_bytes().splitlines(True) if not line.startswith(b"#")]
    return f"{hashlib.sha256(b''.join(lines)).hexdigest()[:24]}  {len(plans)} plans"


def run_workload(case: Case) -> None:
    work = case.build()
    run = ENGINES["rushlight"](work)
    # A training step plans again once its optimizer has state.
    for call in range(2):
        jit.explain(run, *work.inputs(call))


def run_random_programs(count: int) -> None:
    generate = runpy.run_path(str(RANDOM_PROGRAMS))["generate"]
    for seed in range(count):
        program = generate(seed)
        jit.explain(jit.CompilationUnit(program.source).program, *program.arguments()[0])


def jobs(names: list[str], programs: int, silero: Path | None) -> Iterator[tuple[str, Callable[[], Any]]]:
    for name in names:
        if name != "silero_vad" or silero:
            yield name, lambda name=name: run_workload(Case(name, THREADS, silero=silero))  # type: ignore[misc]
    yield "random", lambda: run_random_programs(programs)


def main() -> None:
    parser = ArgumentParser(prog="./dev fingerprint", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--programs", type=int, default=100, help="how many random ones")
    parser.add_argument("--silero", type=Path, metavar="FOLDER", help="has silero_vad.jit")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the dumps in this new folder, to compare")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True)
    warnings.simplefilter("ignore")
    os.environ["RUSHLIGHT_STRICT"] = "1"
    for target in options.targets:
        os.environ["RUSHLIGHT_TARGET"] = target
        for name, work in jobs(options.workloads, options.programs, options.silero):
            kept = options.keep / target / name if options.keep else None
            print(f"{target:8}{name:14}{digest_of(work, kept)}", flush=True)


if __name__ == "__main__":
    main()
