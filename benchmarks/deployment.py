"""The small runtime with kernels built ahead of time, where no code may be made, beside the full library."""

import json
import os
import statistics
import subprocess
import sys
import zipfile
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from examples import chat

import rushlight as jit

from .contest import relative_error
from .processes import LAUNCHER, scratch_folder
from .workloads import Case

RUNTIME = Path(__file__).resolve().parent.parent / "build-runtime/installed/lib/librushlight_runtime.so"
# PR_SET_MDWE, which the program that it starts inherits.
FORBID_CODE = "import ctypes; assert ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) == 0\n"
STARTER = FORBID_CODE + "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
QUESTIONS = "Why is the sky blue?", "Tell me how the tides come about, and why most coasts have two of them in a day."


@dataclass(frozen=True)
class Deployment:
    """Kernels are built for the first call, and `reference` is eager PyTorch's model."""

    name: str
    archive: Path
    reference: Any
    calls: list[tuple[Any, ...]]


def deployments(folder: Path, options: Namespace) -> Iterator[Deployment]:
    def tokens(*lengths: int) -> list[tuple[Any, ...]]:
        return [(torch.randint(30000, (1, length)),) for length in lengths]

    def noise(*shapes: tuple[int, ...]) -> list[tuple[Any, ...]]:
        return [(torch.randn(shape),) for shape in shapes]

    if options.silero:
        path = options.silero / "silero_vad.jit"
        yield Deployment("silero_vad", path, torch.jit.load(path), [(0.1 * torch.randn(n, 512), 16000) for n in (1, 4)])
    for name, calls in {
        "policy": noise((1, 48), (16, 48)),
        "resnet18": noise((1, 3, 224, 224), (1, 3, 160, 160), (2, 3, 250, 330)),
        "minilm": tokens(128, 5, 37, 300),
    }.items():
        work = Case(name, options.threads).build()
        compiled = jit.script(work.program) if work.capture == "script" else jit.trace(work.program, calls[0])
        jit.freeze(compiled).save(path := folder / f"{name}.pt")
        yield Deployment(name, path, work.program, calls)
    model = chat.pretrained()
    chat.export(model, path := folder / "chat.pt", "int8")
    yield Deployment("smollm2_int8", path, jit.quantize(model, "int8"), [(QUESTIONS[0], 16), (QUESTIONS[1], 40)])


class Command:
    """The command `rushlight`, which takes the runtime for its library if a folder has that under the other's name."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.folder, self.threads = folder, threads
        (folder / "librushlight.so").symlink_to(RUNTIME)
        self.confined = os.environ | {"LD_LIBRARY_PATH": str(folder), "RUSHLIGHT_CACHE_DIR": "/nowhere"}

    def words(self, action: str, archive: Path, call: tuple[Any, ...], *options: object) -> list[str]:
        given = list(call)
        if isinstance(call[0], torch.Tensor):
            given[0] = self.folder / "x.npy"
            np.save(given[0], call[0].numpy())
        return [str(word) for word in ("rushlight", action, archive, *given, *options, "--threads", self.threads)]

    def full(self, words: list[str]) -> Any:
        return json.loads(subprocess.check_output([*words, "--json"], stderr=subprocess.DEVNULL))

    def small(self, words: list[str]) -> Any:
        return json.loads(subprocess.check_output([sys.executable, "-c", STARTER, *words, "--json"], env=self.confined))


def start_up(command: Command, model: Deployment) -> dict[str, dict[str, float]]:
    """The time and the peak memory of a C program that gives Silero's first result, by how it is linked."""
    kernels, program = command.folder / "libsilero.a", command.folder / "first_result"
    command.full(command.words("build", model.archive, model.calls[0], "-o", kernels))
    source: list[Any] = [
        Path(__file__).with_name("first_result.c"),
        kernels,
        f"-I{RUNTIME.parents[1]}/include",
        "-o",
        program,
    ]
    links: dict[str, list[Any]] = {
        "shared": [RUNTIME, f"-Wl,-rpath,{RUNTIME.parent}"],
        "static": [RUNTIME.with_suffix(".a"), "-static", "-lgomp", "-lstdc++", "-Wl,--gc-sections", "-s"],
    }
    figures = {}
    for name, flags in links.items():
        subprocess.run(["cc", *source, *flags, "-lm"], check=True, capture_output=True)
        launch: list[Any] = [sys.executable, "-IS", "-c", FORBID_CODE + LAUNCHER, program, model.archive]
        runs = [subprocess.check_output(launch, env={"OMP_NUM_THREADS": "1"}).split() for _ in range(101)]
        seconds, kib = ([float(run[i]) for run in runs] for i in (0, 1))
        figures[name] = {
            "median, ms": 1e3 * statistics.median(seconds),
            "least, ms": 1e3 * min(seconds),
            "peak, MB": max(kib) * 1024 / 1e6,
            "file, MB": program.stat().st_size / 1e6,
        }
        print(f"  start-up, {name}:", *(f"{title} {figure:.1f};" for title, figure in figures[name].items()))
    return figures


def error_of(command: Command, model: Deployment, call: tuple[Any, ...], kernels: Path) -> float:
    """Relative to the largest of eager's values. For a text, 0 if it is eager's and else 1."""
    if hasattr(model.reference, "reset_states"):
        model.reference.reset_states()
    expected = model.reference(*call)
    words = command.words("run", model.archive, call, "--kernels", kernels)
    if isinstance(expected, str):
        return float(expected not in command.small(words).values())
    command.small([*words, "-o", str(output := command.folder / "y.npy")])
    return relative_error([np.load(output)], [expected.numpy()])


def library_sizes(folder: Path) -> dict[str, float]:
    """In MB, and stripped. ExecuTorch's are those of its wheel that a program on a CPU links."""
    subprocess.check_call([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, "executorch"])
    with zipfile.ZipFile(next(folder.glob("executorch*.whl"))) as wheel:
        parts = "", "_kernels_optimized", "_backend_xnnpack", "_threadpool"
        theirs = [Path(wheel.extract(f"executorch/lib/libexecutorch{part}.so", folder)) for part in parts]
    own = Path(jit._native.__file__).parent / "lib/librushlight.so"
    sizes = {}
    for path in (RUNTIME, own, next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*")), *theirs):
        subprocess.check_call(["strip", path, "-o", stripped := folder / "stripped.so"])
        sizes[path.name] = stripped.stat().st_size / 1e6
    return sizes


def measure(options: Namespace) -> dict[str, Any]:
    torch.set_grad_enabled(False)
    table: dict[str, Any] = {}
    with scratch_folder() as folder:
        command, kernels = Command(folder, options.threads), folder / "kernels.so"
        for model in deployments(folder, options):
            size = command.full(command.words("build", model.archive, model.calls[0], "-o", kernels))["bytes"]
            print(f"{model.name}: {size / 1e3:.0f} kB of kernels", flush=True)
            table[model.name] = {"kernel_bytes": size, "calls": []}
            if model.name == "silero_vad":
                table[model.name]["start_up"] = start_up(command, model)
            for call in model.calls:
                error, words = error_of(command, model, call, kernels), command.words("bench", model.archive, call)
                rounds = [
                    (command.full(words), command.small([*words, "--kernels", str(kernels)]))
                    for _ in range(options.rounds)
                ]
                # The machine's speed drifts, so each time is compared with its neighbour.
                full = statistics.median(first["median_seconds"] for first, _ in rounds)
                small = full * statistics.median(b["median_seconds"] / a["median_seconds"] for a, b in rounds)
                table[model.name]["calls"].append({"full": full, "runtime": small, "error": error})
                shown = str([*getattr(call[0], "shape", call[1:])])
                print(f"  {shown:20} full {1e3 * full:9.4f} ms   runtime {small / full:.2f}x that   off by {error:.0e}")
        table["MB"] = library_sizes(folder)
        print(*(f"{name}: {size:.1f} MB" for name, size in table["MB"].items()), sep="\n")
    return table
