"""Warm calls of each workload, beside every peer."""

from argparse import Namespace

from .contest import Rows, contest, print_rows
from .report import lead
from .workloads import WORKLOADS, Case


def chosen_cases(options: Namespace) -> list[Case]:
    names = options.workloads or list(WORKLOADS)
    if "silero_vad" in names and not options.silero:
        print("silero_vad is skipped, since it needs --silero")
    runnable = [name for name in names if name != "silero_vad" or options.silero]
    return [Case(name, options.threads, silero=options.silero) for name in runnable]


def measure(options: Namespace) -> dict[str, Rows]:
    table = {}
    for case in chosen_cases(options):
        table[case.name] = contest(case, options.engines, options.rounds, options.seconds)
        print_rows(case.name, table[case.name])
    print("lead over the fastest peer:", ", ".join(f"{name} {lead(rows):.2f}" for name, rows in table.items()))
    return table
