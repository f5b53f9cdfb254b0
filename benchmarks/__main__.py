"""Measures Rushlight beside its peers. Use a machine that is otherwise idle."""

import json
import os
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from . import (
    chat,
    deployment,
    gpu,
    libraries,
    long_runs,
    memory,
    operators,
    peak,
    report,
    shapes,
    speed,
    unfrozen,
    warm_up,
)
from .engines import ENGINES
from .operator_cases import CASES, SIDES
from .workloads import WORKLOADS


def one_of(names: Collection[str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in names:
            raise ArgumentTypeError(f"'{name}' is not one of {', '.join(names)}")
        return name

    return check


def list_of(read: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [read(item) for item in text.split(",")]


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


OPTIONS: dict[str, dict[str, Any]] = {
    "workloads": {"nargs": "*", "type": one_of(WORKLOADS), "metavar": "WORKLOAD", "help": ", ".join(WORKLOADS)},
    "--engines": {
        "type": list_of(one_of(ENGINES)),
        "default": [engine for engine in ENGINES if engine != unfrozen.ENGINE],
        "help": f"some of {','.join(ENGINES)}",
    },
    "--threads": {"type": positive, "default": 2},
    "--rounds": {"type": positive, "default": 5},
    "--seconds": {"type": float, "default": 0.3, "help": "the length of one round"},
    "--batches": {"type": list_of(positive), "default": [1, 16], "help": "multiples of the workload's own batch"},
    "--lengths": {"type": positive, "default": 200, "help": "how many, up to 249"},
    "--silero": {"type": Path, "metavar": "FOLDER", "help": "has silero_vad.jit and silero_vad.onnx, from Silero VAD"},
    "--json": {"type": Path, "metavar": "FILE", "help": "write all figures to this file"},
}


def parse_arguments() -> Namespace:
    parser = ArgumentParser(prog="./dev bench", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="NAME")

    def add(name: str, module: Any, *options: str) -> ArgumentParser:
        command: ArgumentParser = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.measure)
        for option in (*options, "--threads", "--json"):
            command.add_argument(option, **OPTIONS[option])
        return command

    add("speed", speed, "workloads", "--engines", "--rounds", "--seconds", "--silero")
    add("peak", peak, "workloads", "--silero")
    add("warm-up", warm_up, "--rounds", "--silero").add_argument("--only", choices=["resnet50", "silero_vad"])
    add("shapes", shapes, "--lengths")
    add("unfrozen", unfrozen, "workloads", "--batches", "--rounds", "--seconds")
    add("memory", memory, "--rounds", "--seconds").add_argument("--only", choices=["peak", "growth"])
    add("chat", chat)
    add("deployment", deployment, "--rounds", "--silero")
    add("long-runs", long_runs, "--silero").add_argument("--only", choices=long_runs.RUNS)

    command = add("gpu", gpu, "--rounds", "--seconds")
    command.add_argument("names", nargs="*", type=one_of(gpu.NAMES), metavar="WORKLOAD", help=", ".join(gpu.NAMES))
    command.add_argument("--engines", type=list_of(one_of(gpu.ENGINES)), default=list(gpu.ENGINES))

    command = add("libraries", libraries, "--rounds", "--seconds")
    names = libraries.BUILDERS
    command.add_argument("names", nargs="*", type=one_of(names), metavar="MODEL", help=", ".join(names))
    command.add_argument("--size", type=positive, default=1, help="multiplies the batch, or the size of the input")

    command = add("operators", operators)
    command.add_argument("families", nargs="*", type=one_of(CASES), metavar="FAMILY", help=", ".join(CASES))
    command.add_argument("--sizes", type=list_of(one_of(SIDES)), default=list(SIDES))
    command.add_argument("--dtypes", type=list_of(one_of(["float32", "float64"])), default=["float32", "float64"])
    command.add_argument("--seconds", type=float, default=0.01, help="the length of one round")

    command = commands.add_parser("report", help=report.__doc__, description=report.__doc__)
    command.set_defaults(run=report.write, json=None)
    command.add_argument("figures", nargs="+", type=Path, help="from speed --json; a later file's workloads win")
    command.add_argument("--peak", type=Path, metavar="FILE", help="from peak --json, with as many threads")
    command.add_argument("--chart", type=Path, metavar="FILE.svg")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    warnings.simplefilter("ignore")
    os.environ["RUSHLIGHT_STRICT"] = "1"
    figures = options.run(options)
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
