"""Runs each measurement in a fresh process, so that thread pools do not fight and nothing is warm by accident."""

import contextlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

CONTEXT = multiprocessing.get_context("spawn")
# On a disk, as a user's cache is. The system's temporary folder may be in memory.
SCRATCH = Path(__file__).resolve().parent.parent / "build"
# The model's own process cannot be our child: Linux counts the memory of whoever started a process in its peak.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_maxrss)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, CONTEXT, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def cost_of(*command: object, threads: int) -> Cost:
    """The time from a command's start to its exit, and its peak resident memory."""
    printed = subprocess.check_output(
        [sys.executable, "-I", "-S", "-c", LAUNCHER, *map(str, command)],
        env={**os.environ, "OMP_NUM_THREADS": str(threads)},
    )
    seconds, peak_kib = map(float, printed.split())
    return Cost(seconds, peak_kib / 1024)


def cost_of_running(archive: Path, *arguments: object, threads: int) -> Cost:
    command = shutil.which("rushlight")
    if not command:
        raise SystemExit("the rushlight command is not on PATH")
    return cost_of(command, "run", archive, *arguments, "-o", os.devnull, threads=threads)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, which also holds the kernel cache of each process that is started meanwhile."""
    former = dict(os.environ)
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        os.environ["RUSHLIGHT_CACHE_DIR"] = folder
        try:
            yield Path(folder)
        finally:
            os.environ.clear()
            os.environ.update(former)
