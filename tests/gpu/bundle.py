"""Checks Rushlight on a real GPU, within eight minutes. `./dev gpu-bundle` makes the folder that this is the script of.

    python run.py [--logs FOLDER] [--rehearse]

It needs Python 3.12 with PyTorch, pytest, torchvision and transformers, and no network or compiler.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SECONDS_FOR_TESTS = 190
SECONDS_IN_ALL = 465
WORKLOADS = ["pointwise", "policy", "lstm", "train_step", "graph_attention", "minilm", "resnet50", "unet"]
PYTEST = ["-m", "pytest", "--verbosity=-1", "--tb=short", "-p", "no:cacheprovider"]
BENCHMARK = ["-m", "benchmarks", "gpu"]


class Job:
    def __init__(self, name, arguments, logs):
        self.name, self.log = name, logs / f"{name}.log"
        with self.log.open("w") as log:
            command = [sys.executable, "-u", *arguments]
            self.process = subprocess.Popen(command, cwd=HERE, stdout=log, stderr=log, start_new_session=True)

    def finish(self, deadline):
        """Whether it passed, and its summary: the last line that starts with its name, or else with a count."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(deadline - time.monotonic(), 0))
        status = self.process.poll()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        lines = self.log.read_text(errors="replace").strip().splitlines() or ["no output"]
        summaries = [line for line in lines if line.startswith(self.name) or line[:1].isdigit()] or lines
        return status == 0, "it ran out of time" if status is None else summaries[-1]


def install(scratch, rehearses):
    [wheel] = HERE.glob("rushlight-*.whl")
    options = [
        "-q",
        "--no-index",
        "--no-deps",
        "--no-compile",
        "--root-user-action=ignore",
        "--target",
        scratch / "site",
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wheel], check=True)
    folders = [scratch / "site", HERE / "tests/gpu", *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update(
        PYTHONPATH=os.pathsep.join(map(str, folders)), PYTHONDONTWRITEBYTECODE="1", RUSHLIGHT_TEST_GPU="1"
    )
    os.environ.update(RUSHLIGHT_STRICT="1", RUSHLIGHT_CACHE_DIR=str(scratch / "kernels"))
    os.environ.update(RUSHLIGHT_TEST_COMMAND=str(scratch / "site/bin/rushlight"), OMP_NUM_THREADS="2")
    if rehearses:
        os.environ["RUSHLIGHT_SIMULATOR"] = str(HERE / "libsimulator.so")
        (scratch / "site/sitecustomize.py").write_text("import simulator\nsimulator.start()\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logs", type=Path, default=Path("gpu-logs"), metavar="FOLDER")
    parser.add_argument("--rehearse", action="store_true", help="on the simulator, with two small workloads")
    options = parser.parse_args()
    start, logs = time.monotonic(), options.logs.resolve()
    logs.mkdir(parents=True, exist_ok=True)
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    install(Path(scratch.name), options.rehearse)
    workloads = ["policy", "lstm"] if options.rehearse else WORKLOADS

    random_programs = "tests/gpu/test_random_programs_on_gpu.py"
    tests = {"random_programs": [random_programs], "gpu_tests": ["tests/gpu", f"--ignore={random_programs}"]}
    tests |= {"acceptance": ["acceptance"]} if (HERE / "acceptance").exists() else {}
    jobs = [Job(name, [*PYTEST, *arguments], logs) for name, arguments in tests.items()]
    # Meanwhile torch.compile fills its cache, which would otherwise take most of the benchmark's time.
    warm_up = ["--engines", "torch.compile,reduce-overhead", "--rounds", "1", "--seconds", "0"]
    warming = [Job(f"warm_{name}", [*BENCHMARK, name, *warm_up], Path(scratch.name)) for name in workloads]
    outcomes = {job.name: job.finish(start + SECONDS_FOR_TESTS) for job in jobs}
    for job in warming:
        job.finish(start + SECONDS_FOR_TESTS)

    for done, name in enumerate(workloads):
        # A slow one may take twice its share of the time that is left.
        left = start + SECONDS_IN_ALL - time.monotonic()
        job = Job(name, [*BENCHMARK, name, "--rounds", "3", "--seconds", "0.2"], Path(scratch.name))
        passed, line = job.finish(time.monotonic() + min(left, 2 * left / (len(workloads) - done)))
        outcomes[name] = passed and " ms " in line, line.removeprefix(name).strip()
        with (logs / "benchmark.log").open("a" if done else "w") as log:
            log.write(job.log.read_text(errors="replace"))

    for name, (passed, line) in outcomes.items():
        print(f"{name:16}{'ok' if passed else 'FAILED':8}{line}")
    where = "the simulator, whose times mean nothing" if options.rehearse else "a GPU"
    print(f"{time.monotonic() - start:.0f} s on {where}. The logs are in {logs}.")
    return not all(passed for passed, _ in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
